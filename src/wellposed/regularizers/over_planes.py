import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from wellposed.arrays import Map, Shape
from wellposed.errors import InputError
from wellposed.regularizers.base import Regularizer
from wellposed.spaces import Space, corner

# By rank: the sum of the families' shares. Filters made for planes feel less of a signal, and three
# families together remove more noise than one. Both were fitted on training images.
STRENGTH = {1: 2.5, 3: 0.85}
COARSENESS_POWER = 1.5  # a family's share falls as this power of its pixels' area


class OverPlanes(Regularizer):
    """A regularizer of planes, as a weighted sum over the three families of planes in a volume.

    A family counts for less where the spacing within its planes is coarse. A signal is taken as
    one plane with a single row, which suits only a penalty on small steps.
    """

    def __init__(self, inner: Regularizer, space: Space) -> None:
        super().__init__()
        if space.rank == 1 and not inner.scale_follows_noise:
            raise InputError(
                "this prior judges whole pictures, and a signal is none: use 'convex' or 'tv'"
            )
        self.inner, self.space, self.rank = inner, space, space.rank
        self.convex, self.smooth, self.quadratic = inner.convex, inner.smooth, inner.quadratic
        self.tolerance, self.iterations = inner.tolerance, inner.iterations
        self.strong_convexity = STRENGTH[space.rank] * inner.strong_convexity
        self.descent = inner.descent
        # Each family is named by the axis that runs across its planes.
        fineness = {0: 1.0}
        if space.rank == 3:
            fineness = {
                axis: math.prod(_without(space.closeness, axis)) ** COARSENESS_POWER
                for axis in range(3)
            }
        factor = STRENGTH[space.rank] / sum(fineness.values())
        self.shares = {axis: factor * value for axis, value in fineness.items()}

    def on(self, space: Space) -> Regularizer:
        return self.inner.on(space)

    def prepared(self, like: Tensor) -> OverPlanes:
        return OverPlanes(self.inner.prepared(_planes(like, 0)), self.space)

    def forward(self, x: Tensor) -> Tensor:
        total = x.new_zeros(len(x), dtype=x.dtype.to_real())
        for axis, share in self.shares.items():
            total = total + share * self.inner(_planes(x, axis)).view(len(x), -1).sum(1)
        return total

    def gradient(self, x: Tensor) -> Tensor:
        return self._sum(lambda _, planes: self.inner.gradient(planes), x)

    def hessian(self, x: Tensor) -> Map:
        products = {axis: self.inner.hessian(_planes(x, axis)) for axis in self.shares}
        return lambda v: self._sum(lambda axis, planes: products[axis](planes), v)

    def _sum(self, function: Callable[[int, Tensor], Tensor], x: Tensor) -> Tensor:
        total = torch.zeros_like(x)
        for axis, share in self.shares.items():
            planes = function(axis, _planes(x, axis))
            volume = planes.unflatten(0, (len(x), -1)).movedim(1, 2 + axis)
            total.add_(volume.reshape(x.shape), alpha=share)
        return total

    def spectrum(self, grid: Shape) -> Tensor:
        space = Space(_as_volume(grid))
        total = torch.zeros(space.spectrum_shape, dtype=torch.float64)
        for axis, share in self.shares.items():
            plane = Space(_without(space.shape, axis), complex=True)  # for all its frequencies
            whole = plane.from_real(self.inner.spectrum(plane.shape).cpu())
            total += share * corner(whole.unsqueeze(axis), space.spectrum_shape)
        return total.view(Space(grid).spectrum_shape)

    def weak_convexity(self, shape: Shape) -> float:
        """Each family holds each pixel once, so their bounds add up."""
        return sum(
            share * self.inner.weak_convexity(_without(_as_volume(shape), axis))
            for axis, share in self.shares.items()
        )


def _as_volume(shape: Shape) -> Shape:
    return (1,) * (3 - len(shape)) + tuple(shape)


def _without(values: Iterable, axis: int) -> tuple:
    return tuple(value for k, value in enumerate(values) if k != axis)


def _planes(x: Tensor, axis: int) -> Tensor:
    """The planes across this axis of all items, as one batch."""
    volume = x.reshape(*x.shape[:2], *_as_volume(x.shape[2:]))
    return volume.movedim(2 + axis, 1).flatten(0, 1).contiguous()
