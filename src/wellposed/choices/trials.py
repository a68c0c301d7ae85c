"""A picture's weight, from trial solves on parts of it, where the rule is unsure.

Only the weight is kept, so no certificate rests on a trial.
"""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from wellposed.arrays import seeded
from wellposed.choices.build import Maps
from wellposed.choices.conditions import Conditions
from wellposed.choices.plan import Plan
from wellposed.choices.search import RESOLUTION, Trial, as_trial
from wellposed.noise import Noise
from wellposed.noise.robust import significant_share
from wellposed.operators import Identity, Operator, Weighted
from wellposed.operators.base import Window
from wellposed.spaces import cut, spread_spans

EXCERPT, MOST_EXCERPTS = 48, 4  # pixels, and how many along each axis
WINDOW = 200  # pixels, in which values are held out
HOLE_SPACING = 6  # pixels
SHARE = 0.5  # of the way from the rule to a trial, under shared noise: the two err about equally
LEFT_IN_GUESS = 0.1  # of uneven noise: the logarithm by which the guess asks for too low a weight
ADDED = 0.4  # of the noise, in a trial that estimates the risk
RELIEF = 0.6  # the most: see `Plan.relief`


def relief(draft: Plan, noise: Noise) -> float:
    """Shared noise needs a strong prior, which would wear down the edges. Where the noise is also
    coarse, as a color camera's is, the guess's edges are partly its own."""
    if noise.guess is None or noise.guess.flatness is None:
        return 0
    assert draft.conditions is not None
    bands = draft.conditions.spectrum
    fineness = np.interp(float(bands[:2, :2].mean() / bands[2:4, 2:4].mean()), [2, 4], [1, 0])
    return RELIEF * noise.guess.trust * _doubt_of_spectrum(draft.conditions) * float(fineness)


def strengths(plan: Plan, A: Operator, priors: str, y: Tensor, noise: Noise) -> np.ndarray:
    """By what to multiply the plan's weight, for each plane that has a prior of its own."""
    assert plan.conditions is not None
    trial = as_trial(plan)
    planes = (plan.conditions, *plan.tints)
    logs, doubts = np.zeros(len(planes)), SHARE * np.array(list(map(_doubt_of_spectrum, planes)))
    if noise.guess is not None:
        measured = A.fill_unmeasured(y, math.nan)
        if trust := noise.guess.trust:
            logs = trust * _for_denoising(trial, priors, measured, noise, doubts)
        # The rule wears down lone spots under their photon noise, and would erase faint ones.
        sparseness = np.interp([c.density for c in planes], [0.5, 0.65], [1 - trust, 0])
        if noise.spread is not None and sparseness.any():
            logs += sparseness * np.minimum(_least_risk(trial, priors, measured, noise), 0)
    elif noise.unfitted is not None and doubts.any():
        logs = doubts * _best_on_held_out(trial, A, priors, y, noise)
    return np.exp(logs * significant_share(logs, RESOLUTION))


def _for_denoising(
    plan: Plan, priors: str, y: Tensor, noise: Noise, doubts: np.ndarray
) -> np.ndarray:
    """The rule is also unsure of faint noise, of uneven noise and of very smooth scenes."""
    assert plan.conditions is not None and noise.guess is not None
    planes = (plan.conditions, *plan.tints)
    faintness = np.interp([c.noisiness for c in planes], [0.25, 0.4], [1, 0])
    unevenness = np.array([_unevenness(c) for c in planes])
    removed = ((excerpts(y) - noise.guess.excerpts.to(y)) / (noise.level or 1)).square()
    smoothness = np.interp(float(removed.nanmean().sqrt()), [0.93, 0.96], [0, 1])
    doubts = np.max([doubts, faintness, unevenness], 0).clip(smoothness)
    if not doubts.any():
        return doubts
    logs = doubts * (_nearest_to_guess(plan, priors, y, noise) + LEFT_IN_GUESS * unevenness)
    return logs - faintness * logs.clip(0) - _caution(plan, removed, faintness)


def _caution(plan: Plan, removed: Tensor, faintness: np.ndarray) -> np.ndarray:
    """The logarithm by which faint noise may have been read too high, as it is hard to tell from
    texture. There is little to win from it, so the weight errs on the low side."""
    assert plan.conditions is not None
    noisiness = [c.noisiness for c in (plan.conditions, *plan.tints)]
    always = np.interp(noisiness, [0.12, 0.25], [0.6, 0])
    # A flat place shows the noise, and there the guide removes all of it.
    of_patches = avg_pool2d(removed.nan_to_num(1).mean(1, keepdim=True), 12, 6)
    without_flats = np.interp(float(of_patches.cpu().quantile(0.95)), [0.6, 0.8], [1.1, 0])
    # A color camera's faint noise is often shared, but little other is.
    sharing = 0 if plan.tints else _doubt_of_spectrum(plan.conditions)
    if_shared = np.interp(noisiness, [0.17, 0.24, 0.343], [1.1, 0.6, 0])
    return always + faintness * without_flats + sharing * if_shared


