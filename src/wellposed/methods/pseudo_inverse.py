"""A rough inverse of any operator, and the source element that its transpose gives."""

from functools import cached_property

import torch
from torch import Tensor

from wellposed.arrays import norm, ratio
from wellposed.methods.tikhonov import Tikhonov
from wellposed.operators import Operator

DAMPING = 1e-3


class PseudoInverse(Operator):
    """The operator (A†)ᵀ, so that `adjoint` is A† and both are differentiable to any order.

    A† is A's own rough inverse, such as FBP, or else Tikhonov's (AᵀA + damping·‖A‖²)⁻¹Aᵀ.
    """

    def __init__(self, A: Operator) -> None:
        super().__init__(A.image_shape, complex=A.image_space.complex)
        self.A, self.data_shape, self.complex_data = A, A.data_shape, A.complex_data
        self._inverse = A.rough_inverse or self._damped_inverse

    @cached_property
    def _tikhonov(self) -> Tikhonov:
        return Tikhonov(self.A, DAMPING, tolerance=1e-4)

    def _damped_inverse(self, y: Tensor) -> Tensor:
        return self._tikhonov.solve(self._tikhonov.to_batch(y)).x[:, 0]

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._inverse(y)

    def _forward(self, x: Tensor) -> Tensor:
        dtype = x.dtype.to_complex() if self.complex_data else x.dtype
        with torch.enable_grad():
            y = x.new_zeros(len(x), *self.data_shape, dtype=dtype).requires_grad_()
            return torch.autograd.grad(self._adjoint(y), y, x)[0]

    def source(self, g: Tensor) -> tuple[Tensor, Tensor]:
        """For ‖A‖ = 1: the w with Aᵀw nearest to g, and the defect g − Aᵀw that is left."""
        w = self.forward(g)
        return w * self.A.norm, g - self.A.adjoint(w)

    def source_ratios(self, g: Tensor) -> tuple[float, float]:
        """‖w‖/‖g‖ and ‖defect‖/‖g‖, as means over the batch."""
        w, r = (ratio(norm(part).flatten(), norm(g).flatten()).mean() for part in self.source(g))
        return float(w), float(r)
