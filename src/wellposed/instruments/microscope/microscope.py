import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Shape
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.camera import Camera, faults, sky
from wellposed.instruments.camera.camera import repair_note
from wellposed.instruments.camera.filling import Filling
from wellposed.instruments.camera.psf import Prepared
from wellposed.instruments.camera.survey import SMALLEST_SIDE
from wellposed.instruments.microscope import survey
from wellposed.instruments.microscope.background import background_of
from wellposed.layout import Axes, Layout
from wellposed.noise import Noise
from wellposed.noise.gaps import LayerFillings
from wellposed.noise.patches import measured_values
from wellposed.operators import Blur, Identity, Operator, Weighted
from wellposed.operators.blur import scene_shape

MARGIN = (8, 16, 16)  # voxels beyond each face. They also stand in for all that lies further out.


@dataclass(frozen=True)
class Microscope(Camera):
    """A camera that takes real volumes. Under a PSF, each channel is an item of its own."""

    priors = "volume"

    of_channels: tuple[Blur, ...] = ()  # if their PSFs differ. Channels are the batch's last axis.

    @classmethod
    def for_volumes(
        cls, shape: Shape, spacing: Sequence[float] | None, repairs: bool
    ) -> Microscope:
        return cls(Identity(shape, spacing=spacing), corrects=True, repairs=repairs, background=0)

    @classmethod
    def for_stacks(
        cls,
        shape: Shape,
        psfs: Sequence[Prepared],
        spacing: Sequence[float] | None,
        boundary: str,
        background: float | None,
        saturation: float | None,
        repairs: bool = True,
    ) -> Microscope:
        """There is one PSF, or one of the same shape for each channel."""
        if background is not None and not math.isfinite(background):
            raise InputError(f"the background must be a number, not {background}")
        margin = MARGIN if boundary == "open" else None
        scene = scene_shape(shape, psfs[0].psf.shape, margin) if margin else shape
        blurs = [Blur(each.psf, scene, boundary, spacing=spacing, margin=margin) for each in psfs]
        return cls(
            blurs[0],
            frame=True,
            corrects=True,
            repairs=repairs and saturation != math.inf,
            background=background,
            saturation=saturation,
            notes=tuple(dict.fromkeys(note for each in psfs for note in each.notes)),
            of_channels=tuple(blurs) if len(blurs) > 1 else (),
        )

    @property
    def weighting(self) -> float:  # type: ignore[override]
        return 0

    @property
    def drift(self) -> float:  # type: ignore[override]
        """A background that was read off the darkest block may lie above a few voxels."""
        return 0.1 if self.corrects and self.operator.psf_width else 0

    @property
    def likely_cause(self) -> str:
        if self.psf is None:
            return super().likely_cause
        return "the PSF may not be this stack's, so check the voxel size, the optics or --psf"

    def layout(self, channel_axis: int | None) -> Layout:
        if not (self.corrects and self.operator.psf_width):
            return super().layout(channel_axis)
        axes = Axes(Axes.last(3).with_channels(channel_axis).item)
        return Layout(axes, axes)

    def operator_of(self, A: Operator, index: int) -> Operator:
        if not self.of_channels:
            return A
        own = self.of_channels[index % len(self.of_channels)]
        return own if A.measured_mask is None else Weighted.keeping_norm(own, A.measured_mask)

    def noise_for_errors(self, A: Operator, y: Tensor, noise: Noise) -> Noise:
        if noise.model is None and not noise.is_given and _is_surveyed(y):
            values = measured_values(noise.weighted(A), y)[0]
            noise = _with_model(noise, values, y.device)
        return super().noise_for_errors(A, y, noise)

    def with_surroundings(self, A: Operator, y: Tensor, x: Tensor) -> tuple[Operator, Tensor]:
        """A solver's margins only stand in for the planes beyond them, whose light a mean feels."""
        blur = A.unweighted
        if not (self.corrects and isinstance(blur, Blur) and blur.margin_limit):
            return super().with_surroundings(A, y, x)
        margin = (max(len(blur.psf) // 2, MARGIN[0]), *MARGIN[1:])
        scene = scene_shape(blur.data_shape, blur.psf.shape, margin)
        deep: Operator = Blur(blur.psf, scene, "open", spacing=A.image_space.spacing, margin=margin)
        if A.measured_mask is not None:
            deep = Weighted.keeping_norm(deep, A.weigh(y.new_ones(A.data_shape)))
        return deep, deep.scene(A.frame(x))

    def find_noise(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings, index: int
    ) -> Noise:
        if not (self.corrects and settings.adapts):
            return super().find_noise(A, y, given, settings, index)
        values = measured_values(given.weighted(A), y)
        noise = given
        if _is_surveyed(y) and np.isfinite(values).any():
            if A.psf_width and self.repairs:
                noise = self._without_blanks(A, noise, values[0])
                values = measured_values(noise.weighted(A), y)
            if not given.is_given or given.model is not None:
                noise = _with_model(noise, values[0], y.device)
            if self.repairs:
                noise = self._repaired(A, y, noise, values[0])
        if not A.psf_width:
            noise = survey.shaded(self.with_level(A, y, noise), values, A.image_space.closeness)
            return noise.above(sky.pedestal(values))
        return self._above_background(A, y, noise, settings)

    def _without_blanks(self, A: Operator, noise: Noise, values: np.ndarray) -> Noise:
        """Without dropped planes, saturated voxels, and the padding that deskewing leaves."""
        rows = values.reshape(1, -1, values.shape[-1])
        padding = np.array([faults.padding(plane[None]) for plane in values])
        burnt = faults.saturated(rows, self.saturation).reshape(values.shape) & ~padding
        dropped = survey.dropped_planes(values, cast(Blur, A.unweighted).psf.numpy())
        dropped &= ~(padding | np.isnan(values)).all((1, 2))
        if (blank := burnt | padding | dropped[:, None, None]).all() or not blank.any():
            return noise
        if dropped.any():
            noise = noise.noting(f"Planes without light count as unmeasured: {dropped.sum()}.")
        if burnt.any():
            noise = noise.noting(f"{burnt.sum()} saturated voxels count as unmeasured.")
        if padding.any():
            noise = replace(noise, padding=torch.from_numpy(padding))
            noise = noise.noting(f"{padding.sum()} voxels of padding keep their value.")
        return noise.times(torch.from_numpy(~blank).float())

    def _repaired(self, A: Operator, y: Tensor, noise: Noise, values: np.ndarray) -> Noise:
        noise = self.with_level(A, y, noise)
        flaws = survey.faulty(values, noise, _psf_of(A))
        if not (count := sum(int(each.sum()) for each in flaws.values())):
            return noise
        fillings = {k: Filling.of(each | np.isnan(values[k])) for k, each in flaws.items()}
        noise = replace(noise, fill=LayerFillings(fillings, axis=-3), repaired=count)
        return noise.noting(repair_note(count))

    def _above_background(self, A: Operator, y: Tensor, noise: Noise, settings: Settings) -> Noise:
        if self.background is not None:
            return noise.above(self.background)
        if settings.nonnegative is False or not A.keeps_sign:
            return noise.above(sky.pedestal(measured_values(noise.weighted(A), y)))
        stack = noise.weighted(A).fill_unmeasured(noise.whiten(A, y), math.nan)[0].mean(0)
        return noise.above(background_of(stack, cast(Blur, A.unweighted)))


def _is_surveyed(y: Tensor) -> bool:
    return y.shape[1] == 1 and min(y.shape[-2:]) >= SMALLEST_SIDE


def _psf_of(A: Operator) -> np.ndarray | None:
    return A.unweighted.psf.numpy() if isinstance(A.unweighted, Blur) else None


def _with_model(noise: Noise, values: np.ndarray, device: torch.device) -> Noise:
    model = noise.model or survey.noise_model(values)
    if model is None or not model.level:
        return noise
    return survey.following(noise, model, torch.from_numpy(values).to(device))
