"""How a solver ends: the stopping rule, and the record of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wellposed import progress
from wellposed.arrays import norm, per_item

DEVICE_INTERVAL = 8  # iterations
# An image, its residual, and the dual variable of a solver that has one.
Iterate = tuple[Tensor, Tensor, Tensor | None]


@dataclass(frozen=True)
class Solution:
    x: Tensor
    # One entry for each item of the batch:
    iterations: Tensor
    residual: Tensor
    converged: Tensor
    dual: Tensor | None = None

    @classmethod
    def exact(cls, x: Tensor) -> "Solution":
        """The result of a formula."""
        zero = x.new_zeros(len(x))
        return cls(x, zero.long(), zero, zero == 0)

    @classmethod
    def joined(cls, parts: Sequence["Solution"]) -> "Solution":
        """One batch from several, without their dual variables."""
        if len(parts) == 1:
            return replace(parts[0], dual=None)
        names = ("x", "iterations", "residual", "converged")
        return cls(*(torch.cat([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class Stop:
    """Stop when the residual is at most `tolerance`, or give up after `iterations`.

    Residuals are preconditioned and relative, so they estimate the error as a share of the
    image, and mean the same at every size and scale.
    """

    tolerance: float = 1e-4
    iterations: int = 2000

    def run(self, iterates: Iterator[Iterate]) -> Solution:
        """Keep each item's first iterate that is good enough, as if it had been solved alone."""
        x, residual, dual = next(iterates)
        residual = residual.flatten()
        counts = torch.zeros_like(residual, dtype=torch.long)
        # Asking a GPU whether to go on makes it wait, so it is asked only now and then.
        interval = 1 if _is_free_to_ask(x) else DEVICE_INTERVAL
        with progress.bar("solving") as show:
            for k in range(self.iterations):
                running = residual > self.tolerance  # NaN ends an item too, as not converged
                if k % interval == 0:
                    if not running.any():
                        break
                    worst = float(residual.detach().max())
                    show(math.log(worst + 1e-30) / math.log(self.tolerance + 1e-30))
                new_x, new_residual, new_dual = next(iterates)
                x = select(running, new_x, x)
                residual = select(running, new_residual.flatten(), residual)
                if dual is not None and new_dual is not None:
                    dual = select(running, new_dual, dual)
                counts += running
        return Solution(x, counts, residual, residual <= self.tolerance, dual)


def _is_free_to_ask(x: Tensor) -> bool:
    return x.is_cpu


def select(running: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """`new` for the items that are `running`."""
    return (
        new
        if _is_free_to_ask(new) and running.all()
        else torch.where(per_item(running, new), new, old)
    )


def relative(length: Tensor, x: Tensor) -> Tensor:
    """A length over the size of x's variations, so that a bright background does not hide it.

    Problems are scaled so that images are of order 1. The floors keep clear of rounding.
    """
    variation = norm(x - x.mean((-2, -1), keepdim=True))
    return length / (variation + 3e5 * torch.finfo(x.dtype).eps * norm(x) + 1e-4)
