"""Functions that minimize. Each item of a batch takes its own steps and stops by itself."""

from wellposed.solvers.accelerated import accelerated_gradient
from wellposed.solvers.cg import cg
from wellposed.solvers.cgls import cgls
from wellposed.solvers.implicit import implicit
from wellposed.solvers.primal_dual import primal_dual
from wellposed.solvers.projected import projected_gradient
from wellposed.solvers.quasi_newton import quasi_newton
from wellposed.solvers.solution import Callback, Solution, Stop

__all__ = [
    "Callback",
    "Solution",
    "Stop",
    "accelerated_gradient",
    "cg",
    "cgls",
    "implicit",
    "primal_dual",
    "projected_gradient",
    "quasi_newton",
]
