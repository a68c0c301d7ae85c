"""D: the differences between neighboring pixels, with none across the image's edge.

Where the spacing is uneven, each axis's differences are multiplied by its `Space.closeness`.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from wellposed.arrays import Shape
from wellposed.regularizers.base import Regularizer
from wellposed.spaces import Space, along_axes


def differences(x: Tensor, closeness: Sequence[float] | None = None) -> Tensor:
    """(batch, channels, ...) -> (batch, rank·channels, ...), one axis after another."""
    rank = x.ndim - 2
    d = x.new_zeros(len(x), rank, *x.shape[1:])
    for k, axis in enumerate(range(-rank, 0)):
        steps = x.diff(dim=axis)
        inside = d[:, k].narrow(axis, 0, x.shape[axis] - 1)
        inside.copy_(steps if closeness is None or closeness[k] == 1 else steps * closeness[k])
    return d.flatten(1, 2)


def differences_adjoint(d: Tensor, closeness: Sequence[float] | None = None) -> Tensor:
    rank = d.ndim - 2
    parts = d.chunk(rank, 1)
    x = torch.zeros_like(parts[0])
    for k, axis in enumerate(range(-rank, 0)):
        count, factor = x.shape[axis] - 1, 1 if closeness is None else closeness[k]
        steps = parts[k].narrow(axis, 0, count)
        x.narrow(axis, 1, count).add_(steps, alpha=factor)
        x.narrow(axis, 0, count).sub_(steps, alpha=factor)
    return x


def differences_spectrum(space: Space, part: tuple[slice, ...] | None = None) -> Tensor:
    """The spectrum of the periodic DᵀD, which bounds ours from above, or a part of it."""
    frequencies = space.frequencies()
    if part is not None:
        frequencies = [f[kept] for f, kept in zip(frequencies, part, strict=True)]
    total = torch.zeros((), dtype=torch.float64)
    for f, factor in zip(along_axes(frequencies), space.closeness, strict=True):
        total = total + (2 * factor * (torch.pi * f).sin()).square()
    return total


class OfDifferences(Regularizer):
    """A penalty on Dx, for images of any rank and spacing."""

    space: Space | None = None  # where the spacing is uneven
    shading: Tensor | None = None  # the weight of each pixel's penalty

    def shaded(self, shading: Tensor) -> Regularizer:
        shaded = copy.copy(self)
        shaded.shading, shaded.circulant = shading.square().mean(1, keepdim=True).sqrt(), False
        return shaded

    @property
    def closeness(self) -> Sequence[float] | None:
        return None if self.space is None else self.space.closeness

    def on(self, space: Space) -> Regularizer:
        if space.spacing is None:
            return super().on(space)
        spaced = copy.copy(self)
        spaced.space = replace(space, complex=False)
        return Regularizer.on(spaced, space)

    def D(self, x: Tensor) -> Tensor:
        return differences(x, self.closeness)

    def DT(self, d: Tensor) -> Tensor:
        return differences_adjoint(d, self.closeness)

    def spectrum(self, grid: Shape) -> Tensor:
        return differences_spectrum(Space(grid) if self.space is None else self.space.resized(grid))
