"""Bregman iteration (Osher, Burger, Goldfarb, Xu and Yin 2005)."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from wellposed.arrays import in_float64
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.methods.variational import Variational
from wellposed.solvers import Callback, Solution
from wellposed.solvers.solution import lasting

MOST_STEPS = 50


def bregman(
    method: Variational, y: Tensor, start: Tensor | None = None, callback: Callback | None = None
) -> Iterator[tuple[Tensor, Solution]]:
    """Yield (bₖ, xₖ), where xₖ = method(bₖ), b₁ = y and bₖ₊₁ = bₖ + y − A xₖ.

    Adding the residual back restores the contrast that the regularizer removed. The iterates
    go on to fit the noise, so the caller stops when the residual reaches the noise level.
    """
    target, x, callback = y, start, lasting(callback)
    while True:
        solution = method.solve(target, None if x is None else x.detach(), callback)
        yield target, solution
        x = solution.x
        target = target + y - method.operator.forward(x)


@torch.no_grad()
def steps_to_noise(
    method: Variational, y: Tensor, noise_norm: float, most: int = MOST_STEPS
) -> int:
    """The first step whose residual, over all of y, is at most the noise's norm."""
    for step, (_, solution) in enumerate(islice(bregman(method, y), most), 1):
        if in_float64(y - method.operator.forward(solution.x)).norm() <= noise_norm:
            return step
    return most


def convex_method(method: Reconstructor) -> Variational:
    variational = method.as_variational() if isinstance(method, Reconstructor) else None
    if variational is None or not variational.regularizer.convex:
        raise InputError("Bregman iteration needs a variational method with a convex regularizer")
    return variational


class Bregman(Reconstructor):
    """A fixed number of Bregman steps on a convex method. Each adds that method's gain."""

    def __init__(self, method: Reconstructor, steps: int) -> None:
        if steps < 1:
            raise InputError(f"Bregman iteration takes at least one step, not {steps}")
        super().__init__(method.operator)
        self.method, self.steps = convex_method(method), steps
        self.frame = self.method.frame

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        steps = list(islice(bregman(self.method, y, start, callback), self.steps))
        solutions = [solution for _, solution in steps]
        return replace(
            solutions[-1],
            iterations=torch.stack([each.iterations for each in solutions]).sum(0),
            converged=torch.stack([each.converged for each in solutions]).all(0),
            slack=self._slack(steps) if with_slack else None,
        )

    def _slack(self, steps: list[tuple[Tensor, Solution]]) -> Tensor:
        """An earlier step's error moves the next step's data by its measured part."""
        *earlier, last = (self.method.slack(target, solution) for target, solution in steps)
        cap = self.method.cap
        carried = sum(earlier, torch.zeros_like(last))
        if not math.isfinite(cap.gain):
            return torch.where(carried > 0, math.inf, last)
        return last + cap.gain * math.sqrt(cap.lowest * cap.measured_gain) * carried

    @property
    def certificate(self) -> Certificate | None:
        one = self.method.certificate
        if one is None or one.measured_gain is None:
            return None
        return replace(
            one,
            gain=self.steps * one.gain,
            measured_gain=self.steps * one.measured_gain,
            reason=f"each of {self.steps} Bregman steps adds one solve's gain; {one.reason}",
        )
