"""Where the guide reads the noise as white, the data itself measures its variance more exactly."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wellposed.noise.colors import mixed
from wellposed.noise.fit import BLOCK, Blocks
from wellposed.noise.patches import band_energies, patch_noise
from wellposed.noise.picture import NoiseModel
from wellposed.noise.spectrum import total_power

FLAT_PRECISION = 25  # of the logarithm of a flat block's variance


def energies_of(picture: np.ndarray, colors: Tensor) -> list[Tensor]:
    """Of each plane's blocks, at middle and at high frequencies."""
    planes = mixed(colors, torch.from_numpy(picture)[None])[0]
    blocks = planes.unfold(1, BLOCK, BLOCK).unfold(2, BLOCK, BLOCK)
    energies = band_energies(blocks.reshape(-1, BLOCK, BLOCK).numpy())
    return [torch.from_numpy(each).view(len(planes), -1) for each in energies]


def checked(read: Blocks, bands: Tensor, counts: Tensor, middle: Tensor, high: Tensor) -> Blocks:
    """A block whose spectrum is flat gets its measured variance. In any other, that is a bound."""
    whiteness = bands[:, 4:, 4:].mean((1, 2)) / total_power(bands)
    trust = ((whiteness[:, None] - 0.55) / 0.25).clamp(0, 1)
    # The middle frequencies select, so the high ones measure without a bias.
    tilt = (middle / torch.minimum(read.variance, 2 * high).clamp_min(1e-30)).log()
    is_flat = (-(((tilt - 0.1).clamp_min(0) / 0.3) ** 2)).exp()
    measured = torch.minimum(high, 2.5 * read.variance)
    bounded = torch.minimum(read.variance, 1.3 * high)
    of_measure, of_guide = (
        FLAT_PRECISION * trust * is_flat * counts,
        (1 - 0.8 * trust) * read.precision,
    )
    precision = of_measure + of_guide
    variance = of_measure * measured + of_guide * read.variance.lerp(bounded, trust)
    return Blocks(read.signal, variance / precision.clamp_min(1e-30), precision)


def with_photons(blocks: Blocks, high: Tensor, black: Tensor) -> Blocks:
    """The guide can take the photon noise of bright structures for their texture.

    The surest blocks give the variance for each unit of light. If that foretells the finest detail
    of far brighter ones, that detail is noise. `black` is each plane's signal without light.
    """
    variance, precision = blocks.variance.clone(), blocks.precision.clone()
    for k, light in enumerate((blocks.signal - black[:, None]).clamp_min(1e-9)):
        usual = (precision[k] * light).sum() / precision[k].sum()
        foretold = light / usual * (precision[k] * variance[k]).sum() / precision[k].sum()
        bright = (light > 4 * usual) & (precision[k] > 0)
        if bright.sum() >= 10 and foretold.all():
            miss = float((high[k] / foretold)[bright].log().abs().median())
            trust = float(np.interp(miss, [0.35, 0.6], [1, 0])) * bright
            variance[k] = variance[k].lerp(torch.maximum(variance[k], foretold), trust)
            precision[k] += trust * FLAT_PRECISION / 5
    return Blocks(blocks.signal, variance, precision)


def trimmed(model: NoiseModel, picture: np.ndarray) -> NoiseModel:
    """The level of even, white noise shows best in the very quietest patches."""
    variances = model.variances.clone()
    for k, weights in enumerate(model.colors.numpy().astype(picture.dtype)):
        unevenness = float((variances[k].max() / variances[k].min()).log().nan_to_num(1, 1))
        plainness = 1 - 2 * (unevenness + float((model.bands[k] - 1).abs().max()))
        if plainness > 0 and (level := patch_noise(np.tensordot(weights, picture, 1)[None], 2)):
            variances[k] *= np.clip(level**2 / float(variances[k].mean()), 0.6, 1.6) ** plainness
    return replace(model, variances=variances)
