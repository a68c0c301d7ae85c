"""Experiments A, B and C of Evangelista et al. 2023: Tables 1 to 3, and Figures 3 to 7."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.api.load import load
from wellposed.api.steps import method_for
from wellposed.arrays import norm, seeded
from wellposed.choices.settings import Settings
from wellposed.experiments.run import PROVED, Row, Run, Table, proved
from wellposed.experiments.stability_claims import CLAIMS
from wellposed.io.folders import read_clean_images
from wellposed.methods.base import Reconstructor
from wellposed.methods.network import Network
from wellposed.methods.tikhonov import Tikhonov
from wellposed.operators import Blur, gaussian_psf
from wellposed.reports.stability import write_figure
from wellposed.stability.audit import audit
from wellposed.stability.parts import audit_parts
from wellposed.training.patches import simulate

CERTIFIED_GAIN = 5


@dataclass(frozen=True)
class Experiment:
    paper: dict[str, tuple[float, ...]]  # accuracy, then C at each noise
    noises: tuple[float, ...]  # of the test
    noise: float  # of the training
    inject: str
    # Tikhonov's weight:
    stabilizer: float
    teacher: float
    iterative: float
    settled: float | None = None  # see `Recipe`; None is the preset's


EXPERIMENTS = {
    "a": Experiment(
        {"NN": (0.1287, 32.6398), "StNN": (0.1029, 0.9269), "ReNN": (0.1296, 10.97)}
        | {"StReNN": (0.098, 0.7046), "IS": (0.094, 0.5392)},
        noises=(0.01,),
        noise=0,
        inject="before",
        stabilizer=1e-4,
        teacher=1e-4,
        iterative=0.01,
        settled=0,  # as in the paper
    ),
    "b": Experiment(
        {"NN": (0.0764, 0.7719, 0.9632), "StNN": (0.071, 0.2408, 0.3608)}
        | {"ReNN": (0.0761, 0.7674, 0.9516), "StReNN": (0.0705, 0.2495, 0.3846), "IS": ()},
        noises=(0.075, 0.105),
        noise=0.025,
        inject="after",
        stabilizer=1e-4,
        teacher=1e-4,
        iterative=0.0064,
    ),
    "c": Experiment(
        {"ReNN": (0.0633, 0.15, 0.2536), "StReNN": (0.0639, 0.1238, 0.1865)}
        | {"IS": (0.0605, 0.2034, 0.2566)},
        noises=(0.075, 0.105),
        noise=0.025,
        inject="before",
        stabilizer=0.0225,
        teacher=0.096,
        iterative=0.096,
    ),
}
CURVE = (0.003, 0.025, 0.05, 0.105)  # further noise levels, for the error against δ


def blur(size: int) -> Blur:
    return Blur(gaussian_psf(1.3, 11), (size, size), "periodic")


def tiles(run: Run, folder: str, size: int) -> list[np.ndarray]:
    return [
        x[top : top + size, left : left + size]
        for x in read_clean_images(run.data / "photos" / folder)
        for top in range(0, x.shape[0] - size + 1, size)
        for left in range(0, x.shape[1] - size + 1, size)
    ]


def reproduce(run: Run, letter: str) -> Table:
    e, A, crop = EXPERIMENTS[letter], blur(run.choose(32, 256, 256)), blur(run.choose(32, 128, 256))
    truth = run.tensor(tiles(run, "gopro/test", A.image_shape[0])[: run.choose(2, None, None)])
    run.begin()

    @cache
    def images() -> Tensor:
        size = run.choose(48, 180, 256)  # the paper trains on GoPro alone
        folders = ["gopro/train"] if run.preset == "paper" else ["train400", "gopro/train"]
        return run.tensor([tile for folder in folders for tile in tiles(run, folder, size)])

    def trained(name: str, method: str, **options: Any) -> Reconstructor:
        run.trained(name, method, crop, images, **options)
        return load(run.folder / f"{name}.safetensors", A)

    def network(name: str) -> Reconstructor:
        teacher = Tikhonov(crop, e.teacher) if "Re" in name else None
        stabilizer = f"cgls:2:{e.stabilizer}" if "St" in name else None
        choices: dict[str, Any] = {"teacher": teacher, "stabilizer": stabilizer, "inject": e.inject}
        choices |= {"noise": e.noise, "settled": e.settled}
        return trained(f"{name.lower()}-{letter}", name.lower(), **choices)

    def convex() -> Reconstructor:
        noise, sample = (
            e.noise or e.noises[0],
            run.tensor(tiles(run, "gopro/train", A.image_shape[0])[7:8]),
        )
        y = simulate(A, sample[:, None], noise, seeded(run.seed))
        return method_for(A, y, Settings(noise=noise))

    builders: dict[str, Callable[[], Reconstructor]] = {n: partial(network, n) for n in e.paper}
    builders["IS"] = partial(Tikhonov, A, e.iterative)
    noise = e.noise or e.noises[0]
    builders["certified"] = partial(
        trained, f"certified-{noise}", "certified", noise=noise, max_gain=CERTIFIED_GAIN
    )
    builders["convex"] = convex
    rows = [
        run.kept(name, f"{name.lower()}-{letter}", partial(_measure, run, e, build, truth))
        for name, build in builders.items()
    ]
    seen = simulate(A, truth[:1], e.noises[0], seeded(run.seed))[0]
    gallery = {"truth": truth[0].cpu().numpy(), f"data, δ = {e.noises[0]}": seen.cpu().numpy()}
    gallery |= {row.name: row.examples[0] for row in rows}
    figures = {row.name: row.figures for row in rows}
    write_figure(run.folder / f"stability-{letter}.png", figures, e.noises[0], gallery)

    header = ["method", "accuracy 1/η", *(f"C at δ = {noise}" for noise in e.noises), "PSNR, dB"]
    header += ["worst C found", "worst gain found", PROVED, "Δ", "Δε"]
    notes = [
        f"{len(truth)} test patches of {A.image_shape[0]}². The paper's figures are in brackets. "
        f"C is the largest of {len(rows[0].figures['trials'])} trials at δ = {e.noises[0]}, where "
        "PSNR, the searches and Δε are taken too; any other δ has one trial.",
        f"Δ and Δε are distances from Tikhonov's method with weight {e.teacher}, the teacher. IS "
        f"has weight {e.iterative}. `certified` is trained, and `convex` set, for δ = "
        f"{noise}.",
        *(_parts(row) for row in rows if "parts" in row.figures),
        *(
            f"**{'Holds' if holds else 'Fails'}**: {claim}."
            for claim, holds in CLAIMS[letter](figures)
        ),
    ]
    cells = [_cells(row, e.paper.get(row.name, ())) for row in rows]
    return Table(f"Experiment {letter.upper()}, {run.preset} preset", header, cells, notes, figures)


def _measure(
    run: Run, e: Experiment, build: Callable[[], Reconstructor], truth: Tensor
) -> tuple[dict[str, Any], Tensor]:
    method, noise = build(), e.noises[0]
    A, effort = method.operator, run.choose(0.05, 0.5, 1)
    levels = [level / noise for level in run.choose(CURVE[1::2], CURVE, CURVE)]
    found = audit(
        method,
        A,
        truth,
        noise=noise,
        trials=run.choose(2, 20, 20),
        effort=effort,
        levels=levels,
        seed=run.seed,
    )
    teacher, clean, noisy = (
        Tikhonov(A, e.teacher),
        A.forward(truth),
        simulate(A, truth, noise, seeded(run.seed)),
    )
    with torch.no_grad():
        distances = [
            max(float(norm(method(y) - teacher(y))) for y in data.split(1))
            for data in (clean, noisy)
        ]
        examples = method(noisy[:1])
    constants = {round(level.noise, 6): level.stability_constant for level in found.levels}
    figures = {
        "accuracy": found.accuracy,
        "constants": [constants[noise] for noise in e.noises],
        "trials": found.trial_constants,
        "psnr": found.psnr,
        "worst_constant": found.worst_stability_constant,
        "worst_gain": found.gain.worst,
        "proved_gain": found.gain.proven,
        "floor": found.floor,
        "errors": [[round(level.noise, 6), level.error] for level in found.levels],
        "distances": distances,
        "teacher_error": float(norm(teacher(clean) - truth).max()),
    }
    if isinstance(method, Network) and method.stabilizer and not method.certificate:
        parts = audit_parts(method, truth[:4], noise=noise, effort=effort, seed=run.seed)
        figures["parts"] = [parts.stabilizer.worst, parts.lipschitz, parts.least_error]
    return figures, examples


def _parts(row: Row) -> str:
    return (
        "{}: on four patches the stabilizer's worst gain is {:.3g}, and the network's own "
        "Lipschitz constant {:.3g}. With those, the stabilizer forces η ≥ {:.2g}."
    ).format(row.name, *row.figures["parts"])


def _cells(row: Row, paper: tuple[float, ...]) -> list[str]:
    f = row.figures
    cells = [f"{value:.3g}" for value in (f["accuracy"], *f["constants"])]
    cells = [f"{cell} [{paper[k]:.3g}]" if paper else cell for k, cell in enumerate(cells)]
    cells += [f"{f['psnr']:.2f}", f"{f['worst_constant']:.3g}", f"{f['worst_gain']:.3g}"]
    return [row.name, *cells, proved(f), *(f"{distance:.3g}" for distance in f["distances"])]
