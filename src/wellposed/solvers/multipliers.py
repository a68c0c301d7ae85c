from typing import NamedTuple

import torch
from torch import Tensor

from wellposed.arrays import norm
from wellposed.solvers.solution import select


class Bound(NamedTuple):
    penalty: Tensor
    lower: Tensor | None = None  # None: zero


class Multipliers:
    """The constraint x ≥ `lower`, by the method of multipliers.

    Clamping a preconditioned step would converge to the wrong image. So a solver minimizes
    f + ‖max(0, μ − ρ(z − lower))‖²/2ρ instead, with ρ the `penalty`, which its preconditioner
    should include.
    """

    def __init__(self, bound: Bound, like: Tensor) -> None:
        (self.penalty, self.lower), self.mu = bound, torch.zeros_like(like)

    def _above(self, z: Tensor) -> Tensor:
        return z if self.lower is None else z - self.lower

    def push(self, z: Tensor) -> Tensor:
        """The force with which the constraint acts at z."""
        return self.mu.addcmul(self.penalty, self._above(z), value=-1).clamp_(min=0)

    def feasible(self, z: Tensor, push: Tensor) -> tuple[Tensor, Tensor]:
        """The image that is at the bound where the constraint pushes, and its distance from z."""
        above = self._above(z)
        x = above.addcmul(push.sign(), above, value=-1).clamp_(min=0)
        x = x if self.lower is None else x.add_(self.lower)
        return x, norm(x - z)

    def update(self, push: Tensor, unsolved: Tensor, unmet: Tensor) -> Tensor:
        """Update μ for the items whose constraint is further from met than their problem is from
        solved, and return which those are."""
        due = unsolved < unmet / 2
        self.mu = select(due, push, self.mu)
        return due
