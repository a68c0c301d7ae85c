"""A denoiser's weight, from the data: the one whose image is nearest to the guide's guess.

The guess is the mean of the scenes that the data allows, so the nearest image is also the one with
the least expected error. Only the weight is kept, and no certificate rests on the guess.
"""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from wellposed.choices.build import Maps, build_variational
from wellposed.choices.plan import Plan
from wellposed.noise import Noise
from wellposed.noise.colors import mixed
from wellposed.noise.robust import significant_share
from wellposed.operators import Identity
from wellposed.spaces import cut

SIDE, MOST_WINDOWS = 48, 5  # pixels, and windows along each axis
TOLERANCE = 2e-3  # of the trial solves
# In the logarithm of the weight:
FIRST_STEP, LONGEST_STEP, REACH = 0.3, 1.0, (-3.5, 1.5)
RESOLUTION = 0.1  # the rule is at least this sure
MOST_STEPS = 4


def excerpts(picture: Tensor) -> Tensor:
    """Windows that are spread evenly over (1, channels, rows, columns), as a batch."""
    spans = []
    for length in picture.shape[2:]:
        count = min(MOST_WINDOWS, length // SIDE)
        middles = [(2 * k + 1) * length // (2 * count) for k in range(count)]
        parts = [slice(middle - SIDE // 2, middle + SIDE // 2) for middle in middles]
        spans.append(parts if length > 3 * SIDE else [slice(None)])
    return torch.cat([cut(picture, window) for window in product(*spans)])


def guided_strengths(plan: Plan, priors: str, y: Tensor, noise: Noise) -> tuple[float, ...]:
    """By what to multiply the plan's weight, for each plane that has a prior of its own."""
    assert noise.guess is not None and plan.weight is not None
    data = excerpts(y)
    guess, A = noise.guess.excerpts.to(data), Identity(data.shape[2:])
    maps = Maps(None if noise.shading is None else excerpts(noise.shading), None)
    trial = replace(plan, nonnegative=False, max_gain=None, tolerance=TOLERANCE, start=None)
    colors = torch.tensor(plan.colors) if plan.tints else None
    unit = float((guess - data).abs().max()) or 1

    def solved(logs: np.ndarray, start: Tensor) -> tuple[Tensor, np.ndarray]:
        """The image, and each plane's difference from the guess."""
        method = build_variational(A, priors, trial.strengthened(np.exp(logs)), False, maps)
        x = method.solve(data, start).x
        planes = (x - guess)[:, None] if colors is None else mixed(colors, x - guess)
        return x, (planes / unit).transpose(0, 1).flatten(1).double().cpu().numpy()

    # Each step goes to the point nearest to the guess, on the line through the last two images.
    logs = np.zeros(1 + len(plan.tints))
    x, error = solved(logs, guess)
    step = np.full_like(logs, FIRST_STEP)
    for _ in range(MOST_STEPS):
        logs = logs + step
        x, following = solved(logs, x)
        change, error = following - error, following
        share = -(change * error).sum(1) / (np.square(change).sum(1) + 1e-30)
        step = (share * step).clip(-LONGEST_STEP, LONGEST_STEP)
        step = (logs + step).clip(*REACH) - logs
        if np.abs(step).max() < FIRST_STEP + RESOLUTION:
            break
    logs = logs + step
    kept = noise.guess.trust * significant_share(logs, RESOLUTION)
    return tuple(map(math.exp, kept * logs))
