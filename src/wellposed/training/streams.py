"""Streams of random problems, from which the shipped priors learn to adapt."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from skimage.morphology import disk
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from wellposed.arrays import Shape
from wellposed.operators import Blur, Identity, Operator, ParallelBeam, Weighted, gaussian_psf
from wellposed.training.patches import Patches, fingerprint
from wellposed.training.synthetic import part, shake, spots


@dataclass(frozen=True)
class Problem:
    A: Operator
    clean: Tensor
    noise: float
    nonnegative: bool = False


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
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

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

    def __init__(self, images: Sequence[Tensor], extra: Sequence[Tensor]) -> None:
        self.images, self.fingerprint = images, fingerprint([*images, *extra])
        self.usual, self.extra = Patches(images, self.shape), Patches(extra or images, self.shape)

    @abstractmethod
    def draw(self, dice: Dice) -> Problem: ...

    @abstractmethod
    def typical(self) -> Problem:
        """What the prior's file expects, for when there is no data to measure."""

    @abstractmethod
    def start(self) -> Start: ...


class Photos(Stream):
    """Denoising, deblurring and inpainting."""

    shape = (72, 72)

    def __init__(self, images: Sequence[Tensor], extra: Sequence[Tensor]) -> None:
        super().__init__(_up_to_one(images), _up_to_one(extra))

    def draw(self, dice: Dice) -> Problem:
        kind, task = dice.rng.random(2)
        clean, is_stars = self._scenes(dice, kind), bool(kind < 0.03)
        if task < 0.45:
            noise = dice.between(0.07, 0.13) if task < 0.25 else dice.between(0.008, 0.3)
            return Problem(Identity(self.shape), clean, noise, is_stars)
        if task < 0.48:
            mask = dice.rng.random(self.shape) < dice.rng.uniform(0.3, 0.9)
            return Problem(Weighted(Identity(self.shape), mask), clean, dice.between(0.005, 0.1))
        if task < 0.78:
            psf = gaussian_psf(dice.between(0.7, 2.6))
        elif task < 0.95:  # the lower seeds are left for calibration
            psf = shake(int(dice.rng.integers(99, 2**30)), int(dice.rng.integers(9, 26)))
        else:
            psf = disk(dice.rng.integers(1, 6))
        noise = dice.between(0.002, 0.07) * (0.3 if is_stars else 1)
        return Problem(Blur(psf / psf.sum(), self.shape, "periodic"), clean, noise, is_stars)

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


STREAMS: dict[str, type[Stream]] = {"photo": Photos, "ct": Scans}


@cache  # a beam keeps its rays and its norm
def _beam(shape: Shape, views: int, bin_width: float) -> ParallelBeam:
    degrees = (np.arange(views) + 0.5) * 180 / views
    bins = math.ceil(math.ceil(math.hypot(*shape)) / bin_width)
    return ParallelBeam(shape, degrees, bins, bin_width=bin_width)


def _up_to_one(images: Sequence[Tensor]) -> list[Tensor]:
    peak = max((float(x.abs().max()) for x in images), default=0) or 1
    return [x / peak for x in images]
