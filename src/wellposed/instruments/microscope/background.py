"""The even level under a stack: the camera's offset, and haze that the data cannot tell from it."""

import numpy as np
from torch import Tensor
from torch.nn.functional import avg_pool3d

from wellposed.spaces import cut, middle

BLOCK = (4, 8, 8)  # voxels, whose mean has little noise
DARK_SHARE = 0.1  # of the blocks
# How far those reach from the darkest toward the mean: with a dark field, and without one.
REACHES = (0.25, 0.4)
SKEWS = (0.7, 1.3)  # of the detail: in a dense sample, and among bright structures


def background_of(stack: Tensor) -> float:
    """The level of the darkest place, where unmeasured voxels are NaN.

    A sample that fills the stack has no dark field, and its darkest place is still lit. The level
    then sinks by as much again as it lies below the mean, but not through zero.
    """
    means = avg_pool3d(stack[None], np.minimum(BLOCK, stack.shape).tolist())
    known = means[means.isfinite()] if means.isfinite().any() else stack[stack.isfinite()]
    levels = known.cpu().double().numpy()
    darkest, light = levels.min(), levels.mean() - levels.min()
    reach = (np.quantile(levels, DARK_SHARE) - darkest) / (light or 1)
    fullness = np.interp(reach, REACHES, [0, 1]) * np.interp(_skew_of_detail(stack), SKEWS, [1, 0])
    level = darkest - fullness * light
    return float(level if darkest < 0 else max(level, 0))


def _skew_of_detail(stack: Tensor) -> float:
    fine = avg_pool3d(stack[None, None], np.minimum(2, stack.shape).tolist()).cpu().double()
    ground = avg_pool3d(fine, [1, *(min(7, (n - 1) | 1) for n in fine.shape[3:])], 1)
    detail = cut(fine, middle(fine.shape[2:], ground.shape[2:])) - ground
    power = float(detail.square().nanmean())
    return float(detail.pow(3).nanmean()) / power**1.5 if power > 0 else 0
