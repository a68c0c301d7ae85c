from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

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

    @full_precision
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
        # A function that holds a matrix or a filter may accept that tensor's kind only.
        self._precisions: dict[torch.device, list[torch.dtype]] = {}
        self._failure: Exception | None = None
        with _Devices() as seen:
            self._precisions_on(torch.device("cpu"))
        home = next(filter(self._precisions_on, seen.devices), None)
        if home is None:
            message = f"the operator fails on {self.image_space}: {self._failure}"
            raise InputError(message) from self._failure
        self._home, precisions = home, self._precisions_on(home)
        blank = self._blank(home, precisions[0])
        self.data_shape, self.complex_data = tuple(blank.shape), blank.is_complex()
        if not self.data_shape:
            raise InputError("the operator gives a lone number: return an array of shape (1,)")
        if blank.any():
            raise InputError("the operator is not linear: it does not map zero to zero")
        if not (error_size := dot_test(self, precisions[-1])) < 1e-4:
            fault = "is not linear" + (", or its adjoint is not exact" if adjoint else "")
            raise InputError(f"the operator {fault}: the dot test is off by {error_size:.1e}")

    def _blank(self, device: torch.device, precision: torch.dtype) -> Tensor:
        dtype = self.image_space.dtype(precision)
        return as_tensor(self._function(torch.zeros(self.image_shape, dtype=dtype, device=device)))

    def _precisions_on(self, device: torch.device) -> list[torch.dtype]:
        """Those that the function accepts there."""
        if device not in self._precisions:
            accepted = []
            for precision in (torch.float32, torch.float64):
                try:
                    self._blank(device, precision)
                    accepted.append(precision)
                except (RuntimeError, TypeError) as error:
                    self._failure = self._failure or error
            self._precisions[device] = accepted
        return self._precisions[device]

    @full_precision
    def _each(self, function: Callable[[Array], Array], batch: Tensor) -> Tensor:
        device = batch.device if self._precisions_on(batch.device) else self._home
        given, accepted = batch.dtype.to_real(), self._precisions_on(device)
        items = in_precision(batch, given if given in accepted else accepted[0]).to(device)
        results = [as_tensor(function(item.clone()), finite=False).detach() for item in items]
        return in_precision(torch.stack(results).to(batch.device), given)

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


class _Devices(TorchFunctionMode):
    """Notes where the tensors are that some code works with. The CPU comes first."""

    def __init__(self) -> None:
        super().__init__()
        self.devices = {torch.device("cpu"): None}

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        for argument in (*arguments, *(keywords or {}).values()):
            for each in argument if isinstance(argument, list | tuple) else [argument]:
                if isinstance(each, Tensor):
                    self.devices[each.device] = None
        return function(*arguments, **(keywords or {}))
