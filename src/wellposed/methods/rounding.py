"""Bounds on what rounding does to an image (Higham 2002, chapters 3 and 24)."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from wellposed.arrays import Map, in_float64, in_precision
from wellposed.solvers import Solution

# A method that is made of parts claims this many times their floor, for its own rounding.
HEADROOM = 1.03
PIECE = 2**18  # values that are held in float64 at once


def rounding(x: Tensor, count: float = 1) -> Tensor:
    """For each item, the most that `count` roundings of each value move it, in norm."""
    pieces = x.detach().flatten(1).split(PIECE, 1)
    norms = torch.stack([torch.linalg.vector_norm(in_float64(each), dim=1) for each in pieces])
    # `eps` is twice the error of one rounding, which leaves room for their products.
    return 0.51 * count * torch.finfo(x.dtype).eps * norms.norm(dim=0).cpu()


def convolution_roundings(size: int) -> float:
    """Two FFTs, each within 7·log₂(size) roundings of its result, and a product between them."""
    return 14 * math.log2(size) + 5


def by_formula(
    formula: Map, y: Tensor, roundings: float, norm: float, allowed: float, with_slack: bool
) -> Solution:
    """Evaluate a map of at most this `norm`, whose error is within so many `roundings` of the data.

    Where that may be more than the slack `allowed`, it is evaluated in float64, which counts as
    exact.
    """
    if allowed == math.inf and not with_slack:
        return replace(Solution.exact(formula(y)), slack=None)
    slack = norm * rounding(y, roundings)
    if (slack.isfinite() & (slack <= allowed)).all():
        x = formula(y)
        if x.detach().sum().isfinite():  # which it is not if a sum overflowed on the way
            return Solution.exact(x).loosened(slack)
    x = in_precision(formula(in_float64(y)), y.dtype).to(y.device)
    return Solution.exact(x).loosened(rounding(x)).within(allowed)
