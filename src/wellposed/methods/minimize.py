"""Which solver minimizes an objective, and how to differentiate what it finds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from wellposed.arrays import Map, product, ratio
from wellposed.methods.objective import FAINT, Objective
from wellposed.methods.tempered import Tempered
from wellposed.regularizers.base import SumOfNorms
from wellposed.solvers import (
    Solution,
    Stop,
    accelerated_gradient,
    cg,
    primal_dual,
    projected_gradient,
    quasi_newton,
)
from wellposed.solvers.multipliers import Bound
from wellposed.solvers.primal_dual import majorizing
from wellposed.solvers.solution import Iterate

STIFFNESS = 0.4  # of a prior on a blurred volume, over that on a flat one
LONGEST_STEP = 100  # times a plain one, in the first guess at such a volume


class Smooth:
    """A differentiable regularizer: conjugate gradients, L-BFGS or Nesterov."""

    def __init__(self, objective: Objective, nonnegative: bool, spectrum: Tensor) -> None:
        self.objective, self.nonnegative = objective, nonnegative
        self.linear = objective.regularizer.quadratic and not nonnegative
        # A ridge prior is flatter on real images than on the flat one that `spectrum` describes.
        flattening = 1 if objective.regularizer.quadratic else 0.7
        self.prior = prior = objective.weight * spectrum * flattening
        self.bound: Bound | None = None
        rho = 0.0
        if nonnegative:  # as stiff as the objective's softer directions
            rho = 0.5 * _soft_curvature(objective.cap.spectrum() + prior) + 1e-6
            cover = objective.unit.new_ones(()) if objective.cover is None else objective.cover
            self.bound = Bound(rho * cover.clamp_min(FAINT), objective.lower)
        self.precondition = objective.inverse(prior, rho)

    def solve(self, stop: Stop, start: Tensor | None) -> Solution:
        f = self.objective
        if self.linear:
            flat = f.flat()
            start = None if start is None else start - flat
            stop = _converting(stop, lambda change, _: change + flat)
            solution = cg(f.hessian(flat), -f.gradient(flat), stop, self.precondition, start)
            return replace(solution, x=solution.x + flat)
        if start is None:
            prior = f.filter(self.prior)
            start = _first_guess(f, lambda v: f.curvature(v) + prior(v), self.precondition)
        solver = quasi_newton if f.regularizer.smooth else accelerated_gradient
        return solver(f.gradient, start, stop, self.precondition, self.bound)

    def solve_hessian(self, solution: Solution, v: Tensor, stop: Stop) -> Solution:
        return _solve_free(self.objective, self.nonnegative, solution.x, v, stop, self.precondition)


class Lean:
    """A smooth regularizer of a volume, under a data term whose curvature is at most `ceiling`."""

    def __init__(self, objective: Objective, nonnegative: bool, ceiling: float) -> None:
        self.objective, self.nonnegative, self.ceiling = objective, nonnegative, ceiling

    def solve(self, stop: Stop, start: Tensor | None) -> Solution:
        f, lower = self.objective, None
        if self.nonnegative:
            lower = torch.zeros_like(f.unit) if f.lower is None else f.lower
        start = self._first_guess() if start is None else start.clone()
        return projected_gradient(f.gradient, start, stop, self.ceiling, lower)

    def _first_guess(self) -> Tensor:
        """In a scan, each voxel gets the mean along its rays, however few those are."""
        f = self.objective
        if f.A.is_local:
            blurred = f.A.scene(f.target).clone()
            return blurred.sub_(self._wiener_step(blurred)) if f.A.psf_width else blurred
        cover = f.A.adjoint(f.A.forward(torch.ones_like(f.like[:1, :1])) / f.A.norm)
        return ratio(f.A.adjoint(f.target), cover)

    def _wiener_step(self, x: Tensor) -> Tensor:
        """Newton's step for a quadratic prior, which is worth about ten plain ones."""
        f = self.objective
        prior = STIFFNESS * f.weight * f.regularizer.spectrum(f.A.grid)
        curvature = prior.add_(f.cap.spectrum()).add_(self.ceiling / LONGEST_STEP)
        return f.filter(curvature.reciprocal_())(f.data_gradient(x))

    def solve_hessian(self, solution: Solution, v: Tensor, stop: Stop) -> Solution:
        f, x = self.objective, solution.x
        return _solve_free(f, self.nonnegative, x, v, stop, lambda r: r / self.ceiling)


