"""Made-up blurs and scenes, for training and calibration."""

import math

import numpy as np
from scipy import fft, ndimage

Random = np.random.Generator


def between(rng: Random, low: float, high: float) -> float:
    """A number whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def smooth_field(rng: Random, size: int, grain: float) -> np.ndarray:
    """Square, with a standard deviation of 1 and bumps about `grain` pixels wide."""
    spectrum = fft.rfft2(rng.standard_normal((size, size), "f4"))
    field = fft.irfft2(ndimage.fourier_gaussian(spectrum, grain, size), (size, size))
    return (field - field.mean()) / (field.std() or 1)


def shake(seed: int, size: int = 19) -> np.ndarray:
    """A PSF like camera shake: a smooth random walk."""
    steps = np.random.default_rng(seed).normal(size=(2, 400))
    path = ndimage.gaussian_filter1d(steps.cumsum(1), 8)
    rows, columns = path - path.mean(1, keepdims=True)
    psf = ndimage.gaussian_filter(np.pad(np.histogram2d(rows, columns, size - 2)[0], 1), 0.5)
    return psf / psf.sum()


def part(seed: int, size: int, grain: float | None = None) -> np.ndarray:
    """A machined part: flat materials with sharp edges, unlike the medical slices."""
    rng, (rows, columns) = np.random.default_rng(seed), np.mgrid[:size, :size] / size - 0.5
    texture = ndimage.gaussian_filter(rng.normal(size=(size, size)), grain or size / 30)
    inside = np.hypot(rows, columns) < 0.42
    levels = np.digitize(texture / texture.std(), [-0.9, 1.1])
    return ndimage.gaussian_filter(np.array([0, 0.6, 1], "f4")[levels] * inside, 0.6)


def spots(seed: int, size: int) -> np.ndarray:
    """Stars or beads on black, with a wide range of brightness."""
    rng, scene = np.random.default_rng(seed), np.zeros((size, size), "f4")
    count = 2 + int(size**2 * 10 ** rng.uniform(-3.2, -2.2))
    scene[tuple(rng.integers(size, size=(2, count)))] = 10 ** rng.uniform(-1.5, 0, count)
    scene = ndimage.gaussian_filter(scene, rng.uniform(0.2, 1.2))
    return scene / scene.max()
