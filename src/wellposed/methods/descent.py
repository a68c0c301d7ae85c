import torch
from torch import Tensor

from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.pseudo_inverse import PseudoInverse
from wellposed.methods.variational import Variational
from wellposed.operators import Projection
from wellposed.operators.weighted import unweighted
from wellposed.regularizers import Critic, TotalVariation
from wellposed.solvers import Solution


class GradientDescent(Reconstructor):
    """The solver of Mukherjee et al. 2021: a fixed number of plain steps from A†y.

    By default, the paper's: 400 steps of 0.27 for CT (its 0.8, for ‖A‖ = 1), and otherwise 300
    of 0.01. It stops short of the minimizer, so the method's certificate does not carry over.
    """

    def __init__(
        self, method: Reconstructor, step: float | None = None, steps: int | None = None
    ) -> None:
        if not isinstance(method, Variational) or isinstance(method.regularizer, TotalVariation):
            raise InputError("gradient descent needs a variational method with a gradient")
        super().__init__(method.operator)
        is_ct = isinstance(unweighted(method.operator), Projection)
        self.method, self.start = method, PseudoInverse(method.operator)
        self.step, self.steps = step or (0.27 if is_ct else 0.01), steps or (400 if is_ct else 300)

    def view(self, x: Tensor) -> Tensor:
        return self.method.view(x)

    def solve(self, y: Tensor) -> Solution:
        A, R, scale = self.operator, self.method.regularizer, self.method.scale
        x = self.start.adjoint(y)
        for _ in range(self.steps):
            misfit = A.adjoint((A.forward(x) - y) / A.norm**2)
            x = x - self.step * (misfit + self.method.weight * scale * R.gradient(x / scale))
            x = x.clamp_min(0) if self.method.nonnegative else x
        finite = x.isfinite().flatten(1).all(1)
        return Solution(
            x, torch.full_like(finite, self.steps, dtype=torch.long), x.new_zeros(len(x)), finite
        )


def stopped_early(method: Variational) -> Reconstructor:
    """A critic is trained only between rough and clean images, and its minimizers lie far from
    both. So, as in Lunz et al. 2018, it gets a short descent. Any other method is left as it is.
    """
    return GradientDescent(method, 1, 40) if isinstance(method.regularizer, Critic) else method
