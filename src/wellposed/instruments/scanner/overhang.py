"""How far a sample reaches beyond the detector."""

import math

import numpy as np

from wellposed.noise.robust import deviation_along_rows


def is_full_turn(degrees: np.ndarray) -> bool:
    angles = np.sort(degrees % 360)
    return bool(np.diff(angles, append=angles[0] + 360).max() < min(30, 3 * 360 / len(angles) + 5))


def cut_off(sinogram: np.ndarray) -> np.ndarray:
    """For each end of the detector, the sample's thickness there as a share of its greatest."""
    width = max(1, sinogram.shape[1] // 100)
    peak = np.quantile(sinogram.max(1), 0.5)
    if not peak > 0 or sinogram.shape[1] < 8:
        return np.zeros(2)
    noise = deviation_along_rows(sinogram) / math.sqrt(width)
    ends = np.stack([sinogram[:, :width].mean(1), sinogram[:, -width:].mean(1)])
    shares = np.quantile(ends, 0.9, axis=1) / peak
    return np.where(shares > 0.12 + 3 * noise / peak, shares, 0)


def overhang(share: float) -> float:
    """A disc's radius beyond the detector's, as a share of that, from its thickness at the edge."""
    return min(1 / math.sqrt(max(1 - share**2, 0.01)) - 0.85, 1) if share else 0
