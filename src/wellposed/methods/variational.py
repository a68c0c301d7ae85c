import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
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
from wellposed.methods.certificate import Certificate, allowed_slack, checked_floor
from wellposed.methods.minimize import Minimizer, minimizer
from wellposed.methods.objective import Objective, unit_of
from wellposed.methods.rounding import by_formula, convolution_roundings
from wellposed.methods.slack import Prover
from wellposed.methods.tempered import Tempered
from wellposed.operators import Operator
from wellposed.regularizers import Regularizer
from wellposed.solvers import Callback, Solution, Stop, implicit
from wellposed.solvers.solution import lasting

FLOAT32_LIMIT = 1e-5  # the lowest tolerance that float32 can meet
_tightening: ContextVar[tuple[float, list[Variational]] | None] = ContextVar("tight", default=None)


@contextmanager
def tightened(factor: float) -> Iterator[list[Variational]]:
    """Hold every solve within to this share of its usual tolerance, wherever in a method it lies.

    It yields a list of the methods that have iterated so far.
    """
    methods: list[Variational] = []
    token = _tightening.set((factor, methods))
    try:
        yield methods
    finally:
        _tightening.reset(token)


class Variational(Reconstructor):
    """x = argmin ½‖Ax − y‖²/‖A‖² + weight·R(x), with R(x) = scale²·regularizer(x/scale).

    `max_gain` adds the quadratic term that proves that gain, for a convex regularizer; what it
    shrinks, it shrinks toward `anchor`. `frame` returns only the frame of an open blur's scene.
    Under the blur of a volume, a `ceiling` limits the data term's curvature, and a constant `haze`
    is then taken from the data.
    A regularizer that is not convex has many minimizers, and `start_from` is a method whose image
    the solver descends from. `above` is an image, (1, channels, ...), that takes the place of zero
    in the constraint `nonnegative`. The solver works in float32 unless that is too coarse for the
    data or the `tolerance`. With a `floor`, which is a norm in the data's units, it also goes on
    until the certificate is proved of the computed image.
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
        ceiling: float | None = None,
        haze: float = 0,
        frame: bool = False,
        tolerance: float | None = None,
        floor: float = math.inf,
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
        tolerance = usual_tolerance(regularizer, nonnegative) if tolerance is None else tolerance
        self.stop = Stop(positive(tolerance, "the tolerance"), self._most(tolerance, iterations))
        self.derivative_stop = derivative_stop or replace(self.stop, tolerance=10 * tolerance)
        self.floor = checked_floor(floor)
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
        self.convex = convex
        if ceiling is None:
            self.cap = cap_for(A, gain, curvature, anchor, frame)
        else:
            self.cap = Tempered(A, positive(ceiling, "the ceiling"), gain, curvature, haze)
        periodic = A.circulant and self.cap.circulant and regularizer.circulant
        self.is_convolution = periodic and not nonnegative and not self._learning()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_filters": {}}

    def as_variational(self) -> Variational:
        return self

    def _most(self, tolerance: float, iterations: int | None) -> int:
        return iterations or (20_000 if tolerance < FLOAT32_LIMIT else self.regularizer.iterations)

    @cached_property
    def _gain(self) -> float:
        if self.is_convolution:
            return self.operator.norm * float(self._response.abs().max())
        return self.cap.gain if self.convex else math.inf

    @property
    def _allowed(self) -> float:
        return allowed_slack(self._gain, self.floor, self.operator.norm)

    def _learning(self) -> bool:
        return any(parameter.requires_grad for parameter in self.regularizer.parameters())

    def _spectrum(self) -> Tensor:
        if self._cached_spectrum is None or self._learning():
            space = self.operator.grid_space
            self._cached_spectrum = space.from_real(self.regularizer.spectrum(space.shape))
        return self._cached_spectrum

    def _objective(self, y: Tensor, unit: Tensor) -> Objective:
        R, y = self.regularizer, y.detach()
        return Objective.of(self.cap, R, self.weight, self.scale, y, unit, self.above)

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
            roundings = convolution_roundings(self.operator.image_space.pixels)
            norm = self._gain / self.operator.norm
            return by_formula(self._filter, y, roundings, norm, self._allowed, with_slack)
        stop = replace(self.stop, callback=lasting(callback))
        if (tightening := _tightening.get()) is not None:
            factor, methods = tightening
            stop = replace(stop, tolerance=min(stop.tolerance, factor * self.regularizer.tolerance))
            methods.append(self)
        if start is None and self.start_from is not None:
            with torch.no_grad():
                start = self.start_from.solve(y, callback=stop.callback).x
        if stop.tolerance < FLOAT32_LIMIT or needs_float64(self.operator, y):
            return self._solve_in(torch.float64, y, start, stop, with_slack).within(self._allowed)
        rough = self._solve_in(torch.float32, y, start, stop, with_slack)
        proved = rough.within(self._allowed)
        is_stuck = rough.converged & ~proved.converged & (rough.iterations < stop.iterations)
        if not is_stuck.any():
            return proved
        # It may be rounding that kept the solver from its floor.
        fine = self._solve_in(torch.float64, y, rough.x.detach(), stop, with_slack)
        return replace(fine, iterations=fine.iterations + rough.iterations).within(self._allowed)

    def _solve_in(
        self, precision: torch.dtype, y: Tensor, start: Tensor | None, stop: Stop, with_slack: bool
    ) -> Solution:
        if precision == torch.float64 and not has_float64(y.device):
            solution = self._solve_in(precision, y.cpu(), start, stop, with_slack)
            return replace(solution, residual=solution.residual.float(), dual=None).to(y.device)
        working = in_precision(y, precision)
        with torch.no_grad():
            unit = unit_of(self.operator, working)
            objective = self._objective(working, unit)
            solver = minimizer(objective, self.nonnegative, self._spectrum)
            to_image = partial(self._image, objective, y.dtype)

            def exact(items: Tensor) -> Objective:
                return self._objective(*(in_float64(t[items.to(t.device)]) for t in (y, unit)))

            prover = Prover(objective, exact, to_image, self.nonnegative, self._allowed)
            if start is not None:
                start = self.operator.scene(start).to(objective.like) / unit
            if (callback := stop.callback) is not None:
                stop = replace(stop, callback=lambda x: callback(x * unit))
            has_floor = self._allowed < math.inf
            solution = solver.solve(replace(stop, check=prover if has_floor else None), start)
            if has_floor or (with_slack and self.convex):
                solution = replace(solution, slack=prover.finish(solution.x, solution.dual))
            elif with_slack:
                solution = replace(solution, slack=torch.full_like(prover.slack, math.inf))
        x = solution.x
        if torch.is_grad_enabled() and (y.requires_grad or self._learning()):
            x = self._differentiable(solver, solution, working)
        return replace(solution, x=to_image(x))

    def _image(self, objective: Objective, dtype: torch.dtype, x: Tensor) -> Tensor:
        """From the solver's units and precision to the caller's."""
        image = in_precision(x * objective.unit, dtype)
        if self.above is None:
            return image
        above = self.above.to(image)  # rounding must not move a pixel off its bound
        return torch.where(objective.is_above_bound(x), image.maximum(above), above)

    def _differentiable(self, solver: Minimizer, solution: Solution, y: Tensor) -> Tensor:
        """The solution's image, with its derivatives in y and in the regularizer's parameters."""
        A, x, objective = self.operator, solution.x, solver.objective
        gradient = torch.zeros_like(x)  # only its dependence on y and the parameters matters
        if y.requires_grad:
            gradient = -A.adjoint(self.cap.temper(y)) / A.norm**2 / objective.unit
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

    @cached_property
    def certificate(self) -> Certificate | None:
        if not self.convex:
            return None
        reason = "the image minimizes a convex objective"
        if self.is_convolution:
            reason = "the method is a convolution, and this is its largest frequency response"
        elif math.isfinite(self._gain):
            reason += " whose quadratic part bounds how far the minimizer can move"
        assumptions = ("the operator is linear and its adjoint exact", "every setting stays fixed")
        measured = self.cap.measured_gain if self.regularizer.convex else self._gain
        return Certificate(self._gain, reason, assumptions, measured, floor=self.floor)


def usual_tolerance(regularizer: Regularizer, nonnegative: bool) -> float:
    return FLOAT32_LIMIT if regularizer.quadratic and not nonnegative else regularizer.tolerance


def needs_float64(A: Operator, y: Tensor) -> bool:
    """Whether float32 would blur some item's details on a bright level, or cannot hold its size."""
    mask = A.measured_mask
    values = y.detach() if mask is None else y.detach()[..., mask.to(y.device)]
    sizes = magnitude(values)
    values = values.flatten(1) / sizes[:, None]
    is_bright = values.std(1, correction=0) < 0.05 * values.mean(1).abs()
    return bool((is_bright | (sizes.log10().abs() > 30)).any())
