"""From a detector's counts to line integrals."""

import numpy as np
from scipy import ndimage

WIDEST_FAULT = 3  # neighboring bins that may be dead or stuck together


def line_integrals(
    counts: np.ndarray, beam: np.ndarray, dark: np.ndarray
) -> tuple[np.ndarray, int]:
    """−log((counts − dark)/beam), and the number of values that were repaired.

    Values with no logarithm, and dead or stuck pixels, are interpolated along the bins.
    """
    integrals = np.subtract(counts, dark, dtype=np.float32)
    with np.errstate(all="ignore"):
        np.log(np.divide(beam, integrals, out=integrals), out=integrals)
    neighbors = ndimage.median_filter(beam, (1, 2 * WIDEST_FAULT + 1), mode="mirror")
    faulty = ~(beam > np.maximum(0.2 * neighbors, 0))
    if len(counts) > 8:
        still = np.ptp(counts, 0) == 0
        faulty |= still & ~ndimage.binary_opening(
            still, np.ones((1, WIDEST_FAULT + 1)), border_value=1
        )
    bad = ~np.isfinite(integrals) | faulty
    bins = np.arange(counts.shape[-1])
    for line in zip(*np.nonzero(bad.any(-1)), strict=True):
        good, values = ~bad[line], integrals[line]
        values[~good] = np.interp(bins[~good], bins[good], values[good]) if good.any() else 0
    return integrals, int(bad.sum())
