import warnings
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor, leading_shape, same_kind
from wellposed.errors import ConvergenceWarning, InputError
from wellposed.methods.certificate import Certificate
from wellposed.operators import Operator, Weighted
from wellposed.solvers import Solution


class Reconstructor(ABC):
    """A fixed map from data to image, `method(y)`: deterministic, and differentiable once.

    Leading dimensions are a batch. A subclass gives `solve`, and a certificate if it has one.
    """

    together = 1  # the fewest items of a batch that are worth solving at once

    def __init__(self, A: Operator) -> None:
        self.operator = A

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__ and not name.startswith("_"):
            raise AttributeError(
                f"{name} is fixed, as the certificate rests on it: make a new method"
            )
        super().__setattr__(name, value)

    @abstractmethod
    def solve(self, y: Tensor) -> Solution:
        """Reconstruct data of shape (batch, channels, *data_shape)."""

    @property
    def certificate(self) -> Certificate | None:
        return None

    def solve_with_slack(self, y: Tensor) -> tuple[Solution, Tensor]:
        """Also give, for each item, a proved bound on the image's distance from the exact one."""
        return self.solve(y), torch.zeros(len(y), dtype=torch.float64)

    def view(self, x: Tensor) -> Tensor:
        """The part of the operator's image that this method returns."""
        return x

    def to_batch(self, y: Tensor) -> Tensor:
        return data_batch(self.operator, y)

    def from_batch(self, x: Tensor, y: Tensor) -> Tensor:
        """Give images, or data, (batch, channels, ...) the layout that the caller's y has."""
        return x.reshape(leading_shape(y, self.operator.data_shape, "the data") + x.shape[2:])

    def __call__(self, data: Array) -> Array:
        y = as_tensor(data, finite=False)
        solution = self.solve(self.to_batch(y))
        warn_if_unconverged(solution)
        return same_kind(self.from_batch(self.view(solution.x), y), data)


def data_batch(
    A: Operator, y: Tensor, channel_axis: int | None = None, finite: bool = True
) -> Tensor:
    """Checked data as (batch, channels, *data_shape), with zeros where A measures nothing."""
    if channel_axis is not None:
        y = y.movedim(channel_axis, -len(A.data_shape) - 1)
    batch = leading_shape(y, A.data_shape, "the data")
    if y.is_complex() and not A.complex_data:
        raise InputError("the data is complex, but the operator's is real")
    if A.complex_data:
        y = y.to(y.dtype.to_complex())
    if isinstance(A, Weighted):
        y = torch.where(A.weights.to(y.device) != 0, y, 0)
    channels = 1 if channel_axis is None else batch[-1]
    return as_tensor(y, finite=finite).reshape(-1, channels, *A.data_shape).contiguous()


def warn_if_unconverged(solution: Solution) -> None:
    if not solution.converged.all():
        warnings.warn(
            f"the solver stopped short of its tolerance after {int(solution.iterations.max())} "
            f"iterations, at a residual of {float(solution.residual.max()):.1e}",
            ConvergenceWarning,
            stacklevel=3,
        )
