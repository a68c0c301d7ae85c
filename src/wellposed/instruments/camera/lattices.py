"""Patterns that repeat, such as crystals and fringes. If they are fine enough, the guide takes them
for noise. But noise has no sharp peaks in its spectrum."""

import numpy as np
from scipy import ndimage
from scipy.fft import irfft2, rfft2

from wellposed.noise.robust import significant_share

CELL = 8  # frequencies along a side, which share a ground
PEAK = 20  # times the ground's median power. Noise passes this at one frequency in a million.
LEAST_SHARE = 0.1  # of what was taken for noise: a fainter pattern does no harm


def mistaken_pattern(picture: np.ndarray, removed: np.ndarray) -> np.ndarray | None:
    """The part of the picture that lies at the peaks of what was `removed` from it as noise.

    Both are (channels, rows, columns). None if there are next to no peaks.
    """
    if min(picture.shape[1:]) < 4 * CELL or not removed.any():
        return None
    power = np.square(np.abs(rfft2(removed)), dtype=float).sum(0)
    ground = _ground(power)
    peaks = significant_share(power, PEAK * ground)
    strength = float(significant_share((peaks * power).sum(), LEAST_SHARE * power.sum()))
    if not strength:
        return None
    # A peak has a foot, as the pattern bends, fades and ends at the picture's edge.
    feet = ndimage.binary_propagation(peaks > 0, np.ones((3, 3)), power > 0.2 * PEAK * ground)
    return strength * irfft2(feet * rfft2(picture), picture.shape[1:])


def _ground(power: np.ndarray) -> np.ndarray:
    """Noise that whole rows or columns share lies along an axis, and has a ground of its own."""
    padded = np.pad(power, [(0, -n % CELL) for n in power.shape], "symmetric")
    cells = np.median(padded.reshape(len(padded) // CELL, CELL, -1, CELL), (1, 3))
    cells = ndimage.median_filter(cells, 3)
    ground = cells.repeat(CELL, 0).repeat(CELL, 1)[: power.shape[0], : power.shape[1]]
    for axis in (np.s_[0], np.s_[:, 0]):
        ground[axis] = np.maximum(ground[axis], ndimage.median_filter(power[axis], 5 * CELL + 1))
    return ground
