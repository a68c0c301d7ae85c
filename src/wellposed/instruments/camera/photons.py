"""Photon counts on a field that is exactly black, whose noise needs no guess.

The guide takes a blank area as a sign that there is no noise, and lone photons for faults.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from wellposed.noise.picture import NoiseModel
from wellposed.noise.robust import FINEST_DETAIL

DARK_COUNTS = 0.05  # for each pixel, at least
FAINT = 4  # photons: up to here, the finest detail is all noise
MOST_PIXELS = 2**19  # that are examined


class Photons(NamedTuple):
    black: float
    size: float  # what one of them adds to a value

    @classmethod
    def of(cls, values: np.ndarray) -> Photons | None:
        """Of (channels, rows, columns), if the variance of the finest detail is the mean count."""
        black = values.min()
        is_lit = values > black
        if not 0 < is_lit.mean() < 0.9:
            return None
        size = values[is_lit].min() - black
        rows, middle = MOST_PIXELS // values.shape[2] + 1, is_lit.sum((0, 2)).argmax()
        counts = (values[:, max(0, middle - rows) : middle + rows] - black).astype(float) / size
        brightest = ndimage.maximum_filter(ndimage.uniform_filter(counts, (1, 5, 5)), (1, 3, 3))
        finest = FINEST_DETAIL[None]
        variance = np.square(ndimage.correlate(counts, finest))[brightest < FAINT].sum()
        light = ndimage.correlate(counts, finest**2)[brightest < FAINT].sum()
        leeway = np.exp(0.25 + 7 / np.sqrt(light + 1))
        is_poisson = light > 12 and light / leeway < variance < light * leeway
        has_steps = np.isclose(counts, 2).any() and np.allclose(counts, counts.round(), atol=0.01)
        return cls(float(black), float(size)) if is_poisson and has_steps else None

    def with_strays(self, values: np.ndarray) -> np.ndarray:
        """For the guide: with stray photons where there are next to none."""
        nearby = ndimage.uniform_filter(values - self.black, (1, 9, 9)) / self.size
        strays = np.random.default_rng(0).poisson((DARK_COUNTS - nearby).clip(0))
        return values + self.size * strays.astype(values.dtype)

    def noise(self, like: NoiseModel) -> NoiseModel:
        """In the planes of another model."""
        counts = torch.linspace(DARK_COUNTS, 100, like.signals.shape[1]).double()
        counts = counts.expand_as(like.signals)
        signals, variances = self.black + self.size * counts, self.size**2 * counts
        return replace(
            like, signals=signals, variances=variances, bands=torch.ones_like(like.bands)
        )
