from functools import cached_property
from typing import Any

from torch import Tensor

from wellposed.arrays import Array, as_tensor
from wellposed.errors import InputError
from wellposed.operators.base import Operator


class Weighted(Operator):
    """`inner`, with each measurement times its weight. A mask is weights of 0 and 1."""

    def __init__(self, inner: Operator, weights: Array) -> None:
        super().__init__(inner.image_shape)
        self.inner, self.data_shape = inner, inner.data_shape
        self.complex_data = inner.complex_data
        self.weights = as_tensor(weights, "the mask").detach().clone()
        self._copies: dict[Any, Tensor] = {}
        if self.weights.shape != self.data_shape:
            raise InputError(
                f"the mask has shape {tuple(self.weights.shape)}, the data {self.data_shape}"
            )
        if not self.weights.any():
            raise InputError("the mask is all zero: it must be non-zero where data was measured")
        self.keeps_sign = inner.keeps_sign and bool((self.weights >= 0).all())

    def weigh(self, y: Tensor) -> Tensor:
        if (key := (y.device, y.dtype.to_real())) not in self._copies:
            self._copies[key] = self.weights.to(*key)
        return y * self._copies[key]

    def _forward(self, x: Tensor) -> Tensor:
        return self.weigh(self.inner._forward(x))

    def _adjoint(self, y: Tensor) -> Tensor:
        return self.inner._adjoint(self.weigh(y))

    @property
    def grid(self) -> tuple[int, ...]:
        return self.inner.grid

    @cached_property
    def spectrum(self) -> Tensor:
        share = float(self.weights.square().mean())
        return self.inner.spectrum * share * (self.inner.norm / self.norm) ** 2

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"inner": self.inner.describe()}


class Whitened(Weighted):
    """`A` with weights up to 1 that even out its noise.

    It goes on being measured by A's own norm, which is an upper bound. So a weight and a gain
    mean the same in every slice of a volume and every tile of a photo.
    """

    def __init__(self, A: Operator, weights: Tensor) -> None:
        super().__init__(unweighted(A), A.weigh(weights) if isinstance(A, Weighted) else weights)
        self.norm = A.norm


def unweighted(A: Operator) -> Operator:
    return A.inner if isinstance(A, Weighted) else A
