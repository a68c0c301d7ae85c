"""Denoising and deblurring."""

import logging
import math
from dataclasses import dataclass, replace
from typing import ClassVar, Unpack

import numpy as np
import torch
from scipy.ndimage import minimum_filter
from torch import Tensor

from wellposed.arrays import Array, as_tensor
from wellposed.choices import camera
from wellposed.choices.noise import estimate_noise
from wellposed.choices.psf import prepared_psf
from wellposed.choices.psf_error import noise_with_psf_error
from wellposed.errors import InputError
from wellposed.methods.sensor import Sensor
from wellposed.operators import Blur, Identity, Weighted
from wellposed.operators.weighted import unweighted
from wellposed.tasks.choose import Options
from wellposed.tasks.reconstruct import Task, plane_shape
from wellposed.tasks.result import Result

log = logging.getLogger(__name__)


def denoise(image: Array, **options: Unpack[Options]) -> Result:
    """Remove noise from an image (..., rows, columns). See `Options`."""
    shape = plane_shape(as_tensor(image, finite=False), options.get("channel_axis"))
    return Photo(Identity(shape[-2:]), options, background=0, saturation=math.inf)(image)


def deblur(
    image: Array,
    psf: Array,
    *,
    boundary: str = "open",
    background: float | None = None,
    saturation: float | None = None,
    **options: Unpack[Options],
) -> Result:
    """Undo convolution with `psf`, which is scaled to sum to 1. See `Options`.

    With an open boundary, the larger scene is solved for and the image's frame returned. A
    constant `background` stays in the result, which is then kept above it instead of above zero.
    Pixels from `saturation` up count as unmeasured, as hot and dead ones do unless it is
    infinite. Both settings are found, unless they are given.
    """
    psf = prepared_psf(psf)
    shape = plane_shape(as_tensor(image, finite=False), options.get("channel_axis"))[-2:]
    if background is not None and not math.isfinite(background):
        raise InputError(f"the background must be a number, not {background}")
    if boundary == "open":
        shape = tuple(n + k - 1 for n, k in zip(shape, psf.shape, strict=True))
    A = Blur(psf, shape, boundary)
    return Photo(A, options, frame=True, background=background, saturation=saturation)(image)


@dataclass
class Photo(Task):
    # Where photon noise is stronger, so is the detail. Full weights would smooth that away.
    WEIGHTING: ClassVar[float] = 0.5

    background: float | None = None
    saturation: float | None = None

    def sense(self, index: int, y: Tensor, sensor: Sensor) -> Sensor:
        if not self.adapts:
            return replace(sensor, background=self.background or 0)
        values, B = y[0].cpu().numpy(), sensor.operator(self.A)
        if isinstance(B, Weighted):
            values = np.where(B.weights.cpu().numpy() > 0, values, np.nan)
        # Under weights, only a loose cap leaves the image alone. A tight one comes first.
        if self.options.get("max_gain") in (None, math.inf):
            if sensor.noise is None:
                sensor = self._with_noise(y, values, sensor)
            if sensor.noise or self.saturation is not None:
                sensor = self._without_faults(values, sensor)
        if sensor.noise is None:
            sensor = replace(sensor, noise=estimate_noise(B, sensor(y, self.A)))
        background = self.background
        if background is None and self.options.get("nonnegative") is not False:
            typical = 1 if sensor.spread is None else float(sensor.spread[::4, ::4].median())
            levels = [camera.sky_level(plane, (sensor.noise or 0) * typical) for plane in values]
            background = min(levels) if all(levels) else 0
        return replace(sensor, background=background or 0)

    def _with_noise(self, y: Tensor, values: np.ndarray, sensor: Sensor) -> Sensor:
        """Noise of one level, or weights where it grows with the signal."""
        size = float(np.nanmax(np.abs(values))) or 1
        brightness = camera.brightness(values) / size
        if line := camera.variance_line(brightness):
            blur, variance = unweighted(self.A), camera.variances(brightness, line)
            if isinstance(blur, Blur):
                white = math.sqrt(line[0] + line[1] * max(np.nanmean(brightness) - line[2], 0))
                harm = noise_with_psf_error(values, blur.psf.numpy(), size * white) / size
                variance += np.float32(max(harm**2 - white**2, 0))
            if variance.max() > camera.LEAST_RANGE * variance.min():
                deviations = size * torch.from_numpy(variance).to(y.device).sqrt()
                return sensor.with_noise(deviations, self.WEIGHTING)
        return replace(sensor, noise=estimate_noise(sensor.operator(self.A), sensor(y, self.A)))

    def _without_faults(self, values: np.ndarray, sensor: Sensor) -> Sensor:
        """Saturated and stuck pixels count as unmeasured."""
        blur = unweighted(self.A)
        if not isinstance(blur, Blur) or self.saturation == math.inf:
            return sensor
        if (faulty := camera.saturated(values, self.saturation)).any():
            # Deep inside a burnt-out area, white is a better guess than the prior would make.
            faulty &= ~minimum_filter(faulty, [n + 4 for n in blur.psf.shape])
        if sensor.noise:
            noise = sensor.noise * (1 if sensor.spread is None else float(sensor.spread.max()))
            for channel in values:
                faulty |= camera.stuck(channel, blur.psf.numpy(), noise)
        if not faulty.any():
            return sensor
        log.info("%d saturated or stuck pixels count as unmeasured", faulty.sum())
        weights = torch.from_numpy(~faulty).float()
        return sensor.times(
            weights if sensor.weights is None else weights.to(sensor.weights.device)
        )
