from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor, full_precision, in_precision
from wellposed.errors import InputError
from wellposed.immutable import Immutable
from wellposed.operators.base import Operator, dot_test


class CustomOperator(Operator, Immutable):
    """A linear function of one image tensor. Its data may have any shape, and be complex.

    The image has one to three dimensions, and is real unless `complex` is set. `spacing` is the
    distance from pixel to pixel along each axis, if those differ. The adjoint comes from autograd
    unless it is given. Linearity and the adjoint are checked here, because solvers and
    certificates both rest on them.
    """

    def __init__(
        self,
        forward: Callable[[Array], Array],
        image_shape: Sequence[int],
        *,
        adjoint: Callable[[Array], Array] | None = None,
        complex: bool = False,
        spacing: Sequence[float] | None = None,
    ) -> None:
        super().__init__(image_shape, spacing=spacing, complex=complex)
        self._function, self._transpose = forward, adjoint
        # A function that holds a matrix or a filter may accept that tensor's dtype only.
        self._precisions, failure = [], None
        for precision in (torch.float32, torch.float64):
            zeros = torch.zeros(self.image_shape, dtype=self.image_space.dtype(precision))
            try:
                blank = as_tensor(forward(zeros))
                self._precisions.append(precision)
            except (RuntimeError, TypeError) as error:
                failure = error
        if not self._precisions:
            message = f"the operator fails on {self.image_space}: {failure}"
            raise InputError(message) from failure
        self.data_shape, self.complex_data = tuple(blank.shape), blank.is_complex()
        if not self.data_shape:
            raise InputError("the operator gives a lone number: return an array of shape (1,)")
        if blank.any():
            raise InputError("the operator is not linear: it does not map zero to zero")
        if not (error_size := dot_test(self, self._precisions[-1])) < 1e-4:
            fault = "is not linear" + (", or its adjoint is not exact" if adjoint else "")
            raise InputError(f"the operator {fault}: the dot test is off by {error_size:.1e}")

    @full_precision
    def _each(self, function: Callable[[Array], Array], batch: Tensor) -> Tensor:
        given = batch.dtype.to_real()
        batch = in_precision(batch, given if given in self._precisions else self._precisions[0])
        results = [as_tensor(function(item.clone()), finite=False).detach() for item in batch]
        return in_precision(torch.stack(results), given).to(batch.device)

    def _forward(self, x: Tensor) -> Tensor:
        return self._each(self._function, x)

    def _adjoint(self, y: Tensor) -> Tensor:
        x = self._each(self._transpose or self._by_autograd, y)
        x = x.to(x.dtype.to_complex()) if self.image_space.complex else x.real
        if x.shape[1:] != self.image_shape:
            raise InputError(f"the adjoint gives {tuple(x.shape[1:])}, not {self.image_shape}")
        return x

    def _by_autograd(self, y: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            x = torch.zeros(
                self.image_shape, dtype=self.image_space.dtype(y.dtype), device=y.device
            )
            try:
                return torch.autograd.grad(self._function(x.requires_grad_() + 0), x, y)[0]
            except (RuntimeError, TypeError) as error:
                message = "autograd cannot transpose the operator: pass adjoint="
                raise InputError(message) from error
