"""The noise level, from the data: white noise, and for blur the error of the PSF too."""

import math

import numpy as np
import torch
from scipy.fft import dctn
from torch import Tensor

from wellposed.arrays import dot, magnitude, seeded, white_noise
from wellposed.choices.camera import brightness
from wellposed.choices.conditions import measurements
from wellposed.choices.psf_error import noise_with_psf_error
from wellposed.methods.variational import Variational
from wellposed.operators import Blur, Identity, Operator, Projection, Weighted
from wellposed.operators.weighted import unweighted
from wellposed.regularizers import SquaredDifferences

MOST_PATCHES = 10_000


@torch.no_grad()
def estimate_noise(A: Operator, y: Tensor) -> float:
    """The standard deviation of the noise in data (1, channels, *data_shape)."""
    size = float(magnitude(y))
    inner = unweighted(A)
    if isinstance(inner, Identity | Blur | Projection):
        # Noise that the channels share shows in the brightness, which the eye weighs most.
        values = y[0].cpu().numpy()
        if isinstance(A, Weighted):
            values = np.where(A.weights.cpu().numpy(), values, np.nan)
        white = _patch_noise(brightness(values) / size, along_rows=isinstance(inner, Projection))
        if white is not None and isinstance(inner, Blur):
            return noise_with_psf_error(values, inner.psf.numpy(), size * white)
        if white is not None:
            return size * white
    return size * _residual_noise(A, y / size)


def _patch_noise(data: np.ndarray, along_rows: bool) -> float | None:
    """The energy at high frequencies, in the patches whose middle frequencies hold only noise.

    White noise is independent between the two bands, so the selection does not bias the
    estimate (Ponomarenko et al. 2007). None if too few patches are free of NaN.
    """
    shape = (1, min(32, data.shape[1] // 2)) if along_rows else (min(8, min(data.shape) // 2),) * 2
    if math.prod(shape) < 9:
        return None
    step = max(1, round((data.size / MOST_PATCHES) ** 0.5))
    windows = np.lib.stride_tricks.sliding_window_view(data, shape)[::step, ::step]
    patches = windows.reshape(-1, *shape).astype(np.float64)
    patches = patches[np.isfinite(patches).all((1, 2))]
    if len(patches) < min(200, windows[..., 0, 0].size):
        return None
    # Padding and saturation hold no noise. Where hardly anything else is left, there is none.
    pinned = (patches == patches.min()) | (patches == patches.max())
    usable = (pinned.mean((1, 2)) < 0.2) & ((np.diff(patches) == 0).mean((1, 2)) < 0.8)
    if usable.mean() > 0.05:
        patches = patches[usable]
    frequency = np.add.outer(*map(np.arange, shape)) / (sum(shape) - 2)
    energy = dctn(patches, axes=(1, 2), norm="ortho") ** 2
    high = energy[:, frequency > 0.6].mean(1)
    middle = energy[:, (frequency > 0.25) & (frequency <= 0.6)].mean(1)
    fewest = np.quantile(middle, min(1, max(0.02, 100 / len(middle))))
    variance = high.mean()
    for _ in range(10):
        variance = high[middle <= max((6 if along_rows else 1.5) * variance, fewest)].mean()
    return float(variance**0.5)


def _residual_noise(A: Operator, y: Tensor) -> float:
    """For any operator: the residual of the smooth fit that cross-validation prefers.

    Generalized cross-validation (Golub et al. 1979) needs the residual's degrees of freedom,
    which one random probe estimates.
    """
    probe = white_noise(y, seeded(0))
    both = torch.cat([y, A.weigh(probe) if isinstance(A, Weighted) else probe])
    count, x = measurements(A) * y.shape[1], None
    fits: list[tuple[float, float]] = []
    for weight in np.logspace(1, -6, 15):
        x = Variational(A, SquaredDifferences(), weight, iterations=30).solve(both, x).x
        residual = both - A.forward(x)
        misfit = float(dot(residual[:1], residual[:1]))
        freedom = count * float(dot(residual[1:], both[1:]) / dot(both[1:], both[1:]))
        if fits and freedom < 0.1 * count:
            break
        freedom = max(freedom, 1)
        fits.append((misfit / freedom**2, misfit / freedom))
    return math.sqrt(min(fits)[1] * (1 + A.complex_data))


def allows_nonnegative(A: Operator, y: Tensor, noise: float) -> bool:
    """Whether hardly any measurement, nor any average of 64, is negative beyond the noise."""
    if not A.keeps_sign:
        return False
    blocks = torch.nn.functional.avg_pool2d(y, [min(8, n) for n in y.shape[-2:]])
    rounding = 1e-6 * float(magnitude(y).max())
    spread = noise * math.sqrt(blocks.numel() / y.numel())
    # Sinograms get some room for flat-field drift and phase fringes.
    drift = 0.01 * float(y.max()) if isinstance(unweighted(A), Projection) else 0
    outliers = (y < -5 * noise - drift - rounding).sum() > 1e-4 * y.numel()
    return not (outliers or (blocks < -5 * spread - drift - rounding).any())
