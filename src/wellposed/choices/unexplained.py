"""How much of a stack its PSF cannot explain, from a short solve on the busiest part.

No microscope has quite the PSF that is assumed. In bright data that error passes the noise, and a
prior that is set for the noise alone would let it ring.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor
from torch.nn.functional import avg_pool3d

from wellposed.choices.build import build_variational
from wellposed.choices.plan import Plan
from wellposed.methods.tempered import Tempered
from wellposed.noise import Noise
from wellposed.noise.robust import significant_share
from wellposed.operators import Operator
from wellposed.operators.base import Window
from wellposed.spaces import cut, middle

WINDOW = (32, 64, 64)  # voxels, of which the middle three quarters along each axis are judged
BLOCK = 8  # voxels along a side, by which the window is placed
STEPS = 24
NEIGHBORS = 5  # voxels along a side, over which the strength of the detail is averaged
ORDINARY = 1.3  # times the noise: a right PSF leaves up to this much, as the prior resists a fit
FAINT = 8  # times the noise: in fainter detail, a PSF's error of a sixth would pass for ordinary


class Excess(NamedTuple):
    """Where the sample is, over the stack's usual noise."""

    residual: float  # 1 if the noise in that place accounts for it
    noise: float


def excess_over_noise(plan: Plan, A: Operator, priors: str, y: Tensor, noise: Noise) -> Excess:
    assert plan.ceiling is not None
    window = _busiest_window(y)
    (B,), data = A.windows([window]), cut(y, window).contiguous()
    inner = middle(B.data_shape, [math.ceil(0.75 * n) for n in B.data_shape])
    temper = Tempered(B, plan.ceiling, math.inf, 0).temper
    detail = cut(temper(data), inner).cpu().double()
    # A PSF's error grows with the detail, and the empty field around a sample must not dilute it.
    weights = torch.from_numpy(uniform_filter(detail.square().numpy(), NEIGHBORS)).clamp_min(0)
    spread = data.new_ones(B.data_shape) if noise.spread is None else cut(noise.spread, window)
    local = max(1, _rms(cut(spread.nan_to_num(1, 1), inner), weights))
    level, error, share = local * plan.noise, 1.0, 0.0
    if 0 < FAINT * level < _rms(detail, weights):
        quick = replace(plan, floor=math.inf)
        x = build_variational(B, priors, quick, True, iterations=STEPS).solve(data).x
        error = max(1, _rms(cut(temper(data - B.forward(x)), inner), weights) / level)
        share = float(significant_share(math.log(error), math.log(ORDINARY)))
    return Excess((error * local) ** share, local)


def _rms(values: Tensor, weights: Tensor) -> float:
    mean_square = (weights * values.cpu().double().square()).sum() / weights.sum()
    return float(mean_square.nan_to_num(0).sqrt())


def _busiest_window(y: Tensor) -> Window:
    shape = np.array(y.shape[2:])
    steps = y[0].diff(dim=-1, prepend=y[0, ..., :1]).abs_()
    busyness = avg_pool3d(steps, np.minimum(BLOCK, shape).tolist()).sum(0)
    place = BLOCK * (np.array(np.unravel_index(int(busyness.argmax()), busyness.shape)) + 0.5)
    sides = np.minimum(WINDOW, shape)
    starts = (place - sides / 2).clip(0, shape - sides).astype(int)
    return tuple(map(slice, starts.tolist(), (starts + sides).tolist(), strict=True))
