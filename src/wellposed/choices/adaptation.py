import math
from dataclasses import dataclass

import numpy as np

from wellposed.choices import rules
from wellposed.choices.conditions import Conditions
from wellposed.regularizers import Ridge

FEATURES = 11
GRAY_FEATURES = 6  # a prior may have only the first ones, which know white noise on gray pictures


@dataclass(frozen=True)
class Adaptation:
    """What an adaptive prior is told of a problem. Its weights are right only for these numbers,
    so its file holds them. The defaults are for new priors."""

    # Of the logarithms of noisiness, resolved, sampling, tilt, density and texture; of the noise's
    # coarse, middle and fine power and its evenness; and of e for a tint:
    centers: tuple[float, ...] = (-0.3, -1.5, -0.4, 1.5, -0.4, -0.2, 0, 0, 0, 0, 0)
    spreads: tuple[float, ...] = (1.2, 1, 0.8, 1.5, 0.3, 0.3, 1, 1, 2, 0.5, 1)
    floors: tuple[float, ...] = (0, 0, 0, 0, 0.1, 0.05, 0.03, 0.01, 0.003, 0.1, 0)  # before the log
    # The powers of the noisiness that the threshold and the scale follow:
    threshold_power: float = 0.4
    scale_power: float = -0.5

    def __post_init__(self) -> None:
        lists = (self.centers, self.spreads, self.floors)
        numbers = [
            *self.centers,
            *self.spreads,
            *self.floors,
            self.threshold_power,
            self.scale_power,
        ]
        counts = set(map(len, lists))
        if counts not in ({FEATURES}, {GRAY_FEATURES}) or not np.isfinite(numbers).all():
            raise ValueError(f"an adaptation has {FEATURES} centers, spreads and floors")
        if 0 in self.spreads:
            raise ValueError("an adaptation's spreads must not be zero")

    @classmethod
    def first(cls, count: int) -> Adaptation:
        """The defaults, for a new prior with so many features."""
        return cls(cls.centers[:count], cls.spreads[:count], cls.floors[:count])

    def features(self, c: Conditions) -> list[float]:
        """Numbers of order 1 that do not depend on the image's size."""
        measures = [c.noisiness, c.resolved, c.sampling, c.tilt, c.density, c.texture]
        bands = c.spectrum.numpy()
        ring = np.indices(bands.shape).max(0) // 2  # of coarse, middle or fine frequencies
        measures += [bands[ring == k].mean() for k in range(3)]
        measures += [c.evenness, math.exp(c.is_tint)]
        logs = np.log(np.maximum(measures[: len(self.floors)], self.floors))
        return ((logs - self.centers) / self.spreads).tolist()

    def adapted(self, ridge: Ridge, c: Conditions) -> tuple[Ridge, float, float]:
        """The prior, its weight and its scale."""
        ridge = ridge.at(self.features(c))
        if c.bands:
            ridge = ridge.for_spectrum(c.spectrum_in_image)
        return ridge, *self.weight_and_scale(c)

    def weight_and_scale(self, c: Conditions) -> tuple[float, float]:
        """Those from which the prior learns to depart."""
        scale = (
            rules.RIDGE_SCALE.baseline(c) * math.sqrt(c.sampling) * c.noisiness**self.scale_power
        )
        threshold = rules.RIDGE_THRESHOLD.baseline(c) * c.noisiness**self.threshold_power
        return threshold / scale, scale
