import torch
from torch import Tensor

from wellposed.arrays import norm
from wellposed.solvers.solution import select


class Multipliers:
    """The constraint x ≥ 0, by the method of multipliers.

    Clamping a preconditioned step would converge to the wrong image. So a solver minimizes
    f + ‖max(0, μ − ρz)‖²/2ρ instead, with ρ the `penalty`, which its preconditioner should include.
    """

    def __init__(self, penalty: Tensor, like: Tensor) -> None:
        self.penalty, self.mu = penalty, torch.zeros_like(like)

    def push(self, z: Tensor) -> Tensor:
        """The force with which the constraint acts at z."""
        return self.mu.addcmul(self.penalty, z, value=-1).clamp_(min=0)

    def feasible(self, z: Tensor, push: Tensor) -> tuple[Tensor, Tensor]:
        """The image that is zero wherever the constraint pushes, and its distance from z."""
        x = z.addcmul(push.sign(), z, value=-1).clamp_(min=0)
        return x, norm(x - z)

    def update(self, push: Tensor, unsolved: Tensor, unmet: Tensor) -> Tensor:
        """Update μ for the items whose constraint is further from met than their problem is from
        solved, and return which those are."""
        due = unsolved < unmet / 2
        self.mu = select(due, push, self.mu)
        return due
