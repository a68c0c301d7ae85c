"""The axis on the detector, from whole views that are mirror images about it.

The centers of single rows miss the tilt of a round sample, as a ball's outline is the same at any
tilt. Only its inside shows it. A cone's opposite views differ by their perspective, which averages
away over a turn, and turns nothing.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from wellposed.instruments.scanner.overhang import is_full_turn
from wellposed.noise.robust import deviation, significant_share

MOST_PAIRS, WIDEST_GAP = 24, 1  # the second in degrees, by which a pair may miss being opposite
SMALLEST, LARGEST = 24, 400  # pixels along a side: of a view that serves, and once it is binned
FINE, COARSE = 1.2, 5  # pixels: the detail between these is matched
BLOCKS = 6  # along each side. They count as independent.
SUREST = 0.02  # degrees


def refined_axis(
    view: Callable[[int], np.ndarray],
    degrees: np.ndarray,
    heights: np.ndarray,
    center: float,
    tilt: float,
) -> tuple[float, float]:
    """The center and the tilt, which move from these as far as the views clearly ask.

    `view` reads one of them, whose rows lie at these `heights`.
    """
    pairs = _opposite_pairs(degrees)
    if not len(pairs) or len(heights) < SMALLEST:
        return center, tilt
    means = [np.mean([view(k) for k in side], 0) for side in pairs.T]
    # Faulty columns and rows are no mirror images, and would turn the axis away from them.
    means = [ndimage.median_filter(ndimage.median_filter(m, (1, 7)), (5, 1)) for m in means]
    step, pitch = -(-max(means[0].shape) // LARGEST), heights[1] - heights[0]
    detail = [
        ndimage.gaussian_filter(each, step * FINE) - ndimage.gaussian_filter(each, step * COARSE)
        for each in np.array(means, float)
    ]
    rim = step * COARSE
    rows, bins = np.indices(detail[0].shape)[:, rim:-rim:step, rim:-rim:step]
    if not rows.size or not np.ptp(detail):
        return center, tilt

    def mirrored(axis: np.ndarray) -> np.ndarray:
        turn = np.exp(2j * math.radians(axis[1]))
        facing = turn * (heights[rows] - 1j * (bins - axis[0]))
        return np.stack([(facing.real - heights[0]) / pitch, axis[0] + facing.imag])

    start = np.array([center, tilt])
    last = np.array(detail[0].shape)[:, None, None] - 1
    seen = ((mirrored(start) > rim) & (mirrored(start) < last - rim)).all(0)
    if seen.sum() < SMALLEST**2 / 4:
        return center, tilt
    own, other = detail[0][rows, bins][seen], ndimage.spline_filter(detail[1])

    def mismatch(axis: np.ndarray) -> np.ndarray:
        places = mirrored(axis)[:, seen]
        facing = ndimage.map_coordinates(other, places, mode="nearest", prefilter=False)
        return (own - facing) / (np.std(own) or 1)

    usual = deviation(mismatch(start)) + mismatch(start).std() + 1e-6
    fit = least_squares(mismatch, start, loss="soft_l1", f_scale=usual, max_nfev=20)
    blocks = (rows * BLOCKS // len(heights) * BLOCKS + bins * BLOCKS // (last[1, 0, 0] + 1))[seen]
    pulls = np.linalg.pinv(fit.jac) * fit.fun
    error = np.linalg.norm(np.bincount(blocks, pulls[1]))
    # Each pixel is matched twice: once from each side of the axis.
    share = significant_share(fit.x[1] - tilt, 3 * math.hypot(2**0.5 * error, SUREST))
    found = start + share * (fit.x - start)
    return round(float(found[0]), 2), round(float(found[1]), 3)


def _opposite_pairs(degrees: np.ndarray) -> np.ndarray:
    """(pairs, 2). In a full turn, each side of the pairs goes all the way round."""
    order = np.argsort(degrees)[:: -(-len(degrees) // (40 * MOST_PAIRS))]
    misses = np.abs((degrees - degrees[order, None]) % 360 - 180)
    pairs = np.stack([order, misses.argmin(1)], 1)
    if not is_full_turn(degrees):
        is_first = degrees[order] < degrees[pairs[:, 1]]
        pairs = pairs[is_first & (misses.min(1) <= WIDEST_GAP)]
    return pairs[np.linspace(0, len(pairs), min(len(pairs), MOST_PAIRS), False).astype(int)]
