import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.ndimage import minimum_filter, uniform_filter
from torch import Tensor

from wellposed.arrays import Map, Shape
from wellposed.choices.build import build_item
from wellposed.choices.choose import choose_item
from wellposed.choices.settings import Settings
from wellposed.choices.sign import allows_nonnegative
from wellposed.choices.trials import excerpts
from wellposed.errors import InputError
from wellposed.instruments.camera import sky
from wellposed.instruments.camera.filling import is_thin
from wellposed.instruments.camera.halos import with_halos
from wellposed.instruments.camera.psf import Prepared
from wellposed.instruments.camera.psf_error import blind_level, refitted
from wellposed.instruments.camera.survey import SMALLEST_SIDE, Survey, noise_in_detail, survey
from wellposed.instruments.generic import Generic
from wellposed.instruments.model import Model
from wellposed.methods.base import Reconstructor
from wellposed.noise import Noise
from wellposed.noise.colors import mixed
from wellposed.noise.grain import NOTED_WIDENING, possible_grain
from wellposed.noise.model import Guess
from wellposed.noise.patches import measured_values, patch_noise
from wellposed.operators import Blur, Identity, Operator
from wellposed.operators.blur import scene_shape

EDGE = 0.7  # the slope at which an edge begins, in the noise's standard deviations for each pixel
STEEPEST = 0.02  # the least flatness
TOO_HIGH = (
    "Parts of the data are darker than the given background, so it is too high. Leave it out, and "
    "it is found from the data."
)


@dataclass(frozen=True)
class Camera(Generic):
    """Its operator is the identity or a blur."""

    corrects: bool = False  # whether to look for the noise's model, the sky and faults
    repairs: bool = True  # whether those faults are then left out
    background: float | None = None
    saturation: float | None = None
    psf_is_cut_out: bool = False

    @classmethod
    def for_denoising(
        cls,
        shape: Shape,
        spacing: Sequence[float] | None = None,
        complex: bool = False,
        repairs: bool = True,
    ) -> Camera:
        A = Identity(shape, spacing=spacing, complex=complex)
        return cls(A, corrects=A.image_space.is_real_plane, repairs=repairs, background=0)

    @classmethod
    def for_deblurring(
        cls,
        shape: Shape,
        prepared: Prepared,
        boundary: str,
        background: float | None,
        saturation: float | None,
        repairs: bool = True,
    ) -> Camera:
        psf, notes, is_cut_out = prepared
        if background is not None and not math.isfinite(background):
            raise InputError(f"the background must be a number, not {background}")
        A = Blur(psf, scene_shape(shape, psf.shape) if boundary == "open" else shape, boundary)
        return cls(
            A,
            frame=True,
            corrects=True,
            repairs=repairs and saturation != math.inf,
            background=background,
            saturation=saturation,
            notes=notes,
            psf_is_cut_out=is_cut_out,
        )

    @property
    def weighting(self) -> float:  # type: ignore[override]
        """The prior of a real plane follows the noise itself. Full weights would smooth away the
        detail, which is stronger where photon noise is."""
        return 0 if self.operator.image_space.is_real_plane else 0.5

    @property
    def likely_cause(self) -> str:
        if self.psf is None:
            return super().likely_cause
        return "the PSF may be too wide, turned, or from another picture, so check --psf"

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
        return blind_level(values, self.psf, white)

    def find_noise(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings, index: int
    ) -> Noise:
        noise = given
        if not settings.adapts:
            return noise.above(self.background or 0)
        if noise.spread is not None and not self.weighting:
            noise = noise.shaded()
        values = measured_values(noise.weighted(A), y)
        # A level that dwarfs all detail would drown it in rounding, so it is set aside first.
        pedestal = sky.pedestal(values) if A.keeps_sign else 0
        transmission = 1 if self.psf is None else float(self.psf.sum())
        if not self.corrects:
            return noise.above(pedestal / transmission, transmission) if pedestal else noise
        noise = noise.above(self.background or pedestal)
        if min(A.data_shape) < SMALLEST_SIDE or np.isnan(values).any(0).all():
            return noise

        found = survey(values, noise, self.psf, self.saturation, self.repairs)
        noise = _noted(found)
        if found.padding.any():
            noise = replace(noise, padding=torch.from_numpy(found.padding))
        if self.psf is None:
            return self._for_denoising(A, y, found, _guessed(found, noise, given), settings)
        return self._for_deblurring(A, y, found, noise, settings, is_found=given.level is None)

    def with_level(self, A: Operator, y: Tensor, noise: Noise) -> Noise:
        """The level shows whether the data bears out a background that the user gave."""
        noise = super().with_level(A, y, noise)
        if not (self.background and noise.background and A.keeps_sign) or TOO_HIGH in noise.notes:
            return noise
        lit = allows_nonnegative(noise.weighted(A), noise.whiten(A, y), noise.level or 0, 0)
        return noise if lit else noise.noting(TOO_HIGH)

    def noise_for_errors(self, A: Operator, y: Tensor, noise: Noise) -> Noise:
        """One frame cannot tell the coarsest noise from the scene, and a mean feels it the most.
        So it counts as no fainter than that at a period of eight pixels. Without a PSF, nor
        can it always tell grain from texture, so what may be grain counts too."""
        noise = noise_in_detail(A, y, noise)
        if noise.model is None or noise.is_given:
            return noise
        model, bands = noise.model, noise.model.bands.clone()
        if not A.psf_width:
            planes = mixed(model.colors, y.where(noise.as_measured(A, y), math.nan))[0]
            for own, plane, level in zip(bands, planes.cpu(), noise.plane_levels, strict=True):
                own.clamp_(min=possible_grain(plane.numpy()) / (level**2 or math.inf))
        surely, possibly = (each[:, :3, :3].amax((1, 2)) for each in (model.bands, bands))
        bands[:, :2, :2] = possibly[:, None, None]
        if (widening := float(possibly[0] / surely[0]) ** 0.5) > NOTED_WIDENING:
            noise = noise.noting(grain_note(widening))
        return replace(noise, model=replace(model, bands=bands))

    def _for_denoising(
        self, A: Operator, y: Tensor, found: Survey, noise: Noise, settings: Settings
    ) -> Noise:
        """All that is missing or unexplained is filled in, so that the map keeps a gain of 1.

        A user's cap is to hold in the plain norm, so under one, what is missing stays unmeasured.
        """
        if noise.weights is None or settings.is_capped:
            return replace(noise, fill=found.filling_of_faults())
        noise = self.with_level(A, y, replace(noise, fill=found.filling_of_faults()))
        if is_thin(found.missing):
            fill = found.filling()
        else:
            fill = self._inpainting(A, y, replace(noise, guess=None))
        known = ~found.missing
        share = float(uniform_filter(1.0 * known, 3)[known].mean())
        return replace(noise, weights=None, fill=fill, measured_share=share)

    def _inpainting(self, A: Operator, y: Tensor, noise: Noise) -> Map:
        """The prior fills wide holes better than their neighbors do."""
        model = Model(self, A, (noise,))
        plan = replace(choose_item(model, y, Settings()), floor=math.inf)  # nothing is proved of it
        method = build_item(model, plan)
        return partial(_inpainted, A, noise, method)

    def _for_deblurring(
        self,
        A: Operator,
        y: Tensor,
        found: Survey,
        noise: Noise,
        settings: Settings,
        is_found: bool,
    ) -> Noise:
        assert self.psf is not None
        unmeasured = found.unexplained.any(0) | found.padding
        if settings.is_capped:
            # Under weights, only a loose cap leaves the image alone.
            noise = replace(noise, fill=found.filling_of_faults())
        elif self.repairs:
            # Deep inside a burnt-out area, white is a better guess than the prior would make.
            burnt = found.saturated
            if burnt.any():
                burnt = burnt & ~minimum_filter(burnt, [n + 4 for n in self.psf.shape])
                noise = noise.noting(f"{burnt.sum()} saturated pixels count as unmeasured.")
            if (unmeasured := unmeasured | burnt).any():
                noise = noise.times(torch.from_numpy(~unmeasured).float())

        values = np.where(unmeasured, np.nan, measured_values(noise.weighted(A), y))
        noise = self.with_level(A, y, noise)
        if is_found and noise.model is not None:
            noise = replace(refitted(values, self.psf, noise), unfitted=noise)
        if self.background is None and settings.nonnegative is not False:
            noise = replace(noise, sky=sky.sky_of(values - noise.background, noise, self.psf))
        if self.psf_is_cut_out and is_found:
            noise = with_halos(noise, found.clean - noise.background, self.psf)
        return noise


