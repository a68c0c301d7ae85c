"""Stripes in a sinogram, which become rings: bins that are off in view after view."""

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d

from wellposed.noise.robust import deviation

MOST_VIEWS = 400
WINDOW = 9  # bins; a stripe is under half as wide
FAINTEST = 5e-4  # of the sinogram's range


def find_stripes(sinogram: np.ndarray, degrees: np.ndarray, center: float) -> np.ndarray | None:
    """Offsets for each bin, or for each view and bin. None if no stripe stands out of the noise.

    A strong stripe must show in each quarter of the scan, as no small feature off the axis does.
    A round feature on the axis does, but mirrored about the center, so what is mirrored stays, and
    so do the ripples that it leaves in the estimate. A drifting beam puts a faint stripe in every
    bin: those are removed together, with a strength that follows the scan.
    """
    if len(degrees) < 16 or np.ptp(degrees) < 120 or sinogram.shape[1] < 3 * WINDOW:
        return None
    order = np.argsort(degrees)[:: -(-len(degrees) // MOST_VIEWS)]
    views, faintest = sinogram[order], FAINTEST * np.ptp(sinogram)
    quarters = np.stack([_offsets(part) for part in np.array_split(views, 4)])
    offsets, bins = quarters.mean(0), np.arange(views.shape[1])
    error = deviation(quarters[0] - quarters[1] + quarters[2] - quarters[3]) / 4

    def mirrored(values: np.ndarray) -> np.ndarray:
        return np.interp(2 * center - bins, bins, values, 0, 0)

    typical = deviation(offsets)
    uneven = deviation(offsets - mirrored(offsets)) > typical
    everywhere = uneven and typical > max(2 * error, faintest)
    size = np.abs(offsets)
    both_sides = np.minimum(size, mirrored(maximum_filter1d(size, 3)))
    real = maximum_filter1d(both_sides * (both_sides > 4 * typical * everywhere), WINDOW)
    steady = (quarters * np.sign(offsets)).min(0) > 0.4 * size
    clutter = uniform_filter1d(quarters.std(0), WINDOW)  # what the sample leaves in the estimate
    strong = offsets * (steady & (size > 3 * np.maximum(real, clutter) + faintest))
    if not everywhere:
        return strong if np.abs(strong).max() > faintest + 8 * error else None

    strong *= size > 4 * typical
    faint = offsets * ((size <= 4 * typical) & (real == 0))
    parts = np.array_split(order, min(12, len(order) // 4))
    seen = [_offsets(sinogram[part]).clip(-6 * typical, 6 * typical) for part in parts]
    strength = np.array(seen) @ faint / (faint @ faint + 1e-30)
    strength = np.interp(degrees, [degrees[part].mean() for part in parts], strength)
    return (strong + np.outer(strength, faint)).astype(sinogram.dtype)


def _offsets(views: np.ndarray) -> np.ndarray:
    """Take the smooth part out of the typical step from bin to bin, and add the steps up."""
    steps = np.median(np.diff(views, axis=1), 0)
    rough = np.cumsum(np.append(0, steps - median_filter(steps, WINDOW, mode="mirror")))
    return rough - median_filter(rough, WINDOW, mode="mirror")
