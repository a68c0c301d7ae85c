"""Stripes in a sinogram, which become rings: bins that are off by the same amount in every view."""

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

MOST_VIEWS = 400
WINDOW = 9  # bins; a stripe is under half as wide
FAINTEST = 5e-4  # of the sinogram's range


def find_stripes(sinogram: np.ndarray, degrees: np.ndarray, center: float) -> np.ndarray | None:
    """Each bin's offset, or None if no stripe stands out of the noise.

    A stripe must show in each quarter of the scan, as no small feature off the axis does. A round
    feature on the axis does, but mirrored about the center, so what is mirrored stays, and
    so do the ripples that it leaves in the estimate.
    """
    if len(degrees) < 16 or np.ptp(degrees) < 120 or sinogram.shape[1] < 3 * WINDOW:
        return None
    views = sinogram[np.argsort(degrees)[:: -(-len(degrees) // MOST_VIEWS)]]
    quarters = np.stack([_offsets(part) for part in np.array_split(views, 4)])
    offsets, bins = quarters.mean(0), np.arange(views.shape[1])
    error = 0.74 * np.median(np.abs(quarters[0] - quarters[1] + quarters[2] - quarters[3])) / 2
    mirrored = np.interp(2 * center - bins, bins, maximum_filter1d(np.abs(offsets), 3), 0, 0)
    real = maximum_filter1d(np.minimum(np.abs(offsets), mirrored), WINDOW)
    steady = (quarters * np.sign(offsets)).min(0) > 0.4 * np.abs(offsets)
    offsets *= steady & (np.abs(offsets) > 3 * real)
    size = np.abs(offsets) - FAINTEST * np.ptp(views)
    return offsets * (size > 2 * error) if (size > 8 * error).any() else None


def _offsets(views: np.ndarray) -> np.ndarray:
    """Take the smooth part out of the typical step from bin to bin, and add the steps up."""
    steps = np.median(np.diff(views, axis=1), 0)
    rough = np.cumsum(np.append(0, steps - median_filter(steps, WINDOW, mode="mirror")))
    return rough - median_filter(rough, WINDOW, mode="mirror")
