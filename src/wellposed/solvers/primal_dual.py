from collections.abc import Iterator
from itertools import count
from typing import Protocol

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, norm, ratio, seeded, white_noise
from wellposed.solvers.solution import Iterate, Solution, Stop, relative

RELAXATION = 1.4  # below the 1.5 that M ⪰ H + KᵀσK allows


class Split(Protocol):
    """The term max ⟨p, Kx⟩ over p in a convex set, and the dual step size σ."""

    @property
    def sigma(self) -> Tensor: ...

    def K(self, x: Tensor) -> Tensor: ...

    def KT(self, p: Tensor) -> Tensor: ...

    def project(self, p: Tensor) -> Tensor: ...


def primal_dual(
    gradient: Map, split: Split, start: Tensor, stop: Stop, precondition: Map
) -> Solution:
    """Minimize f(x) + max ⟨p, Kx⟩ by the iteration of Condat (2013) and Vũ (2013):

        x⁺ = x − M⁻¹(∇f(x) + Kᵀp),   p⁺ = project(p + σK(2x⁺ − x)).

    `precondition` applies M⁻¹, and M must be at least ∇²f + KᵀσK: see `majorizing`.
    """

    def iterates() -> Iterator[Iterate]:
        x, p = start, torch.zeros_like(split.K(start))
        for k in count():
            step = precondition(gradient(x) + split.KT(p))
            feasible = split.project(p.addcmul(split.sigma, split.K(x.sub(step, alpha=2))))
            change = feasible - p
            # Steps shrink faster than the error does, so late ones count for more.
            length = torch.maximum(norm(step) * min(1 + k / 30, 8), norm(change / split.sigma))
            yield Iterate(x - step, relative(length, x), feasible)
            x, p = x.sub(step, alpha=RELAXATION), p.add(change, alpha=RELAXATION)

    return stop.run(iterates())


def majorizing(precondition: Map, H: Map, like: Tensor) -> Map:
    """Scale M⁻¹ down until M ⪰ H, by power iteration with a margin."""
    v = white_noise(like[:1], seeded(0)).expand_as(like)
    for _ in range(12):
        Hv = H(v)
        following = precondition(Hv)
        largest = ratio(dot(Hv, following), dot(Hv, v))
        v = ratio(following, norm(following))
    factor = 1 / (1.1 * largest.clamp_min(1))
    return lambda r: precondition(r) * factor
