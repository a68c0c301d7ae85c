"""The level of white noise, from the quietest patches of the data."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn
from torch import Tensor

from wellposed.operators import Operator

MOST_PATCHES = 10_000
SHORT_ROW = 16  # pixels: so few that most such rows hold no edge
# By the patches' rank: their side, and how far a quiet one's middle band may exceed the noise.
SIDE, ALLOWANCE = {1: 32, 2: 8}, {1: 6, 2: 1.5}


def brightness(values: np.ndarray) -> np.ndarray:
    """Of (channels, ...), scaled so that independent noise keeps its level."""
    return values.sum(0) / math.sqrt(len(values))


def measured_values(A: Operator, y: Tensor) -> np.ndarray:
    """One item's data as (channels, ...), with NaN where A measures nothing."""
    return A.fill_unmeasured(y[0], math.nan).cpu().numpy()


def patch_noise(values: np.ndarray, rank: int) -> float | None:
    """For (channels, ...), from patches along the last one or two axes. None if too few are free
    of NaN. Noise that the channels share shows in the brightness, which the eye weighs most."""
    size = float(np.nanmax(np.abs(values))) or 1
    patches = _patches(brightness(values) / size, rank)
    return None if patches is None else size * _quiet_level(patches)


def _patches(data: np.ndarray, rank: int) -> np.ndarray | None:
    if data.ndim > 2:  # a volume's patches lie in its widest planes
        data = np.moveaxis(data, int(np.argmin(data.shape)), 0)
    side = min(SIDE[rank], min(data.shape[-rank:]) // 2)
    if side**rank < 9:
        return None
    step = max(1, round((data.size / MOST_PATCHES) ** (1 / data.ndim)))
    windows = sliding_window_view(data, (side,) * rank, tuple(range(-rank, 0)))  # type: ignore[call-overload]
    every = windows[(slice(None, None, step),) * data.ndim].reshape(-1, *[side] * rank)
    own_axes = tuple(range(1, rank + 1))
    patches = every[np.isfinite(every).all(own_axes)].astype(np.promote_types(data.dtype, float))
    if len(patches) < min(200, len(every)):
        return None
    # Padding and saturation hold no noise. Where hardly anything else is left, there is none.
    pinned = (patches == patches.min()) | (patches == patches.max())
    usable = (pinned.mean(own_axes) < 0.2) & ((np.diff(patches) == 0).mean(own_axes) < 0.8)
    return patches[usable] if usable.mean() > 0.05 else patches


def band_energies(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each patch: the mean square at its middle frequencies, and at its high ones."""
    shape = patches.shape[1:]
    frequency = np.indices(shape).sum(0) / (sum(shape) - len(shape))
    energy = np.abs(dctn(patches, axes=range(1, patches.ndim), norm="ortho")) ** 2
    middle = energy[:, (frequency > 0.25) & (frequency <= 0.6)].mean(1)
    return middle, energy[:, frequency > 0.6].mean(1)


def fine_detail_ratio(values: np.ndarray, other: np.ndarray) -> float:
    """How many times as strong the finest detail along the rows usually is in `values`."""
    energies = []
    for each in (values, other):
        rows = sliding_window_view(each.astype(float), SHORT_ROW, -1)[..., :: SHORT_ROW // 4, :]  # type: ignore[call-overload]
        energies.append(band_energies(rows.reshape(-1, SHORT_ROW))[1])
    counts = (energies[0] > 0) & (energies[1] > 0)
    return float(np.median(energies[0][counts] / energies[1][counts])) ** 0.5 if counts.any() else 1


def _quiet_level(patches: np.ndarray) -> float:
    """The energy at high frequencies, in the patches whose middle frequencies hold only noise.

    White noise is independent between the two bands, so the selection does not bias the
    estimate (Ponomarenko et al. 2007).
    """
    middle, high = band_energies(patches)
    fewest = np.quantile(middle, min(1, max(0.02, 100 / len(middle))))
    variance = high.mean()
    for _ in range(10):
        variance = high[middle <= max(ALLOWANCE[patches.ndim - 1] * variance, fewest)].mean()
    return float(variance**0.5)
