"""Random clean volumes: the filaments, membranes and spots of fluorescence, and workpieces."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from wellposed.arrays import Shape
from wellposed.training.synthetic import Random, between

Steps = Sequence[float]  # of the voxels along each axis, in units of the finest


def specimen(rng: Random, shape: Shape, steps: Steps) -> np.ndarray:
    """Of one kind or two, with a peak of 1."""
    kinds = (filaments, membranes, spots, bodies)
    x = kinds[rng.integers(len(kinds))](rng, shape, steps)
    if rng.random() < 0.35:
        x = x + between(rng, 0.05, 1) * kinds[rng.integers(len(kinds))](rng, shape, steps)
    return _peak_of_one(x)


def filaments(rng: Random, shape: Shape, steps: Steps) -> np.ndarray:
    count = 1 + round(between(rng, 1e-5, 3e-4) * np.prod(shape))
    length = round(between(rng, 0.5, 3) * max(shape))
    headings = rng.normal(size=(count, 1, 3)) * [rng.uniform(0, 1), 1, 1]
    headings = headings + between(rng, 0.003, 0.15) * rng.normal(size=(count, length, 3)).cumsum(1)
    paths = (headings / np.linalg.norm(headings, axis=2, keepdims=True)).cumsum(1) / 2 / steps
    paths += rng.uniform(0.1, 0.9, (count, 1, 3)) * shape - paths[:, length // 2, None]
    fluxes = rng.uniform(0.2, 1, count).repeat(length)
    return _points(paths.reshape(-1, 3), fluxes, shape, steps, between(rng, 0.4, 1.8))


def spots(rng: Random, shape: Shape, steps: Steps) -> np.ndarray:
    count = 2 + round(between(rng, 3e-5, 3e-3) * np.prod(shape))
    places, fluxes = rng.uniform(0.05, 0.95, (count, 3)) * shape, 10 ** rng.uniform(-1, 0, count)
    x = _points(places, fluxes, shape, steps, between(rng, 0.6, 3))
    return x if rng.random() < 0.7 else _smooth_step(x - 0.15, 0.08)  # beads have an edge


def membranes(rng: Random, shape: Shape, steps: Steps) -> np.ndarray:
    field = _field(rng, shape, steps, between(rng, 4, 14))
    slopes = np.linalg.norm(np.gradient(field, *steps), axis=0) + 1e-6
    distance = (field - rng.uniform(0, 1.3)) / slopes
    width = max(between(rng, 0.65, 2), 0.35 * max(steps) + 0.3)  # a thinner one would alias
    x = np.exp(-0.5 * (distance / width) ** 2)
    return _peak_of_one(x * np.exp(rng.uniform(0, 0.4) * _field(rng, shape, steps, 3)))


def bodies(rng: Random, shape: Shape, steps: Steps) -> np.ndarray:
    """Mottled, as nuclei are."""
    field = _field(rng, shape, steps, between(rng, 3, 14))
    mottle = np.exp(rng.uniform(0, 0.5) * _field(rng, shape, steps, between(rng, 1, 4)))
    return _peak_of_one(_smooth_step(field - rng.uniform(0, 1.4), between(rng, 0.04, 0.3)) * mottle)


def workpiece(rng: Random, shape: Shape, steps: Steps) -> np.ndarray:
    """A few materials with sharp edges, which may have some texture."""
    x = np.full(shape, rng.uniform(0.2, 0.8))
    for _ in range(rng.integers(1, 4)):
        # A machined part changes little along its axis.
        stretch = (steps[0] / (1 if rng.random() < 0.7 else 5), *steps[1:])
        field = _field(rng, shape, stretch, between(rng, 2, 14))
        slopes = np.linalg.norm(np.gradient(field), axis=0) + 1e-6
        inside = _smooth_step((field - rng.uniform(0, 1.5)) / slopes, between(rng, 0.5, 1.3))
        x += inside * (rng.uniform(0.1, 1) * (rng.random() < 0.6) - x)
    texture = between(rng, 0.005, 0.15) * _field(rng, shape, steps, between(rng, 0.7, 4))
    return (x * np.exp(texture * (rng.random() < 0.6))).astype("f4")


def _points(
    places: np.ndarray, fluxes: np.ndarray, shape: Shape, steps: Steps, width: float
) -> np.ndarray:
    """Gaussian ones, which are drawn at twice the resolution."""
    fine = np.histogramdd(places, [2 * n for n in shape], [(0, n) for n in shape], weights=fluxes)[
        0
    ]
    fine = ndimage.gaussian_filter(fine.astype("f4"), 2 * width / np.array(steps), truncate=3)
    return _peak_of_one(fine.reshape(shape[0], 2, shape[1], 2, shape[2], 2).mean((1, 3, 5)))


def _field(rng: Random, shape: Shape, steps: Steps, grain: float) -> np.ndarray:
    spectrum = fft.rfftn(rng.standard_normal(shape, "f4"))
    field = fft.irfftn(
        ndimage.fourier_gaussian(spectrum, grain / np.array(steps), shape[-1]), shape
    )
    return (field - field.mean()) / field.std()


def _smooth_step(x: np.ndarray, width: float) -> np.ndarray:
    return (0.5 + x / (2 * width)).clip(0, 1)


def _peak_of_one(x: np.ndarray) -> np.ndarray:
    return (x / (x.max() or 1)).astype("f4")
