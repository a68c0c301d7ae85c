"""Tikhonov's two penalties."""

import torch
from torch import Tensor

from wellposed.arrays import Shape, dot
from wellposed.regularizers.base import Regularizer
from wellposed.regularizers.differences import (
    differences,
    differences_adjoint,
    differences_spectrum,
)


class SquaredNorm(Regularizer):
    """R(x) = ½‖x‖²."""

    convex = smooth = quadratic = circulant = True
    strong_convexity = 1.0

    def forward(self, x: Tensor) -> Tensor:
        return x.square().flatten(1).sum(1) / 2

    def gradient(self, x: Tensor) -> Tensor:
        return x

    def spectrum(self, grid: Shape) -> Tensor:
        return torch.ones(grid[0], grid[1] // 2 + 1, dtype=torch.float64)


class SquaredDifferences(Regularizer):
    """R(x) = ½‖Dx‖², with the differences across the edges too if `periodic`."""

    convex = smooth = quadratic = True

    def __init__(self, periodic: bool = False) -> None:
        super().__init__()
        self.circulant = periodic

    def forward(self, x: Tensor) -> Tensor:
        return dot(x, self.gradient(x)).flatten() / 2

    def gradient(self, x: Tensor) -> Tensor:
        if self.circulant:
            return 4 * x - sum(x.roll(shift, axis) for shift in (-1, 1) for axis in (-2, -1))
        return differences_adjoint(differences(x))

    def spectrum(self, grid: Shape) -> Tensor:
        return differences_spectrum(grid)
