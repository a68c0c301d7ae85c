"""The noise that a small region's own values show."""

import math

import numpy as np

from wellposed.noise.robust import deviation, significant_share

FEWEST = 12  # values of the finest detail, by which a texture is told from noise
TEXTURE, WHITE = 0.45, 0.7  # the size of the finest detail, over that of the bends along one axis


def white_excess(values: np.ndarray, level: float) -> float:
    """How many times level² the values scatter, if that is surely more. Those outside the region
    are NaN. Noise is as strong in the very finest detail, and a scene's texture is weaker there."""
    bends = np.concatenate([_known(_bends(values, axis)) for axis in range(values.ndim)])
    if not len(bends) or not (size := deviation(bends)):
        return 1
    excess = 2 * math.log(max(1, size / level))
    excess *= significant_share(excess, 5 / len(bends) ** 0.5)
    if values.ndim > 1 and len(finest := _known(_bends(_bends(values, -1), -2))) >= FEWEST:
        excess *= np.interp(deviation(finest) / size, [TEXTURE, WHITE], [0, 1])
    return math.exp(excess)


def _bends(values: np.ndarray, axis: int) -> np.ndarray:
    """Second differences, which keep the level of white noise."""
    return np.diff(values, 2, axis) / math.sqrt(6)


def _known(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]
