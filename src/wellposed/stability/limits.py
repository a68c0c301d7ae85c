"""What no method can avoid: the trade-off and the threshold of Evangelista et al. 2023."""

from collections import deque
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import seeded
from wellposed.operators import Operator
from wellposed.stability.subject import flat

MOST_IMAGES = 512  # compared in pairs


@dataclass(frozen=True)
class TradeOff:
    """Any method as accurate on these two images has a stability constant of at least `bound`,
    for every budget from `distance` up. A bound at or below zero forces nothing."""

    bound: float
    pair: tuple[int, int]
    distance: float  # ‖A(x − x′)‖


def trade_off(
    images: Tensor, data: Tensor, eta: float, budget: float, norm: float
) -> TradeOff | None:
    """The largest (‖x − x′‖ − 2η)/‖A(x − x′)‖: within the budget, if any pair is that close."""
    apart, measured = (
        torch.pdist(torch.stack([flat(item) for item in batch[:MOST_IMAGES]]).cpu())
        for batch in (images, data)
    )
    if not (apart > 0).any():
        return None
    bounds = torch.where(
        apart > 0, norm * (apart - 2 * eta) / measured.clamp_min(1e-300), -torch.inf
    )
    close = (measured <= budget) & (apart > 0)
    best = int((torch.where(close, bounds, -torch.inf) if close.any() else bounds).argmax())
    count = min(len(images), MOST_IMAGES)
    first, second = torch.triu_indices(count, count, 1)[:, best].tolist()
    return TradeOff(float(bounds[best]), (first, second), float(measured[best]))


def threshold(eta: float, budget: float) -> float:
    """Appendix A, for ‖A‖ = 1: a method that stays this accurate along singular vectors with
    values below η/(ε + 2η) cannot be stable."""
    return eta / (budget + 2 * eta)


def share_below(A: Operator, limit: float) -> float:
    """The share of A's singular values under limit·‖A‖, null space included.

    Exact for a periodic convolution. Otherwise an estimate, by Lanczos quadrature.
    """
    if A.circulant:
        whole = replace(A.grid_space, complex=True)  # an `rfftn` leaves half the frequencies out
        spectrum = A.spectrum if A.image_space.complex else whole.from_real(A.spectrum)
        return float((spectrum < limit**2).double().mean())
    count = min(8, 1 + 20_000 // A.image_space.pixels)
    signs = A.image_space.random(count, seeded(0), torch.float32)[:, None].sgn()
    shares = []
    for probe in signs:
        values, weights = deque(islice(A.ritz_values(probe), 40), 1)[0]
        below = weights.cumsum() - weights / 2
        shares.append(np.interp((limit * A.norm) ** 2, values, below, left=0, right=1))
    return float(np.mean(shares))
