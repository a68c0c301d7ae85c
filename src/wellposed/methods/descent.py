from dataclasses import replace

from torch import Tensor

from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.pseudo_inverse import PseudoInverse
from wellposed.methods.variational import Variational
from wellposed.operators import Projection
from wellposed.solvers import Callback, Solution


class GradientDescent(Reconstructor):
    """The solver of Mukherjee et al. 2021: a fixed number of plain steps from A†y.

    By default, the paper's: 400 steps of 0.27 for CT (its 0.8, for ‖A‖ = 1), and otherwise 300
    of 0.01. It stops short of the minimizer, so the method's certificate does not carry over.
    """

    def __init__(
        self, method: Reconstructor, step: float | None = None, steps: int | None = None
    ) -> None:
        variational = method.as_variational()
        if variational is None or variational.regularizer.split is not None:
            raise InputError("gradient descent needs a variational method with a gradient")
        super().__init__(method.operator)
        self.method, self.frame = variational, variational.frame
        self.inverse = PseudoInverse(method.operator)
        is_ct = isinstance(method.operator.unweighted, Projection)
        self.step = step or (0.27 if is_ct else 0.01)
        self.steps = steps or (400 if is_ct else 300)

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        """The steps always begin at A†y, as the result depends on where they begin."""
        A, R, scale = self.operator, self.method.regularizer, self.method.scale
        x, taken = self.inverse.adjoint(y), 0
        while taken < self.steps and not (callback and callback(x)):
            misfit = A.adjoint((A.forward(x) - y) / A.norm**2)
            x = x - self.step * (misfit + self.method.weight * scale * R.gradient(x / scale))
            if self.method.nonnegative:
                x = x.clamp_min(0 if self.method.above is None else self.method.above.to(x))
            taken += 1
        solution = Solution.exact(x)
        finished = x.isfinite().flatten(1).all(1) & (taken == self.steps)
        return replace(solution, iterations=solution.iterations + taken, converged=finished)


def stopped_early(method: Variational) -> Reconstructor:
    """The short descent that a regularizer asks for in place of its minimizer, if it does."""
    descent = method.regularizer.descent
    return method if descent is None else GradientDescent(method, *descent)
