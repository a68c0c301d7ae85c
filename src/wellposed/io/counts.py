"""From a detector's counts to line integrals."""

from typing import Any

import numpy as np
from scipy import ndimage

from wellposed.noise.gaps import WIDEST, bridged
from wellposed.noise.robust import deviation

MOST_NEGATIVE = -1024  # that a count can be, once a dark level has been taken from it


def as_counts(stored: np.ndarray) -> np.ndarray:
    """As floats. Unsigned counts that were saved as signed 16-bit numbers are unwrapped."""
    counts = stored.astype(np.float32)
    if stored.dtype.kind == "i" and stored.dtype.itemsize == 2:
        counts[counts < MOST_NEGATIVE] += 2**16
    return counts


def typical_frame(stack: Any) -> np.ndarray:
    """The mean of a stack's frames, one at a time, without their zingers or any blank frame."""
    count = stack.shape[0]
    few = [as_counts(stack[k]) for k in range(0, count, -(-count // 5))]
    usual = np.sort(few, 0)[(len(few) - 1) // 2]  # the lower of two, as zingers are bright
    every = slice(None, None, 1 + usual.size // 2**16)
    level = float(np.nanmedian(usual.ravel()[every]))
    total, used = np.zeros(usual.shape), 0
    for frame in (as_counts(stack[k]) for k in range(count)):
        gain = float(np.nanmedian(frame.ravel()[every])) / level if level > 0 else 1
        if gain > 0.5:
            excess = frame - gain * usual
            sample = np.nan_to_num(excess.ravel()[every])
            noise = deviation(sample[sample != 0]) if sample.any() else 0
            total += np.where(np.abs(excess) > 8 * noise, gain * usual, frame)
            used += 1
    return (total / max(used, 1)).astype(np.float32)


def line_integrals(
    counts: np.ndarray, beam: np.ndarray, dark: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """−log((counts − dark)/beam), and where that says nothing.

    There, at values with no logarithm and at dead or stuck pixels, it is interpolated.
    """
    integrals = as_counts(counts)
    integrals -= dark
    with np.errstate(all="ignore"):
        np.log(np.divide(beam, integrals, out=integrals), out=integrals)
    neighbors = ndimage.median_filter(beam, (1, 2 * WIDEST + 1), mode="mirror")
    faulty = ~(beam > np.maximum(0.2 * neighbors, 0))
    if len(counts) > 8:
        still = np.ptp(counts, 0) == 0
        faulty |= still & ~ndimage.binary_opening(still, np.ones((1, WIDEST + 1)), border_value=1)
    unmeasured = ~np.isfinite(integrals) | faulty
    for row in np.flatnonzero(unmeasured.any((0, 2))):
        integrals[:, row] = bridged(integrals[:, row], unmeasured[:, row])
    return integrals, unmeasured
