"""From the noise of each block of a picture to one model of it.

Every departure from even, white noise is shrunk toward none by its own uncertainty, so that a small
change of the data makes a small change of the model.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor
from torch.nn.functional import avg_pool2d

from wellposed.noise.colors import mixed
from wellposed.noise.picture import NoiseModel, signal_of_planes
from wellposed.noise.robust import significant_share
from wellposed.noise.spectrum import band_powers, total_power

BLOCK = 8  # pixels along a side
# The variance is pooled at these shares of the blocks, and of the range of the signal.
QUANTILES, STEPS = (0.01, 0.15, 0.4, 0.65, 0.85), (0.06, 0.2, 0.5, 1)
MOST_BLOCKS = 30_000  # that are fitted
LEAST_GROWTH = 0.3  # in the logarithm: noise whose variance changes by less counts as even
MOST_BEND = 0.7  # in the logarithm: how far the variance may rise above its line
CORRELATED_BLOCKS = 4  # so many neighbors share one error
# In the logarithm of a power: what is left of its error after pooling any number of blocks.
LEVEL_ERROR, BAND_ERROR = 0.07, 0.12


class Blocks(NamedTuple):
    """Each is (planes, blocks)."""

    signal: Tensor
    variance: Tensor
    precision: Tensor  # one over the variance of log(`variance`); 0 for a block that does not count


def fitted(colors: Tensor, blocks: Blocks, bands: Tensor, excess: float) -> NoiseModel:
    """`bands` are the planes' spectra, up to a factor. A block's variance counts for no more than
    `excess` times the pooled one."""
    planes = zip(*(each.double().numpy() for each in blocks), strict=True)
    signals, variances = torch.from_numpy(
        np.stack([_curve(*plane, excess=excess) for plane in planes], 1)
    )
    return NoiseModel(colors, signals, variances, torch.stack(list(map(_spectrum, bands.double()))))


def of_sample(
    colors: Tensor, clean: Tensor, noise: Tensor, counts: Tensor | None = None
) -> NoiseModel:
    """From pure noise and the picture under it, (channels, rows, columns), where it `counts`."""
    counts = torch.ones_like(noise[:1]) if counts is None else counts[None].to(noise)
    noise = mixed(colors, noise[None])[0] * counts
    share = avg_pool2d(counts, BLOCK)
    variance = avg_pool2d(noise.square(), BLOCK) / share.clamp_min(1e-9)
    signal = avg_pool2d(signal_of_planes(colors, clean[None])[0], BLOCK)
    precision = (share * BLOCK**2 / 2).expand_as(variance)
    blocks = Blocks(signal.flatten(1), variance.flatten(1), precision.flatten(1))
    # The brightest places must not have the only say in the spectrum.
    nearby = avg_pool2d(noise.square(), 15, 1, 7) + 0.1 * variance.mean((1, 2), keepdim=True)
    return fitted(colors, blocks, band_powers(noise * (nearby + 1e-30).rsqrt()), excess=10)


def _curve(
    signal: np.ndarray, variance: np.ndarray, precision: np.ndarray, *, excess: float
) -> np.ndarray:
    """Points of (signal, variance): a line, as photons give, and the bends that the blocks ask."""
    chosen = np.flatnonzero(precision > 0)
    chosen = chosen[np.argsort(signal[chosen])[:: -(1 + len(chosen) // MOST_BLOCKS)]]
    signal, variance, precision = signal[chosen], variance[chosen], precision[chosen]
    low, high = np.quantile(signal, [QUANTILES[0], 1])
    knots = np.sort([*np.quantile(signal, QUANTILES), *(low + (high - low) * np.array(STEPS))])
    unit = np.average(variance, weights=precision)
    if not (unit > 0 and high > low):
        return np.stack([knots, np.full_like(knots, unit)])
    place = np.interp(signal, knots, np.arange(len(knots)))
    weights = (1 - np.abs(place - np.arange(len(knots))[:, None])).clip(0) * precision + 1e-12
    total = weights.sum(1)
    x = (weights @ signal.clip(low) / total - low) / (high - low)
    means = weights @ variance / total
    for _ in range(12):
        means = (weights * np.minimum(variance, excess * means[:, None])).sum(1) / total
    pooled = np.log(means / unit + 1e-5)
    error = np.sqrt(CORRELATED_BLOCKS / total + LEVEL_ERROR**2)

    def line(logs: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.log(np.exp(logs[0]) + np.exp(logs[1]) * x)

    start = np.array([pooled[0] - 0.1, pooled.max() - 1]).clip(-19, 19)
    best = least_squares(
        lambda p: (line(p, x) - pooled) / error, start, bounds=(-20, 20), loss="cauchy"
    )
    misfit = pooled - line(best.x, x)
    bends = (misfit * significant_share(misfit, 1.5 * error)).clip(max=MOST_BEND)
    curve = line(best.x, (knots - low) / (high - low)) + bends
    flat = np.log(np.average(np.exp(pooled), weights=total))
    evidence = np.linalg.norm((line(best.x, x) + bends - flat) / error)
    growth = significant_share(evidence, 5) * (curve - flat)
    growth *= significant_share(np.ptp(growth), LEAST_GROWTH)
    return np.stack([knots, unit * np.exp(flat + growth)])


def _spectrum(bands: Tensor) -> Tensor:
    white = torch.ones_like(bands)
    if not total_power(bands) > 0:
        return white
    logs = (bands / total_power(bands)).clamp_min(1e-3).log()
    share = significant_share(float(total_power(logs.square()).sqrt()), BAND_ERROR)
    bands = (share * logs).exp()
    return bands / total_power(bands) if share else white
