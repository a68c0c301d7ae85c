"""The convergence rate of a convex regularizer, against its theorem (docs/adversarial.md)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor, leading_shape, seeded, white_noise
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.bregman import bregman, convex_method
from wellposed.methods.pseudo_inverse import DAMPING
from wellposed.methods.variational import Variational
from wellposed.solvers import Stop, cg
from wellposed.stability.subject import flat, inner

NOISES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4)  # ‖e‖/‖Ax‖; the rate is a limit, and larger noise saturates


@dataclass(frozen=True)
class Curve:
    """For one reference image x with ∇R(x) = Aᵀw + r, where ‖A‖ = 1. Lists run over δ."""

    image: np.ndarray
    gradient_norm: float
    source_norm: float  # ‖w‖
    defect: float  # ‖r‖
    delta: list[float]
    distance: list[float]  # R(x_λ) − R(x) − ⟨∇R(x), x_λ − x⟩
    bound: list[float]  # (δ + λ‖w‖)²/4λ + ‖r‖·‖x_λ − x‖

    @property
    def slope(self) -> float:
        """Of log distance against log δ. The source condition promises at least 1."""
        return float(
            np.polyfit(np.log(self.delta), np.log(np.maximum(self.distance, 1e-300)), 1)[0]
        )

    @property
    def holds(self) -> bool:
        return all(d <= b for d, b in zip(self.distance, self.bound, strict=True))


@dataclass(frozen=True)
class Rate:
    """One image's curves: to the truth, and to the R-minimizing solution of Ax = y⁰."""

    truth: Curve
    minimizing: Curve
    misfit: float  # ‖A·minimizing − y⁰‖/‖y⁰‖


@torch.no_grad()
def convergence_rate(
    method: Reconstructor,
    images: Array,
    *,
    noises: Sequence[float] = NOISES,
    bregman_steps: int = 10,
    tolerance: float = 2e-5,
    iterations: int = 500,
    seed: int = 0,
) -> list[Rate]:
    """Measure the Bregman distance against the noise norm δ, with λ = δ/‖w‖ and no gain cap.

    Only the method's operator, regularizer and scale are used, and its weight to find the
    R-minimizing solution, by Bregman iteration on the clean data.
    """
    given = convex_method(method)
    A, R, scale = given.operator, given.regularizer, given.scale
    if R.split is not None:
        raise InputError("the rate check needs a regularizer with a gradient")
    stack = as_tensor(images, "the set of images").to(A.image_space.dtype(torch.float64))
    leading_shape(stack, A.image_shape, "the set of images")

    def solver(weight: float) -> Variational:
        return Variational(A, R, weight, scale=scale, tolerance=tolerance, iterations=iterations)

    def value(x: Tensor) -> float:
        return scale**2 * float(R(x / scale))

    def curve(x: Tensor, w: Tensor | None = None) -> Curve:
        g, clean = scale * R.gradient(x / scale), A.forward(x)
        if w is None:  # w = (AAᵀ + a)⁻¹Ag, by way of the same system in image space
            w = A.forward(_damped_inverse(given, g)) / A.norm
        source, defect = float(flat(w).norm()), float((g - A.adjoint(w) / A.norm).norm())
        direction, rows = white_noise(clean, seeded(seed)), []
        for noise in noises:
            e = direction * (noise * flat(clean).norm() / flat(direction).norm())
            delta = float(flat(e).norm()) / A.norm
            weight = delta / (source or 1)
            d = solver(weight).solve(clean + e, start=x).x - x
            bound = (delta + weight * source) ** 2 / (4 * weight) + defect * float(d.norm())
            rows.append((delta, value(x + d) - value(x) - inner(g, d), bound))
        return Curve(
            x[0, 0].cpu().numpy(),
            float(g.norm()),
            source,
            defect,
            *map(list, zip(*rows, strict=True)),
        )

    rates = []
    for x in stack.reshape(-1, 1, 1, *A.image_shape):
        clean = A.forward(x)
        *_, (target, solution) = islice(bregman(solver(given.weight), clean), bregman_steps)
        reached = A.forward(solution.x)
        # Its optimality condition, ∇R(x) = Aᵀ(b − Ax)/λ, is the source condition.
        minimizing = curve(solution.x, (target - reached) / (A.norm * given.weight))
        rates.append(
            Rate(curve(x), minimizing, float(flat(reached - clean).norm() / flat(clean).norm()))
        )
    return rates


def _damped_inverse(method: Variational, g: Tensor) -> Tensor:
    A = method.operator
    inverse = A.grid_space.filter(1 / (A.spectrum + DAMPING), g)
    return cg(lambda v: A.adjoint(A.forward(v)) / A.norm**2 + DAMPING * v, g, Stop(1e-4), inverse).x
