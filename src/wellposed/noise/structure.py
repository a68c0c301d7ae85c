"""Whether a residual holds more than noise and the ordinary errors of a model."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.fft import dctn
from torch import Tensor

from wellposed.noise.spectrum import power_at

# Ordinary errors, such as beam hardening or a PSF's flaws, leave this share of each octave.
ORDINARY = 0.25
FAINTEST = 0.004  # of the data's variation: a residual below this harms no image
FEWEST = 40  # values, in an octave that is judged
TOO_MUCH = 2


def excess(pairs: Sequence[tuple[Tensor, Tensor]], noise: float, bands: Tensor | None) -> float:
    """The residual over what may be expected of it, in the octave of frequency where that is most.

    `pairs` holds (residual, data) of one shape. The noise may have the spectrum `bands`.
    """
    residual, data = (
        np.stack([each.cpu().numpy() for each in part]) for part in zip(*pairs, strict=True)
    )
    shape = residual.shape[-2:] if residual.ndim > 4 else residual.shape[-1:]
    unit = float(np.abs(data).max()) or 1
    frequencies = [np.arange(n) / (2 * n) for n in shape]
    radius = np.sqrt(
        sum(np.square(f) for f in np.meshgrid(*frequencies, indexing="ij", sparse=True))
    )
    octaves = np.log2(0.5 / radius.clip(1e-6, 0.49)).astype(int).ravel()
    counts = np.bincount(octaves)

    def mean(power: np.ndarray) -> np.ndarray:
        return np.bincount(octaves, power.reshape(-1, len(octaves)).mean(0)) / counts.clip(1)

    axes = tuple(range(-len(shape), 0))
    left, seen = (
        mean(np.abs(dctn(v / unit, axes=axes, norm="ortho")) ** 2) for v in (residual, data)
    )
    spectrum = (
        1 if bands is None else mean(power_at(bands, *map(torch.from_numpy, frequencies)).numpy())
    )
    least = FAINTEST * np.std(data / unit)
    expected = (noise / unit) ** 2 * spectrum + ORDINARY**2 * seen + least**2 + 1e-12
    return float(np.sqrt(left / expected)[counts >= FEWEST].max(initial=0))
