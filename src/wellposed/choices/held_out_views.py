"""A scan's weight, and whether its sample is made of flat pieces, from views that are held out.

Only these two choices are kept, so no certificate rests on a trial.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wellposed.choices import rules
from wellposed.choices.build import NO_MAPS
from wellposed.choices.plan import Plan
from wellposed.choices.search import Trial
from wellposed.operators import Operator, Projection, Weighted

EVERY = 8  # one in so many views is held out
FEWEST_VIEWS = 16
FIRST_STEP = -0.7


def is_unsure(plan: Plan, A: Operator) -> bool:
    """The rule suits samples with texture, and noise that hides their edges. It misses sharp
    edges that are few, which it also takes for noise."""
    beam, c = A.unweighted, plan.conditions
    if not isinstance(beam, Projection) or len(beam.degrees) < FEWEST_VIEWS or c is None:
        return False
    return c.density < 0.88 - 0.06 * c.noisiness


def tried_on_views(plan: Plan, A: Operator, priors: str, y: Tensor) -> tuple[float, bool]:
    """By what to multiply the plan's weight, and whether total variation is the better prior."""
    trial, may_be_flat = _trial(A, priors, y), plan.method == "convex"
    plan = replace(plan.start or plan, tolerance=None)  # a convex one
    own = trial.search(plan, None, FIRST_STEP)
    if may_be_flat:
        assert plan.conditions and plan.weight and plan.scale
        by_rule = rules.TV_WEIGHT(plan.conditions) / (plan.weight * plan.scale)
        first = own.logs[0] / 2 + 0.4
        flat_plan = replace(plan, is_flat=True).strengthened([by_rule * math.exp(first)])
        flat = trial.search(flat_plan, own.x, FIRST_STEP)
        gains = np.square(own.errors) - np.square(flat.errors)
        if gains.sum() > gains.std() * gains.size**0.5:  # by a standard error
            return by_rule * _strength(first + flat.logs[0], A), True
    return _strength(own.logs[0], A), False


def _strength(log: float, A: Operator) -> float:
    """Views that were held out miss the noise that an image takes from the others, so they ask for
    too low a weight, and more so if they are far from those."""
    share = np.interp(A.data_shape[0], [20, 100], [0.6, 0.8])
    return math.exp(max(log, share * log))


def _trial(A: Operator, priors: str, y: Tensor) -> Trial:
    """Under the square root of FBP's ramp, the errors of views add up to the image's error."""
    beam = A.unweighted
    assert isinstance(beam, Projection)
    held_out = np.argsort(beam.degrees, kind="stable")[EVERY // 2 :: EVERY].tolist()
    kept = torch.ones(A.data_shape, device=y.device)
    kept[held_out] = 0
    root_of_ramp = torch.fft.rfftfreq(2 * beam.bins, device=y.device).sqrt()

    def errors_of(x: Tensor) -> Tensor:
        waves = torch.fft.rfft((A.forward(x) - y)[..., held_out, :], 2 * beam.bins)
        return torch.fft.irfft(waves * root_of_ramp)[..., : beam.bins]

    return Trial(Weighted.keeping_norm(A, kept), y * kept, priors, NO_MAPS, errors_of)
