import math
from dataclasses import replace
from functools import cached_property

from torch import Tensor

from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate, checked_floor
from wellposed.methods.rounding import convolution_roundings, rounding
from wellposed.operators import Operator, Projection
from wellposed.solvers import Callback, Solution

# Float32 places each pixel a hair off its bin, which is a slightly different linear map.
PLACEMENT = 1.01


class FBP(Reconstructor):
    """Filtered backprojection, with the plain ramp filter.

    For a sample that is wider than the detector, each view fades out over `overhang` more bins.
    A solve whose rounding may exceed the `floor` counts as not converged.
    """

    together = 16  # slices share the work of finding each pixel's bin

    def __init__(self, A: Operator, overhang: int = 0, *, floor: float = math.inf) -> None:
        if not isinstance(A, Projection):
            raise InputError("fbp is for CT with every ray measured: choose another method")
        super().__init__(A)
        self.backprojection = A.filtered_backprojection(overhang)
        self.floor = checked_floor(floor)
        # Those of the filter and the weights, and two for each view that a pixel adds up.
        self.roundings = convolution_roundings(self.backprojection.length) + 2 * len(A.degrees) + 10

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
        has_overflowed = ~solution.x.detach().flatten(1).sum(1).isfinite().cpu()
        slack = (self._norm * rounding(y, self.roundings)).masked_fill(has_overflowed, math.inf)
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
