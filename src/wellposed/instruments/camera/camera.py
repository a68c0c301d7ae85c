import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.ndimage import minimum_filter
from torch import Tensor

from wellposed.arrays import Array, Shape
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.camera import detector
from wellposed.instruments.camera.psf import prepared_psf
from wellposed.instruments.camera.psf_error import noise_with_psf_error
from wellposed.instruments.generic import Generic
from wellposed.noise import Noise
from wellposed.noise.patches import brightness, measured_values, patch_noise
from wellposed.operators import Blur, Identity, Operator
from wellposed.operators.blur import scene_shape

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Camera(Generic):
    """Its operator is the identity or a blur."""

    # Where photon noise is stronger, so is the detail. Full weights would smooth that away.
    weighting: ClassVar[float] = 0.5

    corrects: bool = False  # whether to look for photon noise, a background and faulty pixels
    background: float | None = None
    saturation: float | None = None

    @classmethod
    def for_denoising(
        cls, shape: Shape, spacing: Sequence[float] | None = None, complex: bool = False
    ) -> "Camera":
        A = Identity(shape, spacing=spacing, complex=complex)
        return cls(A, corrects=A.image_space.is_real_plane, background=0, saturation=math.inf)

    @classmethod
    def for_deblurring(
        cls,
        shape: Shape,
        psf: Array,
        boundary: str,
        background: float | None,
        saturation: float | None,
    ) -> "Camera":
        psf = prepared_psf(psf)
        if background is not None and not math.isfinite(background):
            raise InputError(f"the background must be a number, not {background}")
        A = Blur(psf, scene_shape(shape, psf.shape) if boundary == "open" else shape, boundary)
        return cls(A, frame=True, corrects=True, background=background, saturation=saturation)

    @property
    def psf(self) -> np.ndarray | None:
        blur = self.operator.unweighted
        return blur.psf.numpy() if isinstance(blur, Blur) else None

    def noise_level(self, A: Operator, y: Tensor) -> float:
        values = measured_values(A, y)
        white = patch_noise(values, min(A.image_space.rank, 2))
        if white is None:
            return super().noise_level(A, y)
        if self.psf is None or self.psf.ndim != 2:
            return white
        return noise_with_psf_error(values, self.psf, white)

    def find_noise(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings, index: int
    ) -> Noise:
        if not settings.adapts:
            return given.above(self.background or 0)
        values = measured_values(given.weighted(A), y)
        # A level that dwarfs all detail would drown it in rounding, so it is set aside first.
        pedestal = detector.pedestal(values) if A.keeps_sign else 0
        transmission = 1 if self.psf is None else float(self.psf.sum())
        noise = given.above(pedestal / transmission, transmission) if pedestal else given
        if not self.corrects:
            return noise
        values = values - pedestal if pedestal else values
        # Under weights, only a loose cap leaves the image alone. A tight one comes first.
        if settings.max_gain in (None, math.inf):
            if noise.level is None:
                noise = self.with_level(A, y, self._with_photon_noise(values, noise, y.device))
            if noise.level or self.saturation is not None:
                noise = self._without_faults(values, noise)
        noise = self.with_level(A, y, noise)
        if self.background is None and settings.nonnegative is not False:
            return noise.above(pedestal + _sky_level(values, noise))
        return noise.above(self.background or pedestal)

    def _with_photon_noise(self, values: np.ndarray, noise: Noise, device: torch.device) -> Noise:
        """With weights, if the noise clearly grows with the signal."""
        size = float(np.nanmax(np.abs(values))) or 1
        light = brightness(values) / size
        if (line := detector.variance_line(light)) is None:
            return noise
        variance = detector.variances(light, line)
        if self.psf is not None:
            floor, slope, low = line
            white = math.sqrt(floor + slope * max(np.nanmean(light) - low, 0))
            harm = noise_with_psf_error(values, self.psf, size * white) / size
            variance += np.float32(max(harm**2 - white**2, 0))
        if variance.max() <= detector.LEAST_RANGE * variance.min():
            return noise
        deviations = size * torch.from_numpy(variance).to(device).sqrt()
        return noise.with_deviations(deviations, self.weighting)

    def _without_faults(self, values: np.ndarray, noise: Noise) -> Noise:
        """Saturated and stuck pixels count as unmeasured."""
        if self.psf is None or self.saturation == math.inf:
            return noise
        ceiling = None if self.saturation is None else self.saturation - noise.background
        if (faulty := detector.saturated(values, ceiling)).any():
            # Deep inside a burnt-out area, white is a better guess than the prior would make.
            faulty &= ~minimum_filter(faulty, [n + 4 for n in self.psf.shape])
        if noise.level:
            largest = noise.level * (1 if noise.spread is None else float(noise.spread.max()))
            for channel in values:
                faulty |= detector.stuck(channel, self.psf, largest)
        if not faulty.any():
            return noise
        log.info("%d saturated or stuck pixels count as unmeasured", faulty.sum())
        return noise.times(torch.from_numpy(~faulty).float())


def _sky_level(values: np.ndarray, noise: Noise) -> float:
    """The lowest of the channels' backgrounds, if they all have one."""
    typical = 1 if noise.spread is None else float(noise.spread[::4, ::4].median())
    levels = [detector.sky_level(plane, (noise.level or 0) * typical) for plane in values]
    return min(levels) if all(levels) else 0
