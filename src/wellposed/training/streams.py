"""Streams of random problems, from which the shipped priors learn to adapt."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from skimage.morphology import disk
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from wellposed.arrays import Shape
from wellposed.noise import Noise
from wellposed.noise.colors import mixed, principal_colors
from wellposed.noise.fit import of_sample
from wellposed.operators import Blur, Identity, Operator, ParallelBeam, Weighted, gaussian_psf
from wellposed.training.cameras import shot
from wellposed.training.patches import Patches, fingerprint
from wellposed.training.scenes import scene
from wellposed.training.synthetic import between, part, shake, spots


@dataclass(frozen=True)
class Problem:
    A: Operator
    clean: Tensor
    noise: float
    nonnegative: bool = False
    is_tint: bool = False  # whether the images are color differences
    # Where the noise is not white: the data, and its noise's spectrum and relative size.
    data: Tensor | None = None
    bands: Tensor | None = None
    shading: Tensor | None = None


@dataclass(frozen=True)
class Start:
    """How the plain prior is trained whose filters an adaptive one starts from."""

    A: Operator
    noise: float
    sizes: dict[str, int]
    steps: int


@dataclass(frozen=True)
class Dice:
    """All that is random in drawing one problem."""

    rng: np.random.Generator
    generator: torch.Generator
    count: int  # of images in the problem
    held_out: bool

    def between(self, low: float, high: float) -> float:
        """A number whose logarithm is uniform."""
        return between(self.rng, low, high)

    def patches(self, pool: Patches) -> Tensor:
        if self.held_out:
            return pool.validation[self.rng.integers(len(pool.validation), size=self.count)]
        return pool.batch(self.count * math.prod(pool.shape), self.generator)

    def scenes(self, make: Callable[..., np.ndarray], *arguments: float) -> Tensor:
        images = [make(self.rng.integers(2**30), *arguments) for _ in range(self.count)]
        return torch.from_numpy(np.stack(images))[:, None]


class Stream(ABC):
    """Problems on patches of `images`, which run from 0 to 1. A few take the `extra` ones."""

    shape: Shape
    ancestor: str | None = None  # the shipped prior that training goes on from, if there is one

    def __init__(self, images: Sequence[Tensor], extra: Sequence[Tensor]) -> None:
        self.fingerprint = fingerprint([*images, *extra])
        self.images, extra = [_gray(x) for x in images], [_gray(x) for x in extra]
        images = self.images
        self.usual, self.extra = Patches(images, self.shape), Patches(extra or images, self.shape)

    @abstractmethod
    def draw(self, dice: Dice) -> Problem: ...

    @abstractmethod
    def typical(self) -> Problem:
        """What the prior's file expects, for when there is no data to measure."""

    @abstractmethod
    def start(self) -> Start | None:
        """None if the filters start as cosines."""


