"""The floor of a certificate: how much of the data's noise the solver's error may count for."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from wellposed.choices.conditions import CLEANEST
from wellposed.choices.methods import prior_of
from wellposed.choices.plan import Plan
from wellposed.choices.rules import FLOOR_SHARE, LOW_GAIN, LOW_GAIN_SHARE
from wellposed.methods.rounding import rounding
from wellposed.methods.variational import usual_tolerance
from wellposed.operators import Operator

LEAST_ROUNDINGS = 300  # of the data: what a method's own rounding needs
FLOAT64_ROUNDINGS = 1e7  # so that the proofs, which are in float64 too, can count as exact


def with_floor(
    plan: Plan,
    A: Operator,
    y: Tensor,
    max_gain: float | None,
    leeway: float = 1,
    roundings: float = LEAST_ROUNDINGS,
) -> Plan:
    """For one item of data without its faults, and the user's `max_gain`. The floor is `leeway`
    times the usual one, and at least so many `roundings` of the data."""
    is_low = (max_gain or math.inf) <= LOW_GAIN
    noise = plan.noise
    if plan.conditions is not None:  # cleaner data is treated as if it had this much
        noise = max(noise, CLEANEST * plan.conditions.contrast * A.norm)
    floor = leeway * (LOW_GAIN_SHARE if is_low else FLOOR_SHARE) * noise * math.sqrt(y.shape[1])
    if y.dtype.to_real() == torch.float64:
        roundings = FLOAT64_ROUNDINGS
    least = float(rounding(y, roundings)) / math.sqrt(A.value_count)
    return replace(plan, floor=max(floor, least, torch.finfo(y.dtype).tiny))


def leeway(plan: Plan, A: Operator, priors: str) -> float:
    """The factor on the floor for a tolerance or a weight that the user gave."""
    assert plan.conditions is not None and plan.weight is not None
    has_corners = plan.is_flat and A.image_space.rank == 2
    prior = prior_of("tv" if has_corners else plan.method, A, priors)
    R, usual_weight, _ = prior.adapted(plan.conditions)
    # Under a far heavier weight, the smoothing dwarfs the noise, and so does the solver's error.
    heaviness = max(1, plan.weight / (10 * usual_weight))
    if plan.tolerance is None:
        return heaviness
    # A duality gap falls as the tolerance does, and a slack as its root.
    ratio = plan.tolerance / usual_tolerance(R, plan.nonnegative)
    return heaviness * max(ratio, math.sqrt(ratio))
