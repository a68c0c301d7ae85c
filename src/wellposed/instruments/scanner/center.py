"""The rotation center, from the sinogram."""

import logging

import numpy as np
from scipy.ndimage import gaussian_filter1d

from wellposed.noise.robust import deviation_along_rows

log = logging.getLogger(__name__)


def find_center(sinogram: np.ndarray, degrees: np.ndarray, *, fan: bool) -> float:
    """The bin that the axis projects to. The middle wins unless the data speaks against it."""
    middle = (sinogram.shape[1] - 1) / 2
    if sinogram.shape[1] < 8 or not np.ptp(sinogram):
        return middle
    sinogram = sinogram.astype(np.float64) / np.abs(sinogram).max()
    estimate = _from_centroids(sinogram, degrees, fan) or _from_opposites(sinogram, degrees)
    if estimate is None:
        log.warning(
            "these views cannot locate the rotation center: give it if it is not the middle"
        )
        return middle
    center, error = estimate
    return middle if abs(center - middle) < 3 * error else round(center, 2)


def _from_centroids(
    sinogram: np.ndarray, degrees: np.ndarray, fan: bool
) -> tuple[float, float] | None:
    """A whole object's centroid moves as center + a·cos θ + b·sin θ. Also return the error."""
    views, bins = sinogram.shape
    width = max(1, bins // 50)
    edges = np.stack([sinogram[:, :width].mean(1), sinogram[:, -width:].mean(1)])
    air = min(np.quantile(edges, 0.25, axis=1))
    mass = (sinogram - air).sum(1)
    noise = deviation_along_rows(sinogram)
    whole = edges.max(0) - air < 0.04 + 3 * noise / width**0.5
    whole &= mass > 0
    orders = (1, 2) if fan else (1,)  # perspective adds the second harmonic
    if air > 0.2 or whole.sum() < max(2 * len(orders) + 3, views / 3):
        return None
    centroids = (sinogram - air)[whole] @ np.arange(bins) / mass[whole]
    theta = np.deg2rad(degrees[whole])
    waves = [wave(k * theta) for k in orders for wave in (np.cos, np.sin)]
    design = np.stack([np.ones_like(theta), *waves], 1)
    inverse = np.linalg.pinv(design)
    misfit = centroids - design @ (inverse @ centroids)
    variance = misfit @ misfit / (len(theta) - design.shape[1])
    systematic = 0.02**2 * len(theta)  # what averaging over views does not remove
    error = float(np.linalg.norm(inverse[0]) * np.sqrt(variance + systematic))
    return (float(inverse[0] @ centroids), error) if error < 1 + bins / 500 else None


def _from_opposites(sinogram: np.ndarray, degrees: np.ndarray) -> tuple[float, float] | None:
    """Opposite views are mirror images, even of a sample that is wider than the detector."""
    apart = np.abs((degrees[:, None] - degrees) % 360 - 180)
    if apart.min() > 10:
        return None
    first = np.flatnonzero(apart.min(1) < apart.min() + 0.1)
    slopes = gaussian_filter1d(sinogram, 2, order=1, mode="nearest")
    a, b = slopes[first], -slopes[apart[first].argmin(1)]
    # Index k of a convolution pairs bin i with bin k − i: a mirror at k/2.
    match, energy = (
        sum(map(np.convolve, u, v), np.zeros(1))
        for u, v in ((a, b), (a**2 + b**2, np.ones_like(a)))
    )
    score = match / (energy + 0.02 * energy.max())
    margin = max(1, len(score) // 20)
    k = margin + int(score[margin:-margin].argmax())
    left, peak, right = score[k - 1 : k + 2]
    if peak < 0.2 or peak <= max(left, right) - 1e-9:
        return None
    return float(k + (right - left) / (2 * (2 * peak - left - right) + 1e-30)) / 2, 0.1