class Photos(Stream):
    """Denoising, deblurring and inpainting, of gray pictures and of each plane of color ones."""

    shape = (72, 72)

    def __init__(self, images: Sequence[Tensor], extra: Sequence[Tensor]) -> None:
        images = _up_to_one(images)
        super().__init__(images, _up_to_one(extra))
        self.photos = [x.reshape(-1, *x.shape[-2:]).cpu().numpy() for x in images]
        in_color = [x for x in images if x.ndim == 3]
        self.in_color = Patches(in_color, self.shape) if len(in_color) > 1 else None

    def draw(self, dice: Dice) -> Problem:
        if dice.rng.random() < 0.38:
            A = self._blur(dice) if dice.rng.random() < 0.35 else Identity(self.shape)
            return self._from_a_detector(dice, A)
        if self.in_color is None or dice.rng.random() > 0.08:
            kind = dice.rng.random()
            return self._simulated(dice, self._scenes(dice, kind), is_stars=bool(kind < 0.03))
        patches = dice.patches(self.in_color)
        plane = dice.rng.integers(1, 3)
        tints = [mixed(principal_colors(x)[plane][None], x[None]) for x in patches]
        return replace(self._simulated(dice, torch.cat(tints), is_stars=False), is_tint=True)

    def _from_a_detector(self, dice: Dice, A: Operator) -> Problem:
        """One plane of a picture with real kinds of noise, cut into patches."""
        photos = self.photos[::16] if dice.held_out else self.photos
        photos = [x for k, x in enumerate(photos) if dice.held_out or k % 16] or photos
        side, across = self.shape[0], math.ceil(math.sqrt(dice.count))

        def patches(picture: Tensor) -> Tensor:
            tiles = picture.unflatten(1, (across, side)).unflatten(3, (across, side))
            return tiles.permute(1, 3, 0, 2, 4).flatten(0, 1)

        whole = scene(dice.rng, photos, side * across)
        sharp = patches(torch.from_numpy(whole.astype("f4")))
        seen = A.forward(sharp).unflatten(0, (across, across)).permute(2, 0, 3, 1, 4)
        seen = seen.flatten(3).flatten(1, 2)
        clean, noisy = map(torch.from_numpy, shot(dice.rng, seen.numpy()))
        if A.psf_width:  # a camera's tone curve would not fit the blur
            clean, noisy = seen, seen + (noisy - clean) * dice.between(0.3, 1)
        else:
            sharp = patches(clean)
        colors = principal_colors(noisy)
        model = of_sample(colors, clean, noisy - clean)
        noise = Noise().following(model, clean[None])
        k = int(dice.rng.integers(len(colors))) if dice.rng.random() < 0.7 else 0
        own = np.s_[: dice.count, k : k + 1]
        return Problem(
            A,
            mixed(colors, sharp)[own],
            noise.plane_levels[k],
            is_tint=k > 0,
            data=mixed(colors, patches(noisy))[own],
            bands=None if model.is_white else model.bands[k],
            shading=None if noise.shading is None else patches(noise.shading[0])[own],
        )

    def _simulated(self, dice: Dice, clean: Tensor, is_stars: bool) -> Problem:
        task = dice.rng.random()
        if task < 0.5:
            noise = dice.between(0.07, 0.13) if task < 0.3 else dice.between(0.005, 0.3)
            return Problem(Identity(self.shape), clean, noise, is_stars)
        if task < 0.53:
            mask = dice.rng.random(self.shape) < dice.rng.uniform(0.3, 0.9)
            return Problem(Weighted(Identity(self.shape), mask), clean, dice.between(0.005, 0.1))
        noise = dice.between(0.002, 0.07) * (0.3 if is_stars else 1)
        return Problem(self._blur(dice), clean, noise, is_stars)

    def _blur(self, dice: Dice) -> Blur:
        if (kind := dice.rng.random()) < 0.55:
            psf = gaussian_psf(dice.between(0.7, 2.6))
        elif kind < 0.9:  # the lower seeds are left for calibration
            psf = shake(int(dice.rng.integers(99, 2**30)), int(dice.rng.integers(9, 26)))
        else:
            psf = disk(dice.rng.integers(1, 6))
        return Blur(psf / psf.sum(), self.shape, "periodic")

    def _scenes(self, dice: Dice, kind: float) -> Tensor:
        rows, columns = self.shape
        if kind < 0.03:
            return dice.scenes(spots, rows)
        if kind < 0.06:
            return dice.scenes(part, rows, dice.between(3, 10))
        x = dice.patches(self.extra if kind > 0.85 else self.usual)
        if kind < 0.18:  # a microscope oversamples, so its images are smooth
            x = interpolate(x, scale_factor=dice.between(2, 5), mode="bicubic")
            return x[..., :rows, :columns] * dice.between(0.3, 1)
        return x

    def typical(self) -> Problem:
        return Problem(Identity(self.shape), self.usual.validation, 25 / 255)

    def start(self) -> Start:
        return Start(Identity((48, 48)), 0.098, {"count": 32, "size": 5}, 2000)


class Scans(Stream):
    """Small scans that are as hard for each pixel as 20 to 1,000 views of 512²."""

    shape = (88, 88)

    def __init__(self, images: Sequence[Tensor], extra: Sequence[Tensor]) -> None:
        slices = [(x - x.min()) / (float(x.max() - x.min()) or 1) for x in images]
        super().__init__(slices, _up_to_one(extra))
        shrink = min(3, min(min(x.shape) for x in slices) // (2 * self.shape[0]) + 1)
        self.far = Patches([avg_pool2d(x[None], shrink)[0] for x in slices], self.shape)

    def draw(self, dice: Dice) -> Problem:
        kind, task = dice.rng.random(2)
        if kind > 0.88:
            clean = dice.scenes(part, self.shape[0], dice.between(3, 14))
        else:
            pool = self.usual if kind < 0.75 else self.far if kind < 0.84 else self.extra
            clean = dice.patches(pool)
        if task < 0.6 and kind < 0.75:  # near the protocol of Mukherjee et al. 2021
            return Problem(_beam(self.shape, 34, 1.81), clean, dice.between(1.1, 2.4), True)
        views, bin_width = round(dice.between(4, 170)), float(dice.rng.choice([1, 1, 1.81]))
        return Problem(_beam(self.shape, views, bin_width), clean, dice.between(0.03, 3), True)

    def typical(self) -> Problem:
        return Problem(_beam(self.shape, 34, 1.81), self.usual.validation, 1.66)

    def start(self) -> Start:
        A = ParallelBeam((80, 80), np.arange(32) * 5.625, 64, bin_width=0.9051, pixel_size=0.5)
        return Start(A, 0.8, {"count": 16, "size": 9}, 2500)


@cache  # a beam keeps its rays and its norm
def _beam(shape: Shape, views: int, bin_width: float) -> ParallelBeam:
    degrees = (np.arange(views) + 0.5) * 180 / views
    bins = math.ceil(math.ceil(math.hypot(*shape)) / bin_width)
    return ParallelBeam(shape, degrees, bins, bin_width=bin_width)


def _gray(image: Tensor) -> Tensor:
    return image.mean(0) if image.ndim == 3 else image


def _up_to_one(images: Sequence[Tensor]) -> list[Tensor]:
    peak = max((float(x.abs().max()) for x in images), default=0) or 1
    return [x / peak for x in images]
