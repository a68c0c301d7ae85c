import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from wellposed.arrays import (
    Map,
    full_precision,
    has_float64,
    in_float64,
    in_precision,
    magnitude,
    per_item,
)
from wellposed.errors import InputError, positive
from wellposed.methods.base import Reconstructor, warn_if_unconverged
from wellposed.methods.caps import cap_for
from wellposed.methods.certificate import Certificate
from wellposed.methods.minimize import NonSmooth, Smooth, minimizer
from wellposed.methods.objective import Objective
from wellposed.operators import Operator
from wellposed.regularizers import Regularizer
from wellposed.solvers import Callback, Solution, Stop, implicit
from wellposed.solvers.solution import lasting


class Variational(Reconstructor):
    """x = argmin ½‖Ax − y‖²/‖A‖² + weight·R(x), with R(x) = scale²·regularizer(x/scale).

    `max_gain` adds the quadratic term that proves that gain, for a convex regularizer; what it
    shrinks, it shrinks toward `anchor`. `frame` returns only the frame of an open blur's scene.
    A regularizer that is not convex has many minimizers, and `start_from` is a method whose image
    the solver descends from. `above` is an image, (1, channels, ...), that takes the place of zero
    in the constraint `nonnegative`. The solver works in float32 unless that is too coarse for the
    data or the `tolerance`.
    """

    def __init__(
        self,
        A: Operator,
        regularizer: Regularizer,
        weight: float,
        *,
        scale: float = 1,
        nonnegative: bool = False,
        above: Tensor | None = None,
        max_gain: float | None = None,
        anchor: complex = 0,
        frame: bool = False,
        tolerance: float | None = None,
        iterations: int | None = None,
        derivative_stop: Stop | None = None,
        start_from: Reconstructor | None = None,
    ) -> None:
        super().__init__(A)
        if nonnegative and A.image_space.complex:
            raise InputError("a complex image cannot be non-negative: leave that option out")
        self.regularizer = regularizer = regularizer.on(A.image_space)
        self.nonnegative, self.frame, self.start_from = nonnegative, frame, start_from
        self.above = above if nonnegative else None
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
        convex, curvature = regularizer.convex, self.weight * regularizer.strong_convexity
        if not convex and A.is_isometry:
            lowest = -self.weight * regularizer.weak_convexity(A.image_shape)
            convex, curvature = (True, lowest) if lowest > -1 else (False, 0)
        self.convex, self.cap = convex, cap_for(A, gain, curvature, anchor, frame)
        periodic = A.circulant and self.cap.circulant and regularizer.circulant
        self.is_convolution = periodic and not nonnegative and not self._learning()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_filters": {}}

    def as_variational(self) -> Variational:
        return self

    def _precision(self, y: Tensor) -> torch.dtype:
        if self.stop.tolerance < 1e-5 or needs_float64(self.operator, y):
            return torch.float64
        return torch.float32

    def _learning(self) -> bool:
        return any(parameter.requires_grad for parameter in self.regularizer.parameters())

    def _spectrum(self) -> Tensor:
        if self._cached_spectrum is None or self._learning():
            space = self.operator.grid_space
            self._cached_spectrum = space.from_real(self.regularizer.spectrum(space.shape))
        return self._cached_spectrum

    def _minimizer(self, y: Tensor) -> Smooth | NonSmooth:
        objective = Objective.of(self.cap, self.regularizer, self.weight, self.scale, y, self.above)
        return minimizer(objective, self.nonnegative, self._spectrum())

    @cached_property
    @torch.inference_mode(False)
    def _response(self) -> Tensor:
        """Of a method that is a convolution: Aᵀ over the objective's curvature."""
        A = self.operator
        impulse = torch.zeros(A.data_shape, dtype=torch.float64)
        impulse.view(-1)[0] = 1 / A.norm**2
        curvature = self.cap.spectrum() + self.weight * self._spectrum()
        return torch.where(curvature > 1e-14, A.grid_space.fft(A.adjoint(impulse)) / curvature, 0)

    def _filter(self, y: Tensor) -> Tensor:
        with torch.inference_mode(False):
            if (key := (y.dtype, y.device)) not in self._filters:
                self._filters[key] = self.operator.grid_space.filter(self._response, y)
        return self._filters[key](y)

    @full_precision
    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        """For a convex regularizer, `start` changes the result only within the tolerance."""
        if self.is_convolution:
            return Solution.exact(self._filter(y))
        precision = self._precision(y)
        if precision == torch.float64 and not has_float64(y.device):
            solution = self.solve(y.cpu(), start, callback, with_slack=with_slack)
            return replace(solution, residual=solution.residual.float(), dual=None).to(y.device)
        working, callback = in_precision(y, precision), lasting(callback)
        with torch.no_grad():
            if start is None and self.start_from is not None:
                start = self.start_from.solve(y, callback=callback).x
            solver = self._minimizer(working)
            unit, stop = solver.objective.unit, self.stop
            if start is not None:
                start = self.operator.scene(start).to(solver.objective.backprojection) / unit
            if callback is not None:
                stop = replace(stop, callback=lambda x: callback(x * unit))
            solution = solver.solve(stop, start)
        x = solution.x
        if torch.is_grad_enabled() and (y.requires_grad or self._learning()):
            x = self._differentiable(solver, solution, working)
        image = in_precision(x * unit, y.dtype)
        if self.above is not None:  # rounding must not move a pixel off its bound
            above = self.above.to(image)
            image = torch.where(solver.objective.is_above_bound(x), image.maximum(above), above)
        solution = replace(solution, x=image)
        return replace(solution, slack=self.slack(y, solution)) if with_slack else solution

    def _differentiable(self, solver: Smooth | NonSmooth, solution: Solution, y: Tensor) -> Tensor:
        """The solution's image, with its derivatives in y and in the regularizer's parameters."""
        A, x, objective = self.operator, solution.x, solver.objective
        gradient = torch.zeros_like(x)  # only its dependence on y and the parameters matters
        if y.requires_grad:
            gradient = -A.adjoint(y) / A.norm**2 / objective.unit
        if self._learning():
            prior = self.regularizer.gradient(x / objective.scale)
            gradient = gradient + self.weight * objective.scale * prior

        @full_precision
        def solve_hessian(v: Tensor) -> Tensor:
            size = per_item(magnitude(v), v)
            derivative = solver.solve_hessian(solution, v / size, self.derivative_stop)
            warn_if_unconverged(derivative)
            return derivative.x * size

        return implicit(x, gradient, solve_hessian)

    @torch.no_grad()
    def slack(self, y: Tensor, solution: Solution) -> Tensor:
        """For each item, a proved bound on the distance of `solution` from the minimizer."""
        if not self.convex:
            return torch.full((len(y),), math.inf, dtype=torch.float64)
        if self.is_convolution:
            return torch.zeros(len(y), dtype=torch.float64)
        y = in_float64(y)
        solver, solution = self._minimizer(y), solution.to(y.device)
        unit = solver.objective.unit
        dual = None if solution.dual is None else in_precision(solution.dual, torch.float64)
        residual, gap = solver.optimality(replace(solution, x=solution.x / unit, dual=dual))
        if self.nonnegative:
            is_free = solution.x > (0 if self.above is None else self.above.to(solution.x))
            residual = torch.where(is_free, residual, residual.clamp_max(0))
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


def needs_float64(A: Operator, y: Tensor) -> bool:
    """Whether float32 would blur some item's details on a bright level, or cannot hold its size."""
    mask = A.measured_mask
    values = y.detach() if mask is None else y.detach()[..., mask.to(y.device)]
    sizes = magnitude(values)
    values = values.flatten(1) / sizes[:, None]
    is_bright = values.std(1, correction=0) < 0.05 * values.mean(1).abs()
    return bool((is_bright | (sizes.log10().abs() > 30)).any())
