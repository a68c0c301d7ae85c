"""Weights on the data that estimate an image's mean over a region (Backus and Gilbert 1968).

For any w, ⟨w, y⟩ estimates ⟨Aᵀw, x⟩ without bias. A sharper Aᵀw takes a noisier w.
"""

import math

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, norm, ratio
from wellposed.methods.tempered import Tempered
from wellposed.operators import Operator
from wellposed.solvers import Stop, cg

WANTED = 0.88  # the correlation with the region asked for, which is reached at any price
PRICE = 10  # beyond that, 1% more correlation is worth this many percent more error
STEP, MOST_STEPS = 4, 12  # by which the damping falls
STOP = Stop(0.05, 20)  # every w is unbiased, so it need not be the exact minimizer
STIFFEST, STOP_IN_STACK = 10, Stop(0.02, 15)  # the first is a multiple of the damping
COARSE, STOP_ON_COARSE = 0.01, Stop(0, 20)  # the damping and the steps of the last fit


def data_weights(A: Operator, asked: Tensor) -> Tensor:
    """The w for data whose noise is white. `asked` is (1, 1, *image_shape).

    Each step fits what Aᵀw still lacks, with less damping. Unlike one damped fit, that leaves the
    region no far-reaching tails. As w = Az, no other w has this Aᵀw with a smaller norm.
    """
    seen = A.forward(asked) / A.norm
    if not seen.any():
        return seen
    damping = float(dot(seen, seen) / dot(asked, asked))
    best, least_cost, before = seen, math.inf, 0.0
    w, reached = torch.zeros_like(seen), torch.zeros_like(asked)
    for _ in range(MOST_STEPS):
        w = w + (_fit_in_stack if A.margin_limit else _fit)(A, asked - reached, damping)
        reached = A.adjoint(w) / A.norm
        sharpness = correlation(reached, asked)
        cost = math.log(float(norm(w) / dot(reached, asked))) - PRICE * sharpness
        is_needed = before < WANTED and sharpness > before + 0.003
        if cost >= least_cost - 0.02 and not is_needed:
            break
        best, least_cost, before = w, cost, sharpness
        damping /= STEP
    if A.is_local:
        return best
    # The preconditioner hides errors that are faint and wide, which add up over a whole slice.
    lacking = asked - A.adjoint(best) / A.norm
    return best + A.forward(cg(_curvature(A, COARSE), lacking, STOP_ON_COARSE).x) / A.norm


def _fit(A: Operator, lacking: Tensor, damping: float) -> Tensor:
    """About the w that minimizes ‖Aᵀw − lacking‖² + damping·‖w‖², for A over its norm."""
    precondition = A.grid_space.filter(1 / (A.spectrum + damping), lacking)
    return A.forward(cg(_curvature(A, damping), lacking, STOP, precondition).x) / A.norm


def _fit_in_stack(A: Operator, lacking: Tensor, damping: float) -> Tensor:
    """The same, solved among the data. An FFT of the scene knows nothing of its ends, and so
    cannot tame the haze."""

    def curvature(w: Tensor) -> Tensor:
        return A.forward(A.adjoint(w, traced=False), traced=False) / A.norm**2 + damping * w

    temper = Tempered(A, STIFFEST * damping, math.inf, 0).temper
    return cg(curvature, A.forward(lacking) / A.norm, STOP_IN_STACK, temper).x


def _curvature(A: Operator, damping: float) -> Map:
    return lambda v: A.adjoint(A.forward(v, traced=False), traced=False) / A.norm**2 + damping * v


def correlation(a: Tensor, b: Tensor) -> float:
    """The cosine of the angle between two images."""
    return float(ratio(dot(a, b), norm(a) * norm(b)))
