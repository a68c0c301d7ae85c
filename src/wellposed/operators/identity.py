from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from wellposed.operators.base import Operator


class Identity(Operator):
    """The operator of denoising."""

    keeps_sign = circulant = True
    norm = 1.0

    def __init__(self, image_shape: Sequence[int]) -> None:
        super().__init__(image_shape)
        self.data_shape = self.image_shape

    def _forward(self, x: Tensor) -> Tensor:
        return x.clone()

    def _adjoint(self, y: Tensor) -> Tensor:
        return y.clone()

    @cached_property
    def spectrum(self) -> Tensor:
        return torch.ones(self.grid[0], self.grid[1] // 2 + 1, dtype=torch.float64)
