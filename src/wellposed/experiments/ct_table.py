"""Table 1 and Figure 2 of Mukherjee, Schönlieb and Burger 2021: sparse-view CT."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from torch import Tensor

from wellposed.api.steps import method_for
from wellposed.arrays import seeded
from wellposed.choices.learned import Learned
from wellposed.choices.settings import Settings
from wellposed.experiments.run import Run, Table, comparison, source_effect
from wellposed.io.folders import central, read_clean_images
from wellposed.methods.base import Reconstructor
from wellposed.methods.bregman import convex_method
from wellposed.methods.descent import GradientDescent
from wellposed.methods.network import Network
from wellposed.operators import ParallelBeam
from wellposed.reports.panels import write_panels
from wellposed.training.patches import simulate

PAPER = {
    "FBP": "21.28 dB, 0.20, 0.037 s",
    "TV": "30.31 dB, 0.78, 28 s",
    "U-Net": "34.50 dB, 0.90, 7,215,233, 0.044 s",
    "LPD": "35.69 dB, 0.91, 1,138,720, 0.28 s",
    "AR": "33.84 dB, 0.86, 19,338,465, 23 s",
    "ACR": "31.55 dB, 0.85, 606,610, 110 s",
    "ACR-SC": "31.28 dB, 0.84, 590,928, 105 s",
}
PLAIN = "ACR-SC without its penalty"
TRAINED = {"U-Net": "unet", "LPD": "lpd", "AR": "ar", "ACR": "acr", "ACR-SC": "acr-sc"}


def protocol(size: int) -> tuple[ParallelBeam, float]:
    """The paper's operator and noise at 512², or a smaller scan that is as hard for each pixel."""
    views, bins = round(size * 200 / 512), round(size * 400 / 512)
    degrees = (np.arange(views) + 0.5) * 180 / views
    return ParallelBeam(
        (size, size), degrees, bins, bin_width=0.9051, pixel_size=0.5
    ), 2 * math.sqrt(size / 512)


def slices(run: Run, folder: Path, size: int, count: int | None = None) -> Tensor:
    """Slices spread over a folder, scaled min to max, and cropped to their middle."""
    images = read_clean_images(run.data / folder)
    images = images[:: max(1, len(images) // (count or len(images)))][:count]
    return run.tensor([central((x - x.min()) / (np.ptp(x) or 1), (size, size)) for x in images])


def trained(run: Run, method: str, name: str | None = None, **options: float) -> Learned | Network:
    A, noise = protocol(size := run.choose(48, 512, 512))
    images = partial(slices, run, Path("ct/train"), size)
    return run.trained(name or f"{method}-ct", method, A, images, noise=noise, **options)


def reproduce(run: Run) -> Table:
    A, noise = protocol(size := run.choose(48, 512, 512))
    truth = slices(run, Path("ct/test"), size, run.choose(1, 4, None))
    y = simulate(A, truth, noise, seeded(run.seed))
    run.begin()

    @cache
    def sample() -> Tensor:
        return simulate(
            A, slices(run, Path("ct/train"), size, 3)[1:2], noise, seeded(run.seed + 1)
        )[:, None]

    def untuned(method: str) -> Reconstructor:
        return method_for(A, sample(), Settings(method, noise))

    def solved(model: Learned | Network) -> Reconstructor:
        return (
            GradientDescent(model)
            if run.preset == "paper" and isinstance(model, Learned)
            else model
        )

    def learned(method: str) -> Reconstructor:
        return solved(trained(run, method))

    plain = partial(trained, run, "acr-sc", "plain-ct", source_penalty=0)
    builders: dict[str, Callable[[], Reconstructor]] = {
        "FBP": partial(untuned, "fbp"),
        "TV": partial(untuned, "tv"),
    }
    builders |= {name: partial(learned, method) for name, method in TRAINED.items()}
    builders[PLAIN] = lambda: solved(plain())
    builders["convex"] = partial(untuned, "convex")
    effort = run.choose(0.05, 0.1, 1)
    rows = [
        run.row(
            name,
            f"ct-{name.lower().replace(' ', '-')}",
            build,
            truth,
            y,
            noise,
            effort,
            clip=name == "FBP",
        )
        for name, build in builders.items()
    ]

    cells = [("truth", truth[0].cpu().numpy(), (0.0, 1.0))] + [
        (row.name, row.examples[0], (0.0, 1.0)) for row in rows if row.name != PLAIN
    ]
    write_panels(run.folder / "ct-table.png", [cells[k : k + 3] for k in (0, 3, 6)])
    effect = source_effect(convex_method(trained(run, "acr-sc")), convex_method(plain()), truth)
    notes = [
        f"{len(truth)} test slices of {size}², {len(A.degrees)} views, noise {noise:.3g}. "
        "The paper's column gives PSNR, SSIM, parameters and its GPU's time, on 128 slices "
        "after training on 2,250.",
        f"With the source penalty against without: {effect}",
        "Unlike the paper, variational methods are kept non-negative, and their weights come from "
        "training slices. The U-Net is our own, as the paper's is not published.",
        f"The worst gain comes from a search of effort {effort} on the first slice.",
    ]
    if run.preset != "paper":
        notes.append(
            "The networks are far smaller than the paper's, train for minutes (all but LPD on "
            "patches), and are solved by the fast solver. AR's head is convolutional."
        )
    return comparison(f"CT, {run.preset} preset", rows, PAPER, notes)
