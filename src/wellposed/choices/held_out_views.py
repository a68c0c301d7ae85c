"""A scan's weight, and whether its sample is made of flat pieces, from views that are held out.

Only these two choices are kept, so no certificate rests on a trial.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import seeded, white_noise
from wellposed.choices import rules
from wellposed.choices.build import NO_MAPS
from wellposed.choices.plan import Plan
from wellposed.choices.search import Found, Trial
from wellposed.operators import Operator, Projection, Weighted

EVERY = 8  # one in so many views is held out
FEWEST_VIEWS = 16
WIDEST = 160  # pixels, of a small scan
ENOUGH_VIEWS, MOST_VIEWS = 48, 240  # of a small scan
HOPELESS = 3  # standard errors, by which total variation loses on the small scan
FIRST_STEP = -0.7  # in the logarithm of the weight


class Scan(NamedTuple):
    A: Operator
    y: Tensor  # whitened
    noise: float


class Outcome(NamedTuple):
    strength: float  # over the rule's for that prior
    is_flat: bool

    def applied(self, plan: Plan, by_rule: Plan) -> Plan:
        """Total variation keeps the plan's scale, so its own weight is weight·scale."""
        if not self.is_flat:
            return plan.strengthened([self.strength])
        assert by_rule.conditions and by_rule.weight and by_rule.scale
        ratio = rules.TV_WEIGHT(by_rule.conditions) / (by_rule.weight * by_rule.scale)
        return replace(plan, is_flat=True).strengthened([ratio * self.strength])


def is_unsure(plan: Plan, A: Operator) -> bool:
    """The rule suits samples with texture, and noise that hides their edges. It misses sharp
    edges that are few, which it also takes for noise."""
    beam, c = A.unweighted, plan.conditions
    if not isinstance(beam, Projection) or len(beam.degrees) < FEWEST_VIEWS or c is None:
        return False
    return c.density < 0.88 - 0.06 * c.noisiness


def tried_on_views(whole: Scan, rule: Callable[[Scan], Plan], priors: str) -> Outcome:
    """Weights are searched on a small scan. Binning changes edges and textures, so the priors are
    compared at full size."""
    beam = cast(Projection, whole.A.unweighted)
    factor = min(math.ceil(max(beam.image_shape) / WIDEST), math.ceil(beam.bins / 32))
    small = _reduced(whole, factor, MOST_VIEWS)
    plan, trial = rule(small), _trial(small, priors)
    own = trial.search(replace(plan.start or plan, tolerance=None), None, FIRST_STEP)
    usual = Outcome(_strength(own.logs[0], small, factor), False)
    if plan.method != "convex":
        return usual

    first = own.logs[0] / 2 + 0.4
    other = trial.search(Outcome(math.exp(first), True).applied(plan, plan), own.x, FIRST_STEP)
    flat, lead = Outcome(_strength(first + other.logs[0], small, factor), True), _lead(other, own)
    if factor > 1 and lead > -HOPELESS:
        sharp = _reduced(whole, 1, MOST_VIEWS // 2)
        plan, trial = rule(sharp), _trial(sharp, priors)
        own = trial.solved(usual.applied(plan, plan), None)
        lead = _lead(trial.solved(flat.applied(plan, plan), own.x), own)
    return flat if lead > 1 else usual


def _reduced(whole: Scan, factor: int, most_views: int) -> Scan:
    """Binned, with its views in order. Noise is added, to keep it as hard for each pixel."""
    A, y, noise = whole
    beam = cast(Projection, A.unweighted)
    count = len(beam.degrees)
    step = max(min(factor, count // ENOUGH_VIEWS), math.ceil(count / most_views))
    views = np.argsort(beam.degrees, kind="stable")[::step]
    B = beam.binned(factor, views)

    def binned(values: Tensor) -> Tensor:
        return values[..., views, : B.bins * factor].unflatten(-1, (-1, factor)).mean(-1)

    weights = A.weigh(y.real.new_ones(A.data_shape))
    small_weights = binned(weights.square()).sqrt()
    small = (binned(weights * y) / small_weights).nan_to_num(0)
    added = noise * math.sqrt(max(factor**2 / step - 1 / factor, 0))
    small = small + added * white_noise(small, seeded(0)) * (small_weights > 0) * _kept(B, y)
    level = math.hypot(noise / factor**0.5, added)
    if A is beam or not small_weights.any():
        return Scan(B, small, level)
    return Scan(Weighted.keeping_norm(B, small_weights, B.norm * A.norm / beam.norm), small, level)


def _lead(one: Found, other: Found) -> float:
    """By how many standard errors the one predicts the views better."""
    gains = np.square(other.errors) - np.square(one.errors)
    return float(gains.mean() * gains.size**0.5 / (gains.std() or 1))


def _strength(log: float, scan: Scan, binning: int) -> float:
    """Views that were held out miss the noise that an image takes from the others, so they ask for
    too low a weight, and more so if they are far from those. So does binning, which sharpens."""
    share = np.interp(scan.A.data_shape[0], [20, 100], [0.6, 0.8]) / binning**0.5
    return math.exp(max(log, share * log))


def _kept(A: Operator, like: Tensor) -> Tensor:
    kept = torch.ones(A.data_shape, device=like.device)
    kept[EVERY // 2 :: EVERY] = 0
    return kept


def _trial(scan: Scan, priors: str) -> Trial:
    """Under the square root of FBP's ramp, the errors of views add up to the image's error."""
    A, y, _ = scan
    kept, bins = _kept(A, y), A.data_shape[1]
    root_of_ramp = torch.fft.rfftfreq(2 * bins, device=y.device).sqrt()

    def errors_of(x: Tensor) -> Tensor:
        waves = torch.fft.rfft((A.forward(x) - y)[..., kept[:, 0] == 0, :], 2 * bins)
        return torch.fft.irfft(waves * root_of_ramp)[..., :bins]

    return Trial(Weighted.keeping_norm(A, kept), y * kept, priors, NO_MAPS, errors_of)
