from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import Tensor

from wellposed.arrays import Array, Shape, as_tensor
from wellposed.errors import InputError
from wellposed.immutable import Immutable
from wellposed.operators.base import Operator, Window


class Weighted(Operator, Immutable):
    """`inner`, with each measurement times its real weight. A mask is weights of 0 and 1."""

    def __init__(self, inner: Operator, weights: Array) -> None:
        space = inner.image_space
        super().__init__(space.shape, spacing=space.spacing, complex=space.complex)
        weights = as_tensor(weights, "the mask").detach()
        if weights.is_complex():
            raise InputError("weights are real: put a complex factor into a CustomOperator")
        if weights.shape != inner.data_shape:
            raise InputError(
                f"the mask has shape {tuple(weights.shape)}, the data {inner.data_shape}"
            )
        # Weights on weights multiply, so `self.inner` never has any.
        self.inner, self.weights = inner.unweighted, inner.weigh(weights).clone()
        if not self.weights.any():
            raise InputError("the mask is all zero: it must be non-zero where data was measured")
        self.data_shape, self.complex_data = inner.data_shape, inner.complex_data
        self.keeps_sign = self.inner.keeps_sign and bool((self.weights >= 0).all())
        self.is_local, self.psf_width = inner.is_local, inner.psf_width
        self.has_margin, self.margin_limit = inner.has_margin, inner.margin_limit
        self.spectrum_leaks, self.can_be_tempered = inner.psf_width > 0, inner.can_be_tempered
        self._copies: dict[Any, Tensor] = {}

    @classmethod
    def keeping_norm(cls, A: Operator, weights: Tensor, norm: float | None = None) -> Weighted:
        """A with weights up to 1, which goes on being measured by A's norm, an upper bound.

        So a regularization weight and a gain mean the same in every slice and every tile.
        """
        weighted = cls(A, weights)
        weighted.norm = norm or A.norm
        return weighted

    def _forward(self, x: Tensor) -> Tensor:
        return self.weigh(self.inner._forward(x))

    def _adjoint(self, y: Tensor) -> Tensor:
        return self.inner._adjoint(self.weigh(y))

    def _parameters(self) -> dict[str, Any]:
        return {"inner": self.inner.describe()} | super()._parameters()

    @property
    def unweighted(self) -> Operator:
        return self.inner

    def weigh(self, y: Tensor) -> Tensor:
        if (key := (y.device, y.dtype.to_real())) not in self._copies:
            self._copies[key] = self.weights.to(*key)
        return y * self._copies[key]

    @cached_property
    def measured_mask(self) -> Tensor:
        return self.weights != 0

    @property
    def reach(self) -> tuple[tuple[int, int], ...]:
        return self.inner.reach

    def frame(self, x: Tensor) -> Tensor:
        return self.inner.frame(x)

    def scene(self, x: Tensor) -> Tensor:
        return self.inner.scene(x)

    def windows(self, windows: Sequence[Window]) -> list[Operator]:
        operators = self.inner.windows(windows)
        for index, window in enumerate(windows):
            weights = self.weights[window]
            # A window with nothing measured holds zeros, which any weights turn into a blank image.
            if weights.any() and (weights != 1).any():
                operators[index] = Weighted.keeping_norm(operators[index], weights)
        return operators

    @cached_property
    def least_singular_value(self) -> float:  # type: ignore[override]
        if not self.inner.least_singular_value:
            return 0
        faintest = float(self.weights.abs().min())
        return faintest * self.inner.least_singular_value * self.inner.norm / self.norm

    @property
    def grid(self) -> Shape:
        return self.inner.grid

    @cached_property
    def spectrum(self) -> Tensor:
        share = float(self.weights.square().mean())
        return self.inner.spectrum * share * (self.inner.norm / self.norm) ** 2