def _solve_free(
    f: Objective, nonnegative: bool, x: Tensor, v: Tensor, stop: Stop, inverse: Map
) -> Solution:
    """∇²f(x)⁻¹·v. Pixels at their bound do not move, so the system is that of the free ones."""
    H, solve = f.hessian(x), partial(cg, stop=stop, indefinite=not f.regularizer.convex)
    if not nonnegative:
        return solve(H, v, precondition=inverse)
    free = f.is_above_bound(x).to(v.dtype)
    return solve(lambda u: free * H(u), free * v, precondition=lambda r: free * inverse(r))


@dataclass(frozen=True)
class _Split:
    """radius·R(x) as max ⟨p, Kx⟩ over ‖p‖ ≤ radius, and the bound as max ⟨n, x − lower⟩ over n ≤ 0.

    The dual variable holds the `channels` of p, and then those of n.
    """

    prior: SumOfNorms
    radius: Tensor
    sigma: Tensor
    channels: int
    nonnegative: bool
    offset: Tensor | float  # σ·lower

    def K(self, x: Tensor) -> Tensor:
        return torch.cat([self.prior.K(x), x], 1) if self.nonnegative else self.prior.K(x)

    def KT(self, dual: Tensor) -> Tensor:
        p, n = self.parts(dual)
        return self.prior.KT(p) + n if self.nonnegative else self.prior.KT(p)

    def parts(self, dual: Tensor) -> tuple[Tensor, Tensor]:
        return dual[:, : self.channels], dual[:, self.channels :]

    def excess(self, p: Tensor) -> Tensor:
        return (product(p, p).sum(1, keepdim=True).sqrt_() / self.radius).clamp_(min=1)

    def project(self, dual: Tensor) -> Tensor:
        p, n = self.parts(dual)
        p = p / self.excess(p)
        return torch.cat([p, (n - self.offset).clamp_max(0)], 1) if self.nonnegative else p


class _LinearizedSplit:
    """`split`, with its projection replaced by the derivative at the solution."""

    def __init__(self, split: _Split, x: Tensor, dual: Tensor) -> None:
        self.sigma, self.K, self.KT, self.parts = split.sigma, split.K, split.KT, split.parts
        p, n = split.parts(dual + split.sigma * split.K(x))
        self.excess, self.held = split.excess(p), (n - split.offset).real < 0
        self.normal = p / (self.excess * split.radius) * (self.excess > 1)

    def project(self, dual: Tensor) -> Tensor:
        p, n = self.parts(dual)
        p = p - self.normal * product(self.normal, p).sum(1, keepdim=True)
        return torch.cat([p / self.excess, n * self.held], 1)


