from torch import Tensor

from wellposed.operators import Operator
from wellposed.solvers.cg import cg
from wellposed.solvers.solution import Solution, Stop


def cgls(A: Operator, y: Tensor, stop: Stop, damping: float = 0) -> Solution:
    """Minimize ½‖Ax − y‖² + ½·damping·‖x‖² by conjugate gradients on the normal equations.

    `Stop(0, k)` gives the k-th iterate from zero, which is not linear in y. Autograd follows
    the steps, so keep k small when differentiating.
    """
    return cg(lambda x: A.adjoint(A.forward(x)) + damping * x, A.adjoint(y), stop)
