"""Random patterns of a few levels, such as a data matrix or a coded mask. Their spectrum is that of
noise, and the guide takes fine ones for it. But noise would blur the levels of their histogram.

Levels that lie d apart show as a peak of |mean exp(it·value)| at t = 2π/d. Gaussian noise of size σ
keeps that below exp(−σ²t²/2), whatever the scene.
"""

from itertools import product

import numpy as np
from scipy import ndimage

from wellposed.spaces import spread_spans

PATCH, MOST_PATCHES = 16, 4  # pixels, and how many along each axis
FREQUENCIES = np.geomspace(0.25, 16, 84)  # t, times the size of what was taken for noise
PEAKS = 0.25, 0.35  # from where a peak begins to count, to where it counts in full


def mistaken_code(picture: np.ndarray, removed: np.ndarray) -> np.ndarray | None:
    """The levels in the picture, if it was they that were `removed` from it as noise.

    Both are (channels, rows, columns). None if there are no such levels.
    """
    codes = [_code(*pair) for pair in zip(picture, removed, strict=True)]
    return np.stack(codes) if np.any(codes) else None


def _code(plane: np.ndarray, removed: np.ndarray) -> np.ndarray:
    if min(plane.shape) < PATCH or not (frequency := _frequency_of_levels(plane, removed)):
        return np.zeros_like(plane)
    waves = np.exp(1j * frequency * plane)
    nearby = ndimage.gaussian_filter(waves, PATCH / 2)
    levels = plane - np.angle(waves * nearby.conj()) / frequency
    code = levels - ndimage.gaussian_filter(levels, PATCH / 2)
    return (code * np.interp(np.abs(nearby), PEAKS, [0, 1])).astype(plane.dtype)


def _frequency_of_levels(plane: np.ndarray, removed: np.ndarray) -> float:
    """It is 0 unless many patches have levels, and the same distance between them."""
    spans = (spread_spans(n, PATCH, min(MOST_PATCHES, n // PATCH)) for n in plane.shape)
    windows = list(product(*spans))
    values, taken = (np.stack([each[w] for w in windows]) for each in (plane, removed))
    if not (size := np.quantile(taken.std((1, 2)), 0.7)):
        return 0
    frequencies = (FREQUENCIES / size).astype(np.float32)
    values = np.sort(values.reshape(len(values), -1))
    phases = (values - values[:, :1])[..., None] * frequencies
    heights = np.hypot(np.cos(phases).mean(1), np.sin(phases).mean(1))
    heights *= np.abs(np.sinc(np.outer(_rounding(values), frequencies) / (2 * np.pi)))
    rises = (heights - np.minimum.accumulate(heights, 1)) * ~_could_be_photons(taken)[:, None]
    usual = np.quantile(rises, 0.7, axis=0) - np.exp(-(FREQUENCIES**2) / 2)
    return float(frequencies[usual.argmax()]) * (usual.max() > PEAKS[0])


def _rounding(ordered: np.ndarray) -> np.ndarray:
    """The usual gap between the distinct values of each row. Rounding makes levels too."""
    return np.array([np.median(gaps[gaps > 0]) if gaps.any() else 0 for gaps in np.diff(ordered)])


def _could_be_photons(patches: np.ndarray) -> np.ndarray:
    """Counts have levels too. But neighbors do not share them, and their tails are not short."""
    x = patches - patches.mean((1, 2), keepdims=True)
    x = x / (x.std((1, 2), keepdims=True) + 1e-30)
    down, across = x[:, 1:] * x[:, :-1], x[..., 1:] * x[..., :-1]
    sharing = np.minimum(down.mean((1, 2)), across.mean((1, 2)))
    return (sharing < 0.25) & (np.mean(x**4, (1, 2)) > 2.4)
