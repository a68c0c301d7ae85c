"""Tikhonov's two penalties."""

import torch
from torch import Tensor

from wellposed.arrays import Shape, dot
from wellposed.regularizers.base import Regularizer
from wellposed.regularizers.differences import OfDifferences
from wellposed.spaces import Space


class SquaredNorm(Regularizer):
    """R(x) = ½‖x‖²."""

    convex = smooth = quadratic = circulant = True
    strong_convexity = 1.0

    def forward(self, x: Tensor) -> Tensor:
        return dot(x, x).flatten() / 2

    def gradient(self, x: Tensor) -> Tensor:
        return x

    def spectrum(self, grid: Shape) -> Tensor:
        return torch.ones(Space(grid).spectrum_shape, dtype=torch.float64)


class SquaredDifferences(OfDifferences):
    """R(x) = ½‖Dx‖², with the differences across the edges too if `periodic`."""

    convex = smooth = quadratic = True

    def __init__(self, periodic: bool = False) -> None:
        super().__init__()
        self.circulant = periodic

    def forward(self, x: Tensor) -> Tensor:
        return dot(x, self.gradient(x)).flatten() / 2

    def gradient(self, x: Tensor) -> Tensor:
        if self.shading is not None:
            return self.DT(self.shading.to(x) * self.D(x))
        if not self.circulant:
            return self.DT(self.D(x))
        total = torch.zeros_like(x)
        for axis, factor in enumerate(self.closeness or [1] * (x.ndim - 2), 2):
            total = total + factor**2 * (2 * x - x.roll(1, axis) - x.roll(-1, axis))
        return total
