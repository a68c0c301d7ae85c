from dataclasses import dataclass, replace
from typing import ClassVar, cast

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor

from wellposed.choices.settings import Settings
from wellposed.instruments.generic import Generic
from wellposed.instruments.model import Model
from wellposed.instruments.sampling import typical_slice
from wellposed.instruments.scanner import sinograms
from wellposed.instruments.scanner.rings import find_stripes
from wellposed.layout import Axes, Layout
from wellposed.noise import Noise
from wellposed.noise.patches import measured_values, patch_noise
from wellposed.operators import Operator, Projection

DARKEST = 0.02  # the share of the open beam down to which rays are weighted by their counts


@dataclass(frozen=True)
class Scanner(Generic):
    """Its operator is a parallel or a fan beam. The slices of a volume share their settings."""

    priors: ClassVar[str] = "ct"
    drift: ClassVar[float] = 0.01  # from flat fields that drift, and from phase fringes
    masks_hide_pixels: ClassVar[bool] = False

    border: int = 0  # pixels all round the image that are solved for, and not returned
    axes: Axes = sinograms.BATCH
    rings: bool = False  # whether to look for stripes
    exposure: np.ndarray | None = None  # of raw counts: each slice's open beam, up to 1
    level: float | None = None  # of a volume's noise, if another part of it has shown that

    @property
    def beam(self) -> Projection:
        return cast(Projection, self.operator.unweighted)

    @property
    def center(self) -> float:
        return self.beam.center

    def layout(self, channel_axis: int | None) -> Layout:
        return sinograms.layout(self.axes, channel_axis)

    def find_noise(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings, index: int
    ) -> Noise:
        noise, sinogram = given, sinograms.filled(y[0].mean(0), given.measured(A))
        if self.rings:
            stripes = find_stripes(sinogram, self.beam.degrees, self.center)
            noise = noise if stripes is None else replace(noise, offsets=torch.from_numpy(stripes))
        if self.exposure is None or not settings.adapts or noise.level is not None:
            return noise
        # A line integral's variance is 1/counts. Its own noise would bias a ray's weight.
        counts = uniform_filter(self.exposure[index] * np.exp(-sinogram.clip(-1, 20)), (1, 5))
        shares = np.nan_to_num(counts).clip(DARKEST, 1)
        weights = torch.from_numpy(np.sqrt(shares)).float().to(y.device)
        return replace(noise.times(weights), spread=1 / weights)

    def _with_levels(self, model: Model, y: Tensor) -> Model:
        if self.axes != sinograms.VOLUME:
            return super()._with_levels(model, y)
        typical, level = typical_slice(y), self.level
        if level is None:
            level = self.with_level(model.operator, y[typical][None], model.noises[typical]).level
        noises = (n if n.level is not None else replace(n, level=level) for n in model.noises)
        return replace(model, noises=tuple(noises), typical=typical)

    def noise_level(self, A: Operator, y: Tensor) -> float:
        along_the_detector = patch_noise(measured_values(A, y), rank=1)
        return super().noise_level(A, y) if along_the_detector is None else along_the_detector

    def crop(self, x: Tensor) -> Tensor:
        inside = slice(self.border, -self.border or None)
        return x[..., inside, inside]