def _inpainted(A: Operator, noise: Noise, method: Reconstructor, y: Tensor) -> Tensor:
    assert noise.weights is not None
    known, data = noise.weights.to(y.device) > 0, noise.whiten(A, y)
    return torch.where(known, data, method.solve(data).x) + noise.background


def _guessed(found: Survey, noise: Noise, given: Noise) -> Noise:
    """Under white, even noise or a given level, the method stays free of the picture's edges."""
    scene, model, flatness = torch.from_numpy(found.clean)[None], noise.model, None
    is_one_number = given.level is not None and given.model is None and given.spread is None
    if model is not None and not is_one_number and not (model.is_white and noise.shading is None):
        brightness = mixed(model.colors[:1], scene)[0, 0]
        deviation = noise.plane_levels[0] * (1 if noise.shading is None else noise.shading[0, 0])
        slope = torch.hypot(*torch.gradient(brightness)) / (EDGE * deviation)
        flatness = (1 + slope**2).rsqrt().nan_to_num(1).clamp_min(STEEPEST).float()[None, None]
        flatness /= flatness.log().mean().exp()  # so that the prior is as strong on average
    return replace(noise, guess=Guess(excerpts(scene) - noise.background, found.trust, flatness))


def grain_note(widening: float) -> str:
    return (
        "This picture is grainy everywhere, and one frame cannot show whether that is noise or "
        f"the scene's texture. The error bars count it as noise, which makes them up to "
        f"{widening:.1f} times as wide. A second frame (--noise-from, or wp.find_noise) settles it."
    )


def repair_note(count: int) -> str:
    pixels = "1 pixel was" if count == 1 else f"{count} pixels were"
    return (
        f"{pixels} left out as hot, dead or hit by cosmic rays: neither the scene nor its noise "
        "explains such values. Turn repair off if they are real."
    )


def _noted(found: Survey) -> Noise:
    noise = found.noise
    if count := int(found.unexplained.any(0).sum()):
        noise = replace(noise, repaired=count).noting(repair_note(count))
    if count := int(found.padding.sum()):
        noise = noise.noting(f"{count} pixels of padding were left out, and keep their value.")
    return noise
