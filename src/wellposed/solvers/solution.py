"""How a solver ends: the stopping rule, and the record of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from wellposed import progress
from wellposed.arrays import norm, per_item

DEVICE_INTERVAL = 8  # iterations


class Iterate(NamedTuple):
    """What a solver has after each step."""

    x: Tensor
    residual: Tensor
    dual: Tensor | None = None
    point: Tensor | None = None  # where the solver stands, which may be outside the constraint
    gradient: Tensor | None = None  # of the objective there, without the constraint


# It sees the image so far. If it returns True, the solve ends there, as not converged.
Callback = Callable[[Tensor], bool | None]
# It sees an iterate and which items have met the tolerance, and returns which of those may stop.
Check = Callable[[Iterate, Tensor], Tensor]


@dataclass(frozen=True)
class Solution:
    """The images `x`, and for each item of the batch how its solve ended.

    `slack` is a proved bound on each image's distance from the exact one. It may be None if it was
    not asked for and the method has no floor.
    """

    x: Tensor
    # One entry for each item of the batch:
    iterations: Tensor
    residual: Tensor
    converged: Tensor
    dual: Tensor | None = None
    slack: Tensor | None = None
    explained: Tensor | None = None  # Ax, where x has lost margins that it depends on

    @classmethod
    def exact(cls, x: Tensor) -> Solution:
        """The result of a formula."""
        zero = x.new_zeros(len(x), dtype=x.dtype.to_real())
        slack = torch.zeros(len(x), dtype=torch.float64, device="cpu")
        return cls(x, zero.long(), zero, zero == 0, slack=slack)

    @classmethod
    def of_parts(cls, x: Tensor, parts: Sequence[Solution]) -> Solution:
        """For images x that were put together from those of several solves."""
        slacks = [part.slack for part in parts if part.slack is not None]
        return cls(
            x,
            torch.stack([part.iterations for part in parts]).amax(0),
            torch.stack([part.residual for part in parts]).amax(0),
            torch.stack([part.converged for part in parts]).all(0),
            slack=torch.stack(slacks).norm(dim=0) if len(slacks) == len(parts) else None,
        )

    def within(self, allowed: float) -> Solution:
        """With the items whose slack is past this limit counted as not converged."""
        if self.slack is None or allowed == math.inf:
            return self
        is_within = (self.slack <= allowed).to(self.converged.device)
        return replace(self, converged=self.converged & is_within)

    def loosened(self, distance: Tensor) -> Solution:
        """For an image that may lie so much further from the exact one."""
        return self if self.slack is None else replace(self, slack=self.slack + distance)

    def to(self, device: torch.device) -> Solution:
        """The slack stays on the CPU."""
        names = ("x", "iterations", "residual", "converged", "dual", "explained")
        own = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(self, **{name: value.to(device) for name, value in own.items()})

    @classmethod
    def joined(cls, parts: Sequence[Solution]) -> Solution:
        """One batch from several, without their dual variables."""
        if len(parts) == 1:
            return replace(parts[0], dual=None)

        def optional(name: str) -> Tensor | None:
            values = [getattr(part, name) for part in parts]
            return None if any(value is None for value in values) else torch.cat(values)

        return cls(
            torch.cat([part.x for part in parts]),
            torch.cat([part.iterations for part in parts]),
            torch.cat([part.residual for part in parts]),
            torch.cat([part.converged for part in parts]),
            slack=optional("slack"),
            explained=optional("explained"),
        )


@dataclass(frozen=True)
class Stop:
    """Stop when the residual is at most `tolerance`, or give up after `iterations`.

    Residuals are preconditioned and relative, so they estimate the error as a share of the
    image, and mean the same at every size and scale. An item must also pass the `check`.
    """

    tolerance: float = 1e-4
    iterations: int = 2000
    callback: Callback | None = None
    check: Check | None = None

    def run(self, iterates: Iterator[Iterate]) -> Solution:
        """Keep each item's first iterate that is good enough, as if it had been solved alone."""
        latest = next(iterates)
        x, residual, dual = latest.x, latest.residual.flatten(), latest.dual
        counts = torch.zeros_like(residual, dtype=torch.long)
        running = torch.ones_like(residual, dtype=torch.bool)
        # Asking a GPU whether to go on makes it wait, so it is asked only now and then.
        interval = 1 if _is_free_to_ask(x) else DEVICE_INTERVAL
        with progress.bar("solving") as show:
            for k in range(self.iterations):
                is_rough = residual > self.tolerance  # NaN ends an item too, as not converged
                if self.check is None:
                    running = is_rough
                elif k % interval == 0:
                    running = running & ~self.check(latest, running & ~is_rough)
                if k % interval == 0:
                    if not running.any() or (self.callback and self.callback(x)):
                        break
                    worst = float(residual.detach().max())
                    show(math.log(worst + 1e-30) / math.log(min(self.tolerance + 1e-30, 0.5)))
                latest = next(iterates)
                x = select(running, latest.x, x)
                residual = select(running, latest.residual.flatten(), residual)
                if dual is not None and latest.dual is not None:
                    dual = select(running, latest.dual, dual)
                counts += running
        return Solution(x, counts, residual, residual <= self.tolerance, dual)


def lasting(callback: Callback | None) -> Callback | None:
    """For a method that makes several solves: once the callback ends one, it ends all the rest."""
    if callback is None:
        return None
    ended = False

    def ask(x: Tensor) -> bool:
        nonlocal ended
        ended = ended or bool(callback(x))
        return ended

    return ask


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
    variation = norm(x - x.mean(tuple(range(2, x.ndim)), keepdim=True))
    return length / (variation + 3e5 * torch.finfo(x.dtype).eps * norm(x) + 1e-4)
