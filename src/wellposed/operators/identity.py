from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from wellposed.arrays import Map, Shape
from wellposed.immutable import Immutable
from wellposed.operators.base import Operator


class Identity(Operator, Immutable):
    """The operator of denoising."""

    circulant = is_local = is_isometry = True
    norm = least_singular_value = 1.0

    def __init__(
        self,
        image_shape: Sequence[int],
        *,
        spacing: Sequence[float] | None = None,
        complex: bool = False,
    ) -> None:
        super().__init__(image_shape, spacing=spacing, complex=complex)
        self.data_shape, self.complex_data = self.image_shape, complex
        self.keeps_sign = not complex

    def _forward(self, x: Tensor) -> Tensor:
        return x.clone()

    def _adjoint(self, y: Tensor) -> Tensor:
        return y.clone()

    def _parameters(self) -> dict[str, Any]:
        return {}

    def _window(self, shape: Shape) -> Identity:
        return Identity(shape, spacing=self.image_space.spacing, complex=self.complex_data)

    @property
    def rough_inverse(self) -> Map:
        return self.adjoint

    @cached_property
    def spectrum(self) -> Tensor:
        return torch.ones(self.grid_space.spectrum_shape, dtype=torch.float64)
