import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate, checked_floor
from wellposed.methods.rounding import convolution_roundings, rounding
from wellposed.operators import Operator, Projection, VolumeBeam
from wellposed.operators.fdk import FDK
from wellposed.solvers import Callback, Solution

# Float32 places each pixel a hair off its bin, which is a slightly different linear map.
PLACEMENT = 1.01


class FBP(Reconstructor):
    """Filtered backprojection, with the plain ramp filter. For a cone beam, it is FDK.

    For a sample that is wider than the detector, each view fades out over `overhang` more bins.
    A solve whose rounding may exceed the `floor` counts as not converged.
    """

    together = 16  # slices share the work of finding each pixel's bin

    def __init__(self, A: Operator, overhang: int = 0, *, floor: float = math.inf) -> None:
        if not isinstance(A, Projection | VolumeBeam):
            raise InputError("fbp is for CT with every ray measured: choose another method")
        super().__init__(A)
        self.backprojection = A.filtered_backprojection(overhang)
        self.floor = checked_floor(floor)
        # Those of the filter and the weights, and two for each view that a pixel adds up.
        self.roundings = convolution_roundings(self.backprojection.length) + 2 * len(A.degrees) + 20

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        solution = Solution.exact(self.backprojection(y))
        if self.floor == math.inf and not with_slack:
            return replace(solution, slack=None)
        return self._checked(solution, rounding(y, self.roundings))

    def solve_by_views(self, read: Callable[[slice], Tensor]) -> Solution:
        """For one volume that is too large to hold. `read` gives a few views of it at a time."""
        errors = []

        def noted(views: slice) -> Tensor:
            errors.append(rounding(y := read(views), self.roundings))
            return y

        x = cast(FDK, self.backprojection).of_views(noted)
        return self._checked(Solution.exact(x), torch.stack(errors).norm(dim=0))

    def _checked(self, solution: Solution, error_in_data: Tensor) -> Solution:
        has_overflowed = ~solution.x.detach().flatten(1).sum(1).isfinite().cpu()
        slack = (self._norm * error_in_data).masked_fill(has_overflowed, math.inf)
        return solution.loosened(slack).within(self._norm * self.floor / 2)

    @property
    def _norm(self) -> float:
        return PLACEMENT * self.backprojection.norm_bound

    @cached_property
    def certificate(self) -> Certificate:
        return Certificate(
            self.operator.norm * self._norm,
            "FBP is linear, and this is the product of upper bounds on the norms of its steps; "
            "the true gain is lower, and an audit finds it",
            ("the geometry stays fixed",),
            floor=self.floor,
        )
