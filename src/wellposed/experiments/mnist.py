"""Figure 1 of Mukherjee, Schönlieb and Burger 2021: denoising digits."""

from collections.abc import Callable
from functools import cache
from typing import Any

from wellposed.api.steps import method_for
from wellposed.arrays import seeded
from wellposed.choices.rules import BREGMAN_WEIGHT
from wellposed.choices.settings import Settings
from wellposed.experiments.run import Run, Table, comparison
from wellposed.io.mnist import read_digits
from wellposed.methods.base import Reconstructor
from wellposed.methods.bregman import Bregman, convex_method, steps_to_noise
from wellposed.methods.descent import GradientDescent
from wellposed.methods.variational import Variational
from wellposed.operators import Identity
from wellposed.reports.panels import write_panels
from wellposed.training.patches import simulate

NOISE = 0.2
PAPER = {"ACR-SC, gradient descent": "22.72 dB, 0.77", "ACR-SC, Bregman": "20.29 dB, 0.86"}


def reproduce(run: Run) -> Table:
    digits = read_digits(run.data / "mnist/t10k-images-idx3-ubyte.gz")
    held_out = len(digits) // 10
    truth, A = run.tensor(digits[-held_out:][: run.choose(4, 100, 100)]), Identity(digits.shape[1:])
    y = simulate(A, truth, NOISE, seeded(run.seed))
    training = digits[:-held_out]
    options: dict[str, Any] = {"noise": NOISE}
    if run.preset == "cpu":  # found on held-out digits
        options |= {
            "sizes": {"layers": 2, "tolerance": 0.01},
            "steps": 3500,
            "batch": 8,
            "rate": 0.03,
        }
        options |= {"gradient_penalty": 0.3, "source_penalty": 1}
    if run.preset == "paper":
        training = read_digits(run.data / "mnist/train-images-idx3-ubyte.gz")
        options |= {"steps": 10 * len(training) // 64, "batch": 64, "gradient_penalty": 10}
    run.begin()
    sample = simulate(A, run.tensor(training[::16][:100]), NOISE, seeded(run.seed + 1))[:, None]

    @cache
    def trained() -> Variational:
        return convex_method(
            run.trained("acr-sc-mnist", "acr-sc", A, lambda: run.tensor(training), **options)
        )

    def with_bregman() -> Bregman:
        given = trained()
        weight = BREGMAN_WEIGHT * given.weight
        strong = Variational(
            A, given.regularizer, weight, scale=given.scale, nonnegative=given.nonnegative
        )
        return Bregman(
            strong,
            steps_to_noise(strong, sample, NOISE * sample.numel() ** 0.5, run.choose(2, 50, 50)),
        )

    builders: dict[str, tuple[str, Callable[[], Reconstructor]]] = {
        "ACR-SC": ("acr-sc", trained),
        "ACR-SC, gradient descent": (
            "descent",
            lambda: GradientDescent(trained(), steps=run.choose(5, 300, 300)),
        ),
        "ACR-SC, Bregman": ("bregman", with_bregman),
        "convex": ("convex", lambda: method_for(A, sample[:1], Settings(noise=NOISE))),
    }
    effort = run.choose(0.05, 0.2, 1)
    rows = [
        run.row(name, f"mnist-{key}", build, truth, y, NOISE, effort)
        for name, (key, build) in builders.items()
    ]

    shown = [("truth", truth.cpu().numpy()), ("noisy", y.cpu().numpy())] + [
        (r.name, r.examples) for r in rows
    ]
    write_panels(
        run.folder / "mnist.png", [[(name, x[k], (0, 1)) for name, x in shown] for k in range(3)]
    )
    notes = [
        f"{len(truth)} digits unseen, with noise {NOISE}, after training on {len(training)}.",
        "Unlike the paper, images are kept non-negative, the weight is set on held-out digits, and "
        "the penalties are scaled to be free of the image's size.",
    ]
    if run.preset != "paper":
        notes.append(f"The network is smaller than the paper's: {trained().regularizer.settings}.")
    return comparison(f"MNIST, {run.preset} preset", rows, PAPER, notes)
