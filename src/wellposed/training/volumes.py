"""The streams of problems from which the priors for volumes learn."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, interpolate

from wellposed.arrays import Shape, seeded
from wellposed.errors import InputError
from wellposed.noise.model import FAINTEST_SHADING
from wellposed.operators import Blur, Identity, ParallelBeam, VolumeBeam
from wellposed.operators.blur import scene_shape
from wellposed.operators.optics import microscope_psf
from wellposed.training.patches import fingerprint
from wellposed.training.specimens import Steps, specimen, workpiece
from wellposed.training.streams import Dice, Problem, Stream

HELD_OUT = 0.4  # the last share of each volume's rows
SMALLEST = (32, 96, 48)  # of a volume
FRAME, MARGIN = (20, 36, 36), (4, 5, 5)  # of a blurred one


class Volumes(Stream):
    """Denoising, and deblurring under wide-field and confocal PSFs, at any step along z."""

    shape = (28, 32, 32)

    def __init__(self, images: Sequence[Tensor], extra: Sequence[Tensor]) -> None:
        volumes = [x.cpu() for x in (*images, *extra)]
        if any(x.ndim != 3 or np.less(x.shape, SMALLEST).any() for x in volumes):
            raise InputError(f"a training volume has the shape {SMALLEST} or a larger one")
        self.fingerprint = fingerprint(volumes)
        volumes = [x / (float(x.abs().max()) or 1) for x in volumes]
        self.parts = [x.tensor_split([round((1 - HELD_OUT) * x.shape[1])], 1) for x in volumes]

    def draw(self, dice: Dice) -> Problem:
        return self._noisy(dice) if dice.rng.random() < 0.45 else self._blurred(dice)

    def typical(self) -> Problem:
        dice = Dice(np.random.default_rng(0), seeded(0), 4, held_out=True)
        return Problem(Identity(self.shape), self._scenes(dice, self.shape, (1, 1, 1), 1), 0.1)

    def start(self) -> None:
        return None

    def _noisy(self, dice: Dice) -> Problem:
        steps = (1 if dice.rng.random() < 0.65 else dice.between(1, 4), 1, 1)
        A, clean = Identity(self.shape, spacing=steps), self._scenes(dice, self.shape, steps, 0.75)
        if dice.rng.random() < 0.8:
            return Problem(A, clean, dice.between(0.02, 0.3))
        photons = dice.between(3, 300)
        clean = clean.clamp_min(0) + dice.between(0.01, 0.2)
        data = torch.poisson(photons * clean, dice.generator) / photons
        shading = (clean / clean.mean()).sqrt().clamp_min(FAINTEST_SHADING)
        shading = avg_pool3d(shading, 3, 1, 1, count_include_pad=False)  # it is never known sharply
        noise = math.sqrt(clean.mean() / photons)
        return Problem(A, clean, noise, True, data=data, shading=shading)

    def _blurred(self, dice: Dice) -> Problem:
        rng = dice.rng
        immersion = float(rng.choice([1, 1.33, 1.515], p=[0.2, 0.2, 0.6]))
        na, wavelength = immersion * rng.uniform(0.65, 0.95), 0.52
        pixel = dice.between(0.18, 0.6) * wavelength / na
        depth_of_field = wavelength / (immersion - math.sqrt(immersion**2 - na**2))
        spacing = (max(pixel, dice.between(0.2, 0.6) * depth_of_field), pixel, pixel)
        pinhole = None if rng.random() < 0.8 else rng.uniform(0.7, 2)

        def blur(aperture: float) -> Blur:
            shape = (2 * FRAME[0] - 1, 49, 49)
            psf = microscope_psf(
                spacing, aperture, wavelength, immersion, pinhole=pinhole, shape=shape
            )
            scene = scene_shape(FRAME, shape, MARGIN)
            return Blur(psf, scene, "open", spacing=spacing, margin=MARGIN)

        A = blur(na)
        clean = self._scenes(dice, A.image_shape, (spacing[0] / pixel, 1, 1), 0.4)
        if rng.random() < 0.6:  # most stains leave a dark field
            clean = clean - clean.quantile(0.05)
        clean = clean.clamp_min(0)
        # A PSF is seldom known exactly.
        seen = (A if rng.random() < 0.7 else blur(na * rng.uniform(0.93, 1.03))).forward(clean)
        photons = dice.between(20, 6000) / (float(seen.max()) + 1e-3)
        background = dice.between(0.005, 0.2) * (float(seen.max()) + 1e-3)
        counts = torch.poisson(photons * (seen + background), dice.generator)
        noise = math.sqrt(counts.mean()) / photons
        return Problem(A, clean, noise, True, data=counts / photons - background)

    def _scenes(self, dice: Dice, shape: Shape, steps: Steps, real_share: float) -> Tensor:
        if dice.rng.random() < real_share:
            scenes = [self._crop(dice, shape, steps[0]) for _ in range(dice.count)]
        else:
            scenes = [torch.from_numpy(specimen(dice.rng, shape, steps)) for _ in range(dice.count)]
        return torch.stack(scenes)[:, None]

    def _crop(self, dice: Dice, shape: Shape, z_step: float) -> Tensor:
        """Turned and shrunk at random, as far as the volume reaches. Of two, the busier."""
        rng = dice.rng
        whole = self.parts[rng.integers(len(self.parts))][dice.held_out]
        whole = whole.permute(*rng.permutation(3))
        zoom = 1 if rng.random() < 0.6 else dice.between(0.6, 2)
        sides = np.minimum(np.multiply(shape, (zoom * z_step, zoom, zoom)).round(), whole.shape)
        sides, crops = sides.astype(int), []
        for _ in range(2):
            starts = rng.integers(np.array(whole.shape) - sides + 1)
            crops.append(whole[tuple(map(slice, starts, starts + sides, strict=True))])
        crop = max(crops, key=lambda each: float(each.std()))
        crop = crop.flip([axis for axis in range(3) if rng.random() < 0.5])
        mode = "trilinear" if zoom < 1 else "area"
        return interpolate(crop[None, None], shape, mode=mode)[0, 0]


class ScannedVolumes(Volumes):
    """Small parallel scans, of real volumes and of made-up workpieces."""

    shape, ancestor = (14, 52, 52), "ridge-volume"

    def draw(self, dice: Dice) -> Problem:
        step = 1 if dice.rng.random() < 0.85 else int(dice.rng.integers(2, 4))
        A = _beam(self.shape, round(dice.between(5, 90)), step)
        clean = self._samples(dice, step)
        return Problem(A, clean, dice.between(0.03, 1.6), nonnegative=dice.rng.random() < 0.9)

    def typical(self) -> Problem:
        dice = Dice(np.random.default_rng(0), seeded(0), 1, held_out=True)
        return Problem(_beam(self.shape, 20, 1), self._samples(dice, 1), 0.4, True)

    def _samples(self, dice: Dice, step: int) -> Tensor:
        """Cylinders, with air around them."""
        if dice.rng.random() < 0.6:
            samples = [self._crop(dice, self.shape, step) for _ in range(dice.count)]
        else:
            pieces = (workpiece(dice.rng, self.shape, (step, 1, 1)) for _ in range(dice.count))
            samples = list(map(torch.from_numpy, pieces))
        side = self.shape[-1]
        radii = np.hypot(*np.indices((side, side)) - (side - 1) / 2)
        inside = ((side * dice.rng.uniform(0.36, 0.5) - radii) / 1.5).clip(0, 1)
        return (torch.stack(samples).clamp_min(0) * torch.from_numpy(inside).float())[:, None]


@cache  # a beam keeps its rays and its norm
def _beam(shape: Shape, views: int, step: int) -> VolumeBeam:
    plane = ParallelBeam(shape[1:], (np.arange(views) + 0.5) * 180 / views, shape[-1])
    beam = VolumeBeam(plane, shape[0], shape[0], row_height=step, slice_height=step)
    beam.norm = beam.plane_like_norm
    return beam