def _doubt_of_spectrum(c: Conditions) -> float:
    """From 0 for white noise, to 1 if its power spans a factor of four."""
    return min(1, math.log(max(c.bands) / min(c.bands), 4)) if c.bands else 0


def _unevenness(c: Conditions) -> float:
    return float(np.interp(c.evenness, [0.85, 0.95], [1, 0]))


def excerpts(picture: Tensor) -> Tensor:
    """Windows that are spread evenly over (1, channels, rows, columns), as a batch."""
    spans = [
        spread_spans(n, EXCERPT, min(MOST_EXCERPTS, n // EXCERPT))
        if n > 3 * EXCERPT
        else [slice(None)]
        for n in picture.shape[2:]
    ]
    return torch.cat([cut(picture, window) for window in product(*spans)])


def _excerpts_and_guess(y: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
    assert noise.guess is not None
    data = excerpts(y)
    guess = noise.guess.excerpts.to(data)
    return data.where(data.isfinite(), guess), guess


def _nearest_to(
    target: Tensor, data: Tensor, start: Tensor, plan: Plan, priors: str, noise: Noise, step: float
) -> np.ndarray:
    """The logarithms of the strengths that bring the denoised excerpts nearest to a target."""
    shading = Maps.of(noise, plan).shading
    maps = Maps(None if shading is None else excerpts(shading), None)
    levels = data.mean((2, 3), keepdim=True)  # a flat window on its level would need float64
    target = target - levels
    trial = Trial(Identity(data.shape[2:]), data - levels, priors, maps, lambda x: x - target)
    return trial.search(replace(plan, nonnegative=False), start - levels, step).logs


def _nearest_to_guess(plan: Plan, priors: str, y: Tensor, noise: Noise) -> np.ndarray:
    """The guide's guess is the mean of the scenes that the data allows. So the image that is
    nearest to it is also the one with the least expected error."""
    data, guess = _excerpts_and_guess(y, noise)
    # Where the guess takes away far more than the noise, it has taken texture for noise.
    removed = avg_pool2d((data - guess).square().mean(1, keepdim=True), 9, 1, 4, False, False)
    variance = (noise.level or 0) ** 2 * (
        1 if noise.spread is None else excerpts(noise.spread[None, None]).to(data) ** 2
    )
    guess = data.lerp(guess, (1.5 * variance / removed).nan_to_num(1).clamp_max(1))
    return _nearest_to(guess, data, guess, plan, priors, noise, step=0.25)


def _least_risk(plan: Plan, priors: str, y: Tensor, noise: Noise) -> np.ndarray:
    """Fresh noise is added to the data, and a multiple of it is taken from a target. The two then
    err independently, so the image that is nearest to the target has the least expected error."""
    data = _excerpts_and_guess(y, noise)[0]
    if noise.model is None:
        fresh = excerpts(noise.sample(y, seeded(0)))
    else:
        fresh = noise.model.draw(data + noise.background, seeded(0))
    logs = _nearest_to(data - fresh / ADDED, data + ADDED * fresh, data, plan, priors, noise, -0.5)
    return logs - math.log(math.hypot(1, ADDED))


def _best_on_held_out(plan: Plan, A: Operator, priors: str, y: Tensor, noise: Noise) -> np.ndarray:
    """Holes of 3×3 are cut, and only their middles are scored: noise that neighbors share would
    otherwise predict itself."""
    window = _busiest_window(A, y)
    (B,), data, maps = A.windows([window]), cut(y, window), Maps.of(noise, plan).within(window)
    middles = torch.zeros(B.data_shape, device=y.device)
    middles[3:-3:HOLE_SPACING, 3:-3:HOLE_SPACING] = 1
    kept = 1 - max_pool2d(middles[None], 3, 1, 1)[0]
    sizes = 1 if maps.shading is None else maps.shading.to(y).mean(1, keepdim=True)

    def misses(x: Tensor) -> Tensor:
        return ((B.forward(x) - data) / sizes)[..., middles > 0]

    free = replace(plan, nonnegative=plan.nonnegative and maps.floor is not None)
    holed = Weighted.keeping_norm(B, kept)
    return Trial(holed, data * kept, priors, maps, misses).search(free, None, first_step=-0.8).logs


def _busiest_window(A: Operator, y: Tensor) -> Window:
    sides = [min(n, max(WINDOW, 4 * A.psf_width)) for n in A.data_shape]
    spans = (spread_spans(n, k, min(4, n // k)) for n, k in zip(A.data_shape, sides, strict=True))
    return max(product(*spans), key=lambda window: float(cut(y, window).diff().abs().median()))
