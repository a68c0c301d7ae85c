"""Rough reconstructors that go in front of a network (Evangelista et al. 2023, section 4)."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor

from wellposed.arrays import Map
from wellposed.errors import InputError, positive
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.methods.filters import LinearFilter, capped_wiener, filterable
from wellposed.methods.rounding import by_formula
from wellposed.methods.tikhonov import Tikhonov
from wellposed.operators import Operator, gaussian_psf
from wellposed.solvers import Callback, Solution, Stop, cgls
from wellposed.spaces import outer

MOST_STEPS = 1000
Schedule = list[tuple[float, float]]  # (momentum, step size) for each step


class CGLS(Reconstructor):
    """A few steps from zero toward Tikhonov's solution. Not linear in the data, so not proved."""

    def __init__(self, A: Operator, steps: float, weight: float = 1e-4) -> None:
        super().__init__(A)
        self.stop = Stop(0, _whole(steps))
        self.weight = positive(weight, "the weight", or_zero=True)

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        A = self.operator
        return Solution.exact(cgls(A, y, self.stop, self.weight * A.norm**2).x)


class Polynomial(Reconstructor):
    """x ← x + momentum·(x − x₋) + step·Aᵀ(y − Ax)/‖A‖², from zero: x = p(AᵀA)Aᵀy."""

    def __init__(self, A: Operator, schedule: Schedule) -> None:
        super().__init__(A)
        self.schedule = schedule
        self.bound = A.norm_bound if math.isfinite(A.norm_bound) else 1.01 * A.norm

    def _iterate(self, forward: Map, adjoint: Map, y: Tensor) -> Tensor:
        x = velocity = self.schedule[0][1] * adjoint(y)
        for momentum, step in self.schedule[1:]:
            velocity = momentum * velocity + step * adjoint(y - forward(x))
            x = x + velocity
        return x

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        A = self.operator
        formula = partial(self._iterate, A.forward, lambda r: A.adjoint(r) / self.bound**2)
        return by_formula(formula, y, math.inf, 1, math.inf, with_slack)

    @cached_property
    def certificate(self) -> Certificate | None:
        """The response to σ = cos φ is a trigonometric polynomial of degree under 2·steps, so it
        rises between the samples by less than the last factor (Ehlich and Zeller 1964)."""
        if not math.isfinite(self.operator.norm_bound):
            return None
        sigma = torch.linspace(
            0, torch.pi / 2, 64 * len(self.schedule) + 1, dtype=torch.float64
        ).cos()
        response = self._iterate(sigma.mul, sigma.mul, torch.ones_like(sigma))
        return Certificate(
            float(response.abs().max()) * self.operator.norm / self.bound / math.cos(math.pi / 127),
            "the method is a polynomial in AᵀA, and this bounds it over all singular values",
            ("the operator is linear and its adjoint exact",),
            floor=math.inf,
        )


def landweber(A: Operator, steps: float) -> Polynomial:
    """Plain gradient steps. The gain grows as their root."""
    return Polynomial(A, [(0, 1)] * _whole(steps))


def chebyshev(A: Operator, steps: float) -> Polynomial:
    """Two runs of Chebyshev's semi-iteration. The gain grows in proportion to the steps.

    One run of k leaves the share sin((2k + 1)θ)/((2k + 1)·sin θ) of the error at σ = sin θ.
    The second run squares that, so nothing overshoots.
    """
    half, odd = divmod(_whole(steps), 2)
    run = [
        (max(2 * k - 3, 0) / (2 * k + 1), 4 * (2 * k - 1) / (2 * k + 1)) for k in range(1, half + 1)
    ]
    return Polynomial(A, run * 2 + [(0, 1)] * odd)


def capped(A: Operator, gain: float) -> Reconstructor:
    """A sharp linear reconstructor with at most this proved gain, for any operator."""
    positive(gain, "the maximum gain")
    if A.is_isometry:
        return LinearFilter(
            A, torch.full([1] * A.image_space.rank, min(gain, 1.0), dtype=torch.double)
        )
    if blur := filterable(A):
        return LinearFilter(blur, capped_wiener(blur, 0.01 / gain**2, gain))
    for steps in range(min(math.ceil(2.2 * gain), MOST_STEPS), 0, -1):
        if (proof := (method := chebyshev(A, steps)).certificate) is None:
            break
        if proof.gain <= gain:
            return method
    return Tikhonov(A, 1 / (2 * gain) ** 2)


def gaussian(A: Operator, sigma: float) -> LinearFilter:
    """For denoising, where there is no inverse to tame."""
    kernel = torch.from_numpy(gaussian_psf(sigma)).sum(0)
    return LinearFilter(A, outer([kernel] * A.image_space.rank))


STABILIZERS: dict[str, Callable[..., Reconstructor]] = {
    "cgls": CGLS,
    "landweber": landweber,
    "chebyshev": chebyshev,
    "capped": capped,
    "gaussian": gaussian,
}


def stabilizer(name: str, A: Operator) -> Reconstructor:
    """One of cgls:STEPS[:WEIGHT], landweber:STEPS, chebyshev:STEPS, capped:GAIN and
    gaussian:SIGMA."""
    try:
        kind, *numbers = name.split(":")
        return STABILIZERS[kind](A, *map(float, numbers))
    except InputError:
        raise
    except AttributeError, KeyError, TypeError, ValueError:
        raise InputError(
            "a stabilizer is cgls:STEPS[:WEIGHT], landweber:STEPS, chebyshev:STEPS, "
            f"capped:GAIN or gaussian:SIGMA, not {name!r}"
        ) from None


def _whole(steps: float) -> int:
    if not 1 <= steps <= MOST_STEPS or steps != int(steps):
        raise InputError(f"a stabilizer takes 1 to {MOST_STEPS} whole steps, not {steps:g}")
    return int(steps)
