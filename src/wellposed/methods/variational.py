import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from wellposed.arrays import Map, in_precision, magnitude, per_item
from wellposed.errors import InputError, positive
from wellposed.methods.base import Reconstructor, warn_if_unconverged
from wellposed.methods.caps import Cap, Shrink, TowardData
from wellposed.methods.certificate import Certificate
from wellposed.methods.minimize import NonSmooth, Smooth
from wellposed.methods.objective import Objective
from wellposed.operators import Blur, Identity, Operator, Weighted
from wellposed.operators.fourier import fourier_filter
from wellposed.operators.weighted import unweighted
from wellposed.regularizers import Regularizer, TotalVariation
from wellposed.solvers import Solution, Stop, implicit


class Variational(Reconstructor):
    """x = argmin ½‖Ax − y‖²/‖A‖² + weight·R(x), with R(x) = scale²·regularizer(x/scale).

    `max_gain` adds the quadratic term that proves that gain, for a convex regularizer; what it
    shrinks, it shrinks toward `anchor`. `frame` returns only the frame of an open blur's scene.
    The solver works in float32 unless that is too coarse for the data or the `tolerance`.
    """

    def __init__(
        self,
        A: Operator,
        regularizer: Regularizer,
        weight: float,
        *,
        scale: float = 1,
        nonnegative: bool = False,
        max_gain: float | None = None,
        anchor: float = 0,
        frame: bool = False,
        tolerance: float | None = None,
        iterations: int | None = None,
        derivative_stop: Stop | None = None,
    ) -> None:
        super().__init__(A)
        self.regularizer, self.nonnegative, self.frame = regularizer, nonnegative, frame
        self.weight = positive(weight, "the weight", or_zero=True)
        self.scale = positive(scale, "the scale")
        if tolerance is None:
            tolerance = 1e-5 if regularizer.quadratic and not nonnegative else regularizer.tolerance
        tight = positive(tolerance, "the tolerance") < 1e-5
        self.stop = Stop(tolerance, iterations or (20_000 if tight else regularizer.iterations))
        self.derivative_stop = derivative_stop or replace(self.stop, tolerance=10 * tolerance)
        self._cached_spectrum: Tensor | None = None
        self._filters: dict[tuple[torch.dtype, torch.device], Map] = {}

        gain = math.inf if max_gain is None else max_gain
        if gain != math.inf:
            positive(gain, "the maximum gain")
            if not regularizer.convex:
                raise InputError("a maximum gain can be proved only for a convex regularizer")
        # In denoising, the data term's curvature of 1 can outweigh a prior's negative curvature.
        convex, floor = regularizer.convex, self.weight * regularizer.strong_convexity
        if not convex and isinstance(A, Identity):
            lowest = -self.weight * regularizer.weak_convexity(A.image_shape)
            convex, floor = (True, lowest) if lowest > -1 else (False, 0)
        self.convex = convex
        cap: Cap = Shrink(A, math.inf, floor)
        if gain < cap.gain * (1 - 1e-12):
            all_seen = isinstance(A, Blur) and (frame or A.boundary != "open")
            if isinstance(A, Blur) and all_seen and TowardData.suits(A, gain):
                cap = TowardData(A, gain)
            else:
                cap = Shrink(A, gain, floor, anchor)
        self.cap = cap
        periodic = A.circulant and cap.circulant and regularizer.circulant
        self.is_convolution = periodic and not nonnegative and not self._learning()

    def view(self, x: Tensor) -> Tensor:
        blur = unweighted(self.operator)
        return blur.frame(x) if self.frame and isinstance(blur, Blur) else x

    def _precision(self, y: Tensor) -> torch.dtype:
        if self.stop.tolerance < 1e-5 or has_bright_background(self.operator, y):
            return torch.float64
        return torch.float32

    def _learning(self) -> bool:
        return any(parameter.requires_grad for parameter in self.regularizer.parameters())

    def _spectrum(self) -> Tensor:
        if self._cached_spectrum is None or self._learning():
            self._cached_spectrum = self.regularizer.spectrum(self.operator.grid)
        return self._cached_spectrum

    def _minimizer(self, y: Tensor) -> Smooth | NonSmooth:
        objective = Objective.of(self.cap, self.regularizer, self.weight, self.scale, y)
        kind = NonSmooth if isinstance(self.regularizer, TotalVariation) else Smooth
        return kind(objective, self.nonnegative, self._spectrum())

    @cached_property
    @torch.inference_mode(False)
    def _response(self) -> Tensor:
        """Of a method that is a convolution: Aᵀ over the objective's curvature."""
        A = self.operator
        impulse = torch.zeros(A.data_shape, dtype=torch.float64)
        impulse[0, 0] = 1 / A.norm**2
        curvature = self.cap.spectrum() + self.weight * self._spectrum()
        return torch.where(curvature > 1e-14, torch.fft.rfft2(A.adjoint(impulse)) / curvature, 0)

    def _filter(self, y: Tensor) -> Tensor:
        with torch.inference_mode(False):
            if (key := (y.dtype, y.device)) not in self._filters:
                self._filters[key] = fourier_filter(self._response, self.operator.grid, y)
        return self._filters[key](y)

    def solve(self, y: Tensor, start: Tensor | None = None) -> Solution:
        """`start` changes the result only within the tolerance."""
        if self.is_convolution:
            return Solution.exact(self._filter(y))
        working = in_precision(y, self._precision(y))
        with torch.no_grad():
            minimizer = self._minimizer(working)
            unit = minimizer.objective.unit
            solution = minimizer.solve(self.stop, None if start is None else start.to(unit) / unit)
        x = solution.x
        learning = self._learning()
        if torch.is_grad_enabled() and (y.requires_grad or learning):
            gradient = torch.zeros_like(x)  # only its dependence on y and the parameters matters
            if y.requires_grad:
                gradient = -self.operator.adjoint(working) / self.operator.norm**2 / unit
            if learning:
                scale = minimizer.objective.scale
                gradient = gradient + self.weight * scale * self.regularizer.gradient(x / scale)

            def solve_hessian(v: Tensor) -> Tensor:
                size = per_item(magnitude(v), v)
                derivative = minimizer.solve_hessian(solution, v / size, self.derivative_stop)
                warn_if_unconverged(derivative)
                return derivative.x * size

            x = implicit(x, gradient, solve_hessian)
        return replace(solution, x=(x * unit).to(y.dtype.to_real()))

    def solve_with_slack(self, y: Tensor) -> tuple[Solution, Tensor]:
        solution = self.solve(y)
        return solution, self.slack(y, solution)

    @torch.no_grad()
    def slack(self, y: Tensor, solution: Solution) -> Tensor:
        """For each item, a proved bound on the distance of `solution` from the minimizer."""
        if not self.convex:
            return torch.full((len(y),), math.inf, dtype=torch.float64)
        if self.is_convolution:
            return torch.zeros(len(y), dtype=torch.float64)
        minimizer = self._minimizer(in_precision(y, torch.float64))
        unit = minimizer.objective.unit
        dual = None if solution.dual is None else solution.dual.double()
        residual, gap = minimizer.optimality(replace(solution, x=solution.x / unit, dual=dual))
        if self.nonnegative:
            residual = torch.where(solution.x > 0, residual, residual.clamp_max(0))
        return (self.cap.slack(residual, gap) * unit.flatten()).cpu()

    @cached_property
    def certificate(self) -> Certificate | None:
        if not self.convex:
            return None
        gain, reason = self.cap.gain, "the image minimizes a convex objective"
        if math.isfinite(gain):
            reason += " whose quadratic part bounds how far the minimizer can move"
        if self.is_convolution:
            gain = self.operator.norm * float(self._response.abs().max())
            reason = "the method is a convolution, and this is its largest frequency response"
        assumptions = ("the operator is linear and its adjoint exact", "every setting stays fixed")
        measured = self.cap.measured_gain if self.regularizer.convex else gain
        return Certificate(gain, reason, assumptions, measured)


class Sharpened(Variational):
    """For a prior that is not convex: the local minimizer below the result of a convex method."""

    def __init__(self, first: Reconstructor, *arguments: Any, **settings: Any) -> None:
        super().__init__(first.operator, *arguments, **settings)
        self.first = first

    def solve(self, y: Tensor, start: Tensor | None = None) -> Solution:
        return super().solve(y, self.first.solve(y.detach()).x.detach() if start is None else start)


def has_bright_background(A: Operator, y: Tensor) -> bool:
    """Whether some item varies by so little of its level that float32 would blur the details."""
    values = y.detach()[..., A.weights.to(y.device) != 0] if isinstance(A, Weighted) else y.detach()
    values = values.flatten(1) / magnitude(values)[:, None]
    return bool((values.std(1, correction=0) < 0.05 * values.mean(1).abs()).any())
