from functools import cached_property

from torch import Tensor

from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.operators import Operator, Projection
from wellposed.solvers import Callback, Solution


class FBP(Reconstructor):
    """Filtered backprojection, with the plain ramp filter.

    For a sample that is wider than the detector, each view fades out over `overhang` more bins.
    """

    together = 16  # slices share the work of finding each pixel's bin

    def __init__(self, A: Operator, overhang: int = 0) -> None:
        if not isinstance(A, Projection):
            raise InputError("fbp is for CT with every ray measured: choose another method")
        super().__init__(A)
        self.backprojection = A.filtered_backprojection(overhang)

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        return Solution.exact(self.backprojection(y))

    @cached_property
    def certificate(self) -> Certificate:
        return Certificate(
            self.operator.norm * self.backprojection.norm_bound,
            "FBP is linear, and this is the product of upper bounds on the norms of its steps; "
            "the true gain is lower, and an audit finds it",
            ("the geometry stays fixed",),
        )
