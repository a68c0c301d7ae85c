import math
from dataclasses import dataclass

import numpy as np

from wellposed.choices import rules
from wellposed.choices.conditions import Conditions

FEATURES = 6


@dataclass(frozen=True)
class Adaptation:
    """What an adaptive prior is told of a problem. Its weights are right only for these numbers,
    so its file holds them. The defaults are for new priors."""

    # Of the logarithms of noisiness, resolved, sampling, tilt, density and texture:
    centers: tuple[float, ...] = (-0.3, -1.5, -0.4, 1.5, -0.4, -0.2)
    spreads: tuple[float, ...] = (1.2, 1, 0.8, 1.5, 0.3, 0.3)
    floors: tuple[float, ...] = (0, 0, 0, 0, 0.1, 0.05)  # of the six themselves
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
        if (
            set(map(len, lists)) != {FEATURES}
            or not np.isfinite(numbers).all()
            or 0 in self.spreads
        ):
            raise ValueError(f"an adaptation has {FEATURES} centers, spreads and floors")

    def features(self, c: Conditions) -> list[float]:
        """Numbers of order 1 that do not depend on the image's size."""
        measures = [c.noisiness, c.resolved, c.sampling, c.tilt, c.density, c.texture]
        return ((np.log(np.maximum(measures, self.floors)) - self.centers) / self.spreads).tolist()

    def weight_and_scale(self, c: Conditions) -> tuple[float, float]:
        """Those from which the prior learns to depart."""
        scale = (
            rules.RIDGE_SCALE.baseline(c) * math.sqrt(c.sampling) * c.noisiness**self.scale_power
        )
        threshold = rules.RIDGE_THRESHOLD.baseline(c) * c.noisiness**self.threshold_power
        return threshold / scale, scale
