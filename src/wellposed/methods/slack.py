"""A proved bound on a computed image's distance from the exact minimizer (docs/guarantees.md)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, in_float64, norm, product
from wellposed.methods.objective import Objective
from wellposed.solvers.solution import Iterate

PATIENCE = 50  # checks without progress, beyond as many again as the last progress took


def slack(
    f: Objective, nonnegative: bool, x: Tensor, point: Tensor | None, dual: Tensor | None
) -> Tensor:
    """For each item, from a duality gap: ½·lowest·slack² ≥ F(x) − min F.

    The objective is bounded from below by its expansion around `point`. That may be any image,
    and the solver's own is better than x wherever x was moved onto the constraint.
    """
    if not f.cap.lowest:
        return x.new_full((len(x),), math.inf, dtype=torch.float64)
    gradient, gap = _smooth_minorant(f, x, dual)
    g = gradient(x)
    if point is not None:
        gap = gap + dot(g, x - point).flatten()
        g = gradient(point)
    gap = gap + _least_fall(f, nonnegative, x if point is None else point, g)
    return (2 * gap.clamp_min(0) / f.cap.lowest).sqrt()


def _least_fall(f: Objective, nonnegative: bool, point: Tensor, g: Tensor) -> Tensor:
    """The most that the objective can lie below its value at a point where its gradient is g."""
    if not nonnegative:
        return f.cap.squared_dual_norm(g) / 2
    height = point if f.lower is None else point - f.lower
    multiplier = g.sub(height, alpha=f.cap.lowest).clamp_(min=0)
    held = dot(multiplier, height).flatten()
    return f.cap.squared_dual_norm(multiplier.sub_(g)) / 2 + held


def _smooth_minorant(f: Objective, x: Tensor, dual: Tensor | None) -> tuple[Map, Tensor | float]:
    """The gradient of a smooth function below the objective, and how far below it that is at x.

    Of a sum of norms, ⟨p, Kx⟩ is one for any feasible p.
    """
    if (split := f.regularizer.split) is None:
        return f.gradient, 0.0
    assert dual is not None
    Kx, radius = split.K(x), split.weigh(f.weight * f.scale)
    p = dual[:, : Kx.shape[1]]
    lengths = product(p, p).sum(1, keepdim=True).sqrt()
    p = p * torch.where(lengths > radius, radius / lengths, 1)
    value = radius * product(Kx, Kx).sum(1, keepdim=True).sqrt()
    pull = split.KT(p)
    return lambda v: f.data_gradient(v) + pull, value.flatten(1).sum(1) - dot(p, Kx).flatten()


class Prover:
    """Lets each item of a solve stop once the slack of its image is proved to be `allowed`.

    A proof costs a few iterations, so it is tried only when a free estimate says that it will do.
    An item also stops when neither that estimate nor its residual falls any longer.
    """

    def __init__(
        self,
        objective: Objective,
        exact: Callable[[Tensor], Objective],
        to_image: Map,
        nonnegative: bool,
        allowed: float,
    ) -> None:
        """`exact` gives the objective of some items in float64, and `to_image` turns the solver's
        variable into the image that the caller gets, with all its rounding."""
        self.objective, self.exact, self.to_image = objective, exact, to_image
        self.nonnegative, self.allowed = nonnegative, allowed
        count = len(objective.unit)
        self.slack = torch.full((count,), math.nan, dtype=torch.float64)  # NaN until it is known
        self._bias = torch.zeros_like(self.slack)  # the last proof's slack over its estimate
        # Of the estimates, and of the solver's residuals:
        self._least = torch.full((2, count), math.inf, dtype=torch.float64)
        self._deadline = torch.zeros_like(self.slack)
        self._checks = 0

    def __call__(self, iterate: Iterate, is_due: Tensor) -> Tensor:
        self._checks += 1
        due = is_due.cpu()
        if not due.any():
            return is_due
        estimate = self._estimate(iterate)
        latest = torch.stack([estimate, iterate.residual.flatten().cpu().double()])
        has_fallen = due & (latest < 0.9 * self._least)
        self._least[has_fallen] = latest[has_fallen]
        self._deadline[has_fallen.any(0)] = 2 * self._checks + PATIENCE
        is_stuck = self._checks > self._deadline
        bias = self._bias if iterate.gradient is None else self._bias.clamp_min(1)
        tried = due & (is_stuck | (bias * estimate <= self.allowed))
        if not tried.any():
            return tried.to(is_due.device)
        found = torch.full_like(self.slack, math.inf)
        found[tried] = self._prove(iterate, tried)
        self._bias[tried] = 1.1 * (found / estimate)[tried]
        stops = tried & (is_stuck | (found <= self.allowed))
        self.slack[stops] = found[stops]
        return stops.to(is_due.device)

    def finish(self, x: Tensor, dual: Tensor | None) -> Tensor:
        """The slack of every item, including those that were never let go."""
        if (left := self.slack.isnan()).any():
            self.slack[left] = self._prove(Iterate(x, x, dual), left)
        return self.slack

    def _estimate(self, iterate: Iterate) -> Tensor:
        """The slack, as the solver's own numbers have it. Without a gradient, it has no unit."""
        if iterate.gradient is None or iterate.point is None:
            return iterate.residual.flatten().cpu().double()
        f = self.objective
        gap = _least_fall(f, self.nonnegative, iterate.point, iterate.gradient)
        gap = gap + dot(iterate.gradient, iterate.x - iterate.point).flatten()
        distance = (2 * gap.clamp_min(0) / f.cap.lowest).sqrt()
        return distance.cpu().double() * f.unit.flatten().cpu().double()

    def _prove(self, iterate: Iterate, items: Tensor) -> Tensor:
        f, image, point = self.exact(items), self.to_image(iterate.x), iterate.point
        is_rounded = image.dtype != iterate.x.dtype
        if point is not None and not is_rounded and not _is_far(iterate, items):
            point = None  # which saves a gradient
        elif point is None and is_rounded:
            point = iterate.x
        x, point, dual = (
            None if each is None else in_float64(each[items.to(each.device)])
            for each in (image, point, iterate.dual)
        )
        assert x is not None
        del image  # which is as large as a volume
        found = slack(f, self.nonnegative, x.div_(f.unit), point, dual) * f.unit.flatten()
        return found.nan_to_num(math.inf, math.inf).cpu()


def _is_far(iterate: Iterate, items: Tensor) -> bool:
    """Whether the move from the solver's point onto the constraint may spoil the gradient."""
    assert iterate.point is not None
    move = norm(iterate.x - iterate.point).flatten().cpu()[items]
    if iterate.gradient is None:
        return bool(move.any())
    is_free = iterate.x == iterate.point
    return bool((move > 0.1 * norm(iterate.gradient * is_free).flatten().cpu()[items]).any())
