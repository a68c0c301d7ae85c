"""What is narrow along the detector, apart from slopes and edges."""

import numpy as np
from scipy.ndimage import median_filter


def rough(rows: np.ndarray, window: int) -> np.ndarray:
    """Each row without its running median. They are filtered as one, which is far faster."""
    half = window // 2
    padded = np.pad(rows, ((0, 0), (half, half)), "edge")
    return rows - median_filter(padded.ravel(), window).reshape(padded.shape)[:, half:-half]


def narrow_peaks(steps: np.ndarray, window: int) -> np.ndarray:
    """Those under half as wide as the window, in rows that have these steps from bin to bin."""
    level = np.cumsum(np.insert(rough(steps, window), 0, 0, 1), 1)  # with no slope left
    return rough(level, window)
