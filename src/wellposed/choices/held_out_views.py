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

from wellposed.choices import rules
from wellposed.choices.build import NO_MAPS
from wellposed.choices.conditions import Conditions
from wellposed.choices.plan import Plan
from wellposed.choices.search import TOLERANCE, Found, Trial
from wellposed.operators import Operator, Projection, Weighted

EVERY = 8  # one in so many views is held out
FEWEST_VIEWS, MOST_VIEWS = 16, 120
GLANCE = 20  # iterations. If total variation is far behind after these, it stays behind.
HOPELESS, WINNING = -2, 0.5  # its lead, in standard errors
PATIENCE = 1000  # iterations. Total variation crawls where much is unmeasured, and is then unfit.
LEAST_FLAT = -2.1  # the logarithm of total variation's least strength: below it, its solver stalls
IN_VOLUME = 0.5  # the power of a row's strength that a volume's learned prior gets
CORNER = 0.025  # of the contrast: the step below which a volume's total variation is rounded
FIRST_STEP = -0.7  # in the logarithm of the weight


class Scan(NamedTuple):
    A: Operator
    y: Tensor  # whitened
    noise: float


class Outcome(NamedTuple):
    strength: float  # over the rule's for that prior
    is_flat: bool
    runner_up: Outcome | None = None  # the learned prior's, if total variation won

    def applied(self, plan: Plan, by_rule: Plan) -> Plan:
        """Total variation keeps the plan's scale, so its own weight is weight·scale."""
        if not self.is_flat:
            return plan.strengthened([self.strength])
        assert by_rule.conditions and by_rule.weight and by_rule.scale
        ratio = rules.TV_WEIGHT(by_rule.conditions) / (by_rule.weight * by_rule.scale)
        return replace(plan, is_flat=True).strengthened([ratio * self.strength])

    def applied_to_volume(self, plan: Plan, given_scale: float | None) -> Plan:
        """From one of its rows. The slices around a slice make up for some of a wrong weight."""
        assert plan.conditions is not None
        if not self.is_flat:
            return plan.strengthened([self.strength ** (1 if plan.scale is None else IN_VOLUME)])
        corner = given_scale or CORNER * plan.conditions.contrast
        weight = self.strength * rules.TV_WEIGHT(plan.conditions) / corner
        return replace(plan, is_flat=True, weight=weight, scale=corner)


def is_unsure(plan: Plan, A: Operator) -> bool:
    """The rule suits samples with texture, and noise that hides their edges. It misses sharp
    edges that are few, which it also takes for noise."""
    beam, c = A.unweighted, plan.conditions
    if not isinstance(beam, Projection) or c is None or len(_measured_views(A)) < FEWEST_VIEWS:
        return False
    return c.density < 0.88 - 0.06 * c.noisiness


def tried_on_views(
    whole: Scan, conditions: Conditions | None, rule: Callable[[Scan], Plan], priors: str
) -> Outcome:
    """`conditions` are the whole scan's, and `rule` gives the plan for a part of it."""
    scan = _with_few_views(whole)
    plan, trial = rule(scan), _trial(scan, priors)
    own = trial.search(replace(plan.start or plan, tolerance=TOLERANCE), None, FIRST_STEP)
    usual = Outcome(_strength(own.logs[0], scan), False)
    if plan.method != "convex":
        return usual

    first = own.logs[0] / 2 + 0.4
    flat = Outcome(math.exp(first), True).applied(plan, plan)
    if _lead(trial.solved(flat, own.solution.x, GLANCE), own) < HOPELESS:
        return usual
    other = trial.solved(flat, own.solution.x, PATIENCE)
    if _lead(other, own) < HOPELESS or not other.solution.converged.all():
        return usual
    other = trial.search_from(flat, other, -FIRST_STEP)
    if _lead(other, own) < WINNING:
        return usual
    strength = max(_strength(first + other.logs[0], scan), math.exp(LEAST_FLAT))
    thinning = len(_measured_views(whole.A)) / scan.A.data_shape[0]
    return Outcome(strength * _for_all_views(plan.conditions, conditions, thinning), True, usual)


def confirmed_in_volume(outcome: Outcome, slab: Scan, by_rule: Plan, priors: str) -> Outcome:
    """The learned prior may gain far more from the neighboring rows than total variation does. So
    where that has won on one row, the two meet again on a thin slab."""
    assert outcome.runner_up is not None
    trial, rough = _trial(slab, priors), replace(by_rule, tolerance=TOLERANCE)
    learned = trial.solved(outcome.runner_up.applied_to_volume(rough, None), None)
    flat = trial.solved(outcome.applied_to_volume(rough, None), learned.solution.x)
    return outcome if _lead(flat, learned) > WINNING else outcome.runner_up


def _for_all_views(few: Conditions | None, whole: Conditions | None, thinning: float) -> float:
    """The factor on total variation's strength, halfway between two guesses that err either way:
    that the rule is too weak by the fourth root of the thinning, and that the weight falls with its
    square root, as the noise does."""
    assert few is not None and whole is not None
    by_noise = thinning**-0.5 * rules.TV_WEIGHT(few) / rules.TV_WEIGHT(whole)
    return math.sqrt(thinning**0.25 * by_noise)


def _with_few_views(whole: Scan) -> Scan:
    """They are in order. The pixels stay, as binning would change edges and textures."""
    A, y, noise = whole
    beam, views = cast(Projection, A.unweighted), _measured_views(A)
    views = views[np.argsort(beam.degrees[views], kind="stable")]
    views = views[:: math.ceil(len(views) / MOST_VIEWS)]
    B: Operator = beam.changed(degrees=beam.degrees[views])
    if A is not beam:
        weights = A.weigh(y.real.new_ones(A.data_shape))[views]
        B = Weighted.keeping_norm(B, weights, B.norm * A.norm / beam.norm)
    return Scan(B, y[..., views, :], noise)


def _measured_views(A: Operator) -> np.ndarray:
    mask = A.measured_mask
    return np.arange(A.data_shape[0]) if mask is None else np.flatnonzero(mask.any(1).cpu())


def _lead(one: Found, other: Found) -> float:
    """By how many standard errors the one predicts the views better."""
    gains = np.square(other.errors) - np.square(one.errors)
    return float(gains.mean() * gains.size**0.5 / (gains.std() or 1))


def _strength(log: float, scan: Scan) -> float:
    """Views that were held out miss the noise that an image takes from the others, so they ask for
    too low a weight, and more so if they are far from those."""
    share = np.interp(scan.A.data_shape[0], [20, 100], [0.6, 0.8])
    return math.exp(max(log, share * log))


def _trial(scan: Scan, priors: str) -> Trial:
    """Under the square root of FBP's ramp, the errors of views add up to the image's error."""
    A, y, _ = scan
    kept, bins = torch.ones(A.data_shape, device=y.device), A.data_shape[-1]
    kept[held_out := slice(EVERY // 2, None, EVERY)] = 0
    root_of_ramp = torch.fft.rfftfreq(2 * bins, device=y.device).sqrt()

    def errors_of(x: Tensor) -> Tensor:
        waves = torch.fft.rfft((A.forward(x) - y)[:, :, held_out], 2 * bins)
        return torch.fft.irfft(waves * root_of_ramp)[..., :bins]

    return Trial(Weighted.keeping_norm(A, kept), y * kept, priors, NO_MAPS, errors_of)
