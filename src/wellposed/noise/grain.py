"""The most noise that a picture's quietest patches may hold, if no white noise shows in them.

Grain that neighbors share can look just like texture. A denoiser then does best to leave it, but an
error bar must count it.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn
from scipy.special import gammaincinv
from torch import Tensor

from wellposed.noise.spectrum import KNOTS

SIDE, MOST_PATCHES, QUIET_SHARE = 16, 4000, 0.2
QUIETEST_SHARE = 0.002  # of the patches
EDGES = (0.05, 0.12, 0.22, 0.35, 0.5, 0.8)  # of rings of frequency, in cycles a pixel
SCENE_FALL = 0.15  # of a scene's power, from the first ring to the second
NOISE_FALL = 0.85  # the same for usual grain
WHITE_FALL, GRAIN_FALL = 0.41, 0.33  # from the fourth ring to the fifth
EVEN = 0.6  # the evenness that grain reaches even on a busy scene
NOTED_WIDENING = 1.5  # of an error bar, by what may be either noise or texture
DOWN, ACROSS = np.indices((SIDE, SIDE))  # the orders of a patch's cosines
RING = np.digitize(np.hypot(DOWN, ACROSS) / (2 * SIDE), EDGES) - 1


def possible_grain(planes: np.ndarray) -> Tensor:
    """Its power at the knots of a spectrum, for (..., rows, columns) that are NaN where unknown."""
    powers = _patch_powers(planes)
    if powers is None or not (rings := _quiet_rings(powers)).all():
        return torch.zeros(len(KNOTS), len(KNOTS), dtype=torch.float64)
    doubt = np.interp(rings[4] / rings[3], [GRAIN_FALL, WHITE_FALL], [1, 0])
    doubt *= min(_evenness(powers, rings) / EVEN, 1) ** 2
    coarse = np.clip((rings[1] - SCENE_FALL * rings[0]) / (NOISE_FALL - SCENE_FALL), 0, rings[0])
    middles = np.convolve(EDGES, [0.5, 0.5], "valid")
    radii = np.hypot(*np.meshgrid(KNOTS, KNOTS))
    return torch.from_numpy(doubt * np.interp(radii, middles, np.minimum(rings, coarse)))


def _patch_powers(planes: np.ndarray) -> np.ndarray | None:
    """Of each patch's cosines. None if there are too few patches."""
    if min(planes.shape[-2:]) < 2 * SIDE:
        return None
    step = max(4, round((planes.size / MOST_PATCHES) ** 0.5))
    windows = sliding_window_view(planes, (SIDE, SIDE), (-2, -1))  # type: ignore[call-overload]
    patches = windows[..., ::step, ::step, :, :].reshape(-1, SIDE, SIDE).astype(float)
    patches = patches[np.ptp(patches, axis=(1, 2)) > 0]  # neither blank nor unknown
    if len(patches) < 5 / QUIET_SHARE:
        return None
    return dctn(patches, axes=(1, 2), norm="ortho") ** 2


def _quiet_rings(powers: np.ndarray) -> np.ndarray:
    """The power in each ring. Half of the cosines choose the patches and the other half measure
    them, so that the choice does not bias the result."""
    found = []
    for half in ((DOWN + ACROSS) % 2 == 0, (DOWN + ACROSS) % 2 == 1):
        busyness = powers[:, half & (RING >= 0) & (RING < 3)].mean(1)
        quiet = powers[busyness <= np.quantile(busyness, QUIET_SHARE)]
        found.append([quiet[:, ~half & (k == RING)].mean() for k in range(len(EDGES) - 1)])
    return np.mean(found, 0)


def _evenness(powers: np.ndarray, rings: np.ndarray) -> float:
    """The power of the very quietest patches, over what noise with these rings would leave there.

    Noise is in every patch, and gives about 1. A texture mostly fades somewhere.
    """
    counts = (RING >= 0) & (RING < 4)
    shares = (powers[:, counts] / rings[RING[counts]]).mean(1)
    half_freedom = counts.sum() / 2
    by_chance = gammaincinv(half_freedom, QUIETEST_SHARE) / half_freedom  # a quantile of χ²
    return float(np.quantile(shares, QUIETEST_SHARE) / by_chance)