class NonSmooth:
    """A regularizer that has a split, such as total variation: the primal-dual method."""

    def __init__(
        self, objective: Objective, nonnegative: bool, spectrum: Tensor, prior: SumOfNorms
    ) -> None:
        self.objective, self.nonnegative = objective, nonnegative
        b = objective.A.adjoint(objective.target) / objective.A.norm
        radius = (objective.weight * objective.scale).clamp_min(1e-12)
        contrast = b.std(tuple(range(1, b.ndim)), correction=0, keepdim=True).clamp_min(1e-4)
        sigma = 2 * radius / contrast + 0.07 * (radius / contrast).sqrt()  # found by trial
        floor = torch.zeros_like(sigma)
        if nonnegative:  # a faint prior has a small σ, which must not hold the constraint back
            floor = (sigma / 2).clamp_min(0.1 * _soft_curvature(objective.cap.spectrum()))
        channels = prior.K(b[:1]).shape[1]
        steps = [sigma] * channels + ([floor] * b.shape[1] if nonnegative else [])
        offset = 0.0 if objective.lower is None else floor * objective.lower
        sigmas = torch.cat(steps, 1)
        self.split = _Split(prior, prior.weigh(radius), sigmas, channels, nonnegative, offset)
        self.inverse = objective.inverse(sigma * spectrum.to(sigma) + floor)
        self.precondition: Map | None = None

    def _stiffness(self, v: Tensor) -> Tensor:
        return self.objective.curvature(v) + self.split.KT(self.split.sigma * self.split.K(v))

    def _majorizer(self) -> Map:
        if self.precondition is None:
            self.precondition = majorizing(self.inverse, self._stiffness, self.objective.like)
        return self.precondition

    def solve(self, stop: Stop, start: Tensor | None) -> Solution:
        f, precondition = self.objective, self._majorizer()
        start = _first_guess(f, self._stiffness, precondition) if start is None else start
        stop = _converting(stop, self._feasible)
        solution = primal_dual(f.data_gradient, self.split, start, stop, precondition)
        return replace(solution, x=self._feasible(solution.x, solution.dual))

    def _feasible(self, x: Tensor, dual: Tensor | None) -> Tensor:
        """The image that is at the bound where the constraint pushes."""
        if not self.nonnegative:
            return x
        lower = self.objective.lower
        lower = torch.zeros_like(self.objective.unit) if lower is None else lower
        if dual is None:
            return x.maximum(lower)
        return torch.where(self.split.parts(dual)[1] == 0, x.maximum(lower), lower)

    def solve_hessian(self, solution: Solution, v: Tensor, stop: Stop) -> Solution:
        assert solution.dual is not None
        split = _LinearizedSplit(self.split, solution.x, solution.dual)
        f, precondition = self.objective, self._majorizer()
        return primal_dual(lambda u: f.curvature(u) - v, split, precondition(v), stop, precondition)


Minimizer = Smooth | Lean | NonSmooth


def minimizer(f: Objective, nonnegative: bool, spectrum: Callable[[], Tensor]) -> Minimizer:
    """`spectrum` gives the regularizer's, on the operator's grid."""
    R = f.regularizer
    if R.split is not None:
        return NonSmooth(f, nonnegative, spectrum(), R.split)
    if R.smooth and not R.quadratic:
        if isinstance(f.cap, Tempered):
            return Lean(f, nonnegative, min(f.cap.ceiling, 1))
        if f.A.is_isometry and f.A.image_space.rank == 3:
            return Lean(f, nonnegative, 1)
    return Smooth(f, nonnegative, spectrum())


def _converting(stop: Stop, to_image: Callable[[Tensor, Tensor | None], Tensor]) -> Stop:
    """For a solver whose variable and dual are not yet the image, which others are to see."""
    watch, check = stop.callback, stop.check

    def check_image(iterate: Iterate, is_due: Tensor) -> Tensor:
        assert check is not None
        if is_due.any():
            point = None if iterate.dual is None else iterate.x
            iterate = iterate._replace(x=to_image(iterate.x, iterate.dual), point=point)
        return check(iterate, is_due)

    callback = watch and (lambda x: watch(to_image(x, None)))
    return replace(stop, callback=callback, check=check and check_image)


def _soft_curvature(spectrum: Tensor) -> float:
    """The curvature below which a twentieth of the frequencies lie."""
    return float(spectrum.flatten().kthvalue(1 + spectrum.numel() // 20)[0])


def _first_guess(f: Objective, H: Map, precondition: Map) -> Tensor:
    """A few steps on a quadratic model. Ringing in the start would take long to wear off."""
    flat = f.flat()
    return flat + cg(H, -f.data_gradient(flat), Stop(0.01, 8), precondition).x
