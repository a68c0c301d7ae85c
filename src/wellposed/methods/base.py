import inspect
import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from torch import Tensor

from wellposed.arrays import Array, as_tensor, checked_finite, full_precision, same_kind
from wellposed.errors import ConvergenceWarning, InputError
from wellposed.immutable import Immutable
from wellposed.layout import Layout
from wellposed.methods.certificate import Certificate, allowed_slack
from wellposed.operators import Operator
from wellposed.solvers import Callback, Solution

if TYPE_CHECKING:
    from wellposed.methods.variational import Variational


class Reconstructor(Immutable, ABC):
    """A fixed map from data to image, `method(y)`: deterministic, and differentiable once.

    Leading dimensions are a batch. A subclass gives `solve`, and a certificate if it has one.
    """

    together = 1  # the fewest items of a batch that are worth solving at once
    frame = False  # whether it returns only the frame of an open blur's scene

    def __init__(self, A: Operator) -> None:
        self.operator = A

    @abstractmethod
    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        """Reconstruct data of shape (batch, channels, *data_shape).

        A method that iterates begins at `start`, and shows `callback` the image that it is working
        on. If the callback returns True, the solve ends there. `with_slack` asks for the
        solution's `slack`, which a method with a floor gives anyway.
        """

    @property
    def certificate(self) -> Certificate | None:
        return None

    @property
    def allowed_slack(self) -> float:
        """How far from the exact image a solve may end, and still have its certificate."""
        if (proof := self.certificate) is None:
            return math.inf
        return allowed_slack(proof.gain, proof.floor or math.inf, self.operator.norm)

    def as_variational(self) -> Variational | None:
        """This method as the minimizer of one objective, if it is that."""
        return None

    def view(self, x: Tensor) -> Tensor:
        """The part of a solution's image that this method returns."""
        return self.operator.frame(x) if self.frame else x

    @cached_property
    def layout(self) -> Layout:
        return Layout.plain(len(self.operator.data_shape), self.operator.image_space.rank)

    @property
    def item_ndim(self) -> int:
        """The fewest dimensions that its data has."""
        return self.layout.data.span

    def to_batch(self, y: Tensor) -> Tensor:
        return checked_finite(data_batch(self.operator, self.layout, y))

    def from_batch(self, x: Tensor, y: Tensor) -> Tensor:
        """Give images (batch, channels, ...) the layout that goes with the caller's y."""
        return self.layout.image.scatter(x, self.layout.data.batch_shape(y))

    @full_precision
    def __call__(self, data: Array) -> Array:
        y = as_tensor(data, finite=False)
        solution = self.solve(self.to_batch(y))
        warn_if_unconverged(solution)
        return same_kind(self.from_batch(self.view(solution.x), y), data)


def data_batch(A: Operator, layout: Layout, y: Tensor) -> Tensor:
    """A caller's data as (batch, channels, *data_shape), with zeros where A measures nothing."""
    if layout.data.item_shape(y) != A.data_shape:
        raise InputError(
            f"the data has shape {tuple(y.shape)}, but its axes {layout.data.item} must have the "
            f"operator's sizes, {A.data_shape}"
        )
    return A.fill_unmeasured(A.as_data(layout.data.gather(y))).contiguous()


def framed(method: Reconstructor, solution: Solution) -> Solution:
    """With only the part of the images that a user sees. The light from a stack's margins cannot
    be guessed from its frame, so what the whole scene explains is noted first."""
    A, explained = method.operator, solution.explained
    if A.margin_limit and solution.x.shape[2:] == A.image_shape:
        explained = A.forward(solution.x.detach(), traced=False)
    return replace(solution, x=method.view(solution.x), dual=None, explained=explained)


def warn_if_unconverged(solution: Solution) -> None:
    if not solution.converged.all():
        warnings.warn(
            "the solver stopped short of its tolerance or its floor after "
            f"{int(solution.iterations.max())} iterations, at a residual of "
            f"{float(solution.residual.max()):.1e}, so nothing is proved of this result",
            ConvergenceWarning,
            stacklevel=level_of_the_caller(),
        )


def level_of_the_caller() -> int:
    """The `stacklevel` of the nearest frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("wellposed."):
        level, frame = level + 1, frame.f_back
    return level
