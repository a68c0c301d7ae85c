"""Bregman iteration (Osher, Burger, Goldfarb, Xu and Yin 2005)."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from wellposed.arrays import in_float64, in_precision
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.methods.rounding import HEADROOM, rounding
from wellposed.methods.tempered import Tempered
from wellposed.methods.variational import Variational
from wellposed.solvers import Callback, Solution
from wellposed.solvers.solution import lasting

MOST_STEPS = 50


def bregman(
    method: Variational,
    y: Tensor,
    start: Tensor | None = None,
    callback: Callback | None = None,
    with_slack: bool = False,
) -> Iterator[tuple[Tensor, Solution]]:
    """Yield (bₖ, xₖ), where xₖ = method(bₖ), b₁ = y and bₖ₊₁ = bₖ + y − A xₖ.

    Adding the residual back restores the contrast that the regularizer removed. The iterates
    go on to fit the noise, so the caller stops when the residual reaches the noise level.
    """
    target, x, callback = y, start, lasting(callback)
    while True:
        start = None if x is None else x.detach()
        solution = method.solve(target, start, callback, with_slack=with_slack)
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
    if isinstance(variational.cap, Tempered):
        raise InputError("Bregman iteration needs a method without a ceiling")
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
        # The residuals add up in float64, so that no step amplifies another's rounding.
        steps = bregman(self.method, in_float64(y), start, callback, with_slack)
        *earlier, last = solutions = [solution for _, solution in islice(steps, self.steps)]
        x = in_precision(last.x, y.dtype)
        total = replace(
            last,
            x=x,
            iterations=torch.stack([each.iterations for each in solutions]).sum(0),
            residual=in_precision(last.residual, y.dtype),
            converged=torch.stack([each.converged for each in solutions]).all(0),
            dual=None,
        )
        for each in earlier:
            if each.slack is not None:
                total = total.loosened((self._carried * each.slack).nan_to_num(0, math.inf))
        return total.loosened(rounding(x)).to(y.device).within(self.allowed_slack)

    @property
    def _carried(self) -> float:
        """The share of a step's slack that reaches the last image, by way of the next data."""
        cap, proof = self.method.cap, self.method.certificate
        if self.method.is_convolution and proof is not None:
            return proof.gain  # as ‖Ad‖ ≤ ‖d‖
        if not math.isfinite(cap.gain) or cap.measured_gain is None:
            return math.inf
        return cap.gain * math.sqrt(cap.lowest * cap.measured_gain)

    @property
    def certificate(self) -> Certificate | None:
        one = self.method.certificate
        if one is None or one.measured_gain is None:
            return None
        # In float64, a convolution has next to no slack to carry.
        is_carried = math.isfinite(self._carried) and not self.method.is_convolution
        share = self._carried if is_carried else 1
        return replace(
            one,
            gain=self.steps * one.gain,
            floor=HEADROOM * one.floor * (1 + (self.steps - 1) * share) / self.steps,
            measured_gain=self.steps * one.measured_gain,
            reason=f"each of {self.steps} Bregman steps adds one solve's gain; {one.reason}",
        )
