"""The even level under a stack: the camera's offset, and haze that the data cannot tell from it."""

import numpy as np
from torch import Tensor
from torch.nn.functional import avg_pool3d

from wellposed.spaces import cut, middle

BLOCK = (4, 8, 8)  # voxels, whose mean has little noise
SKEWS = (-0.5, 0.3)  # of the detail, in a sample with dark pores and in one of bright structures


def background_of(stack: Tensor) -> float:
    """The level of the darkest place, where unmeasured voxels are NaN.

    If what stands out of the stack is dark, that place may hide a pore far deeper than it shows.
    The level then sinks by as much again as it lies below the mean, but not through zero.
    """
    means = _pooled(stack, BLOCK)
    known = means[means.isfinite()] if means.isfinite().any() else stack[stack.isfinite()]
    darkest, mean = float(known.min()), float(known.double().mean())
    depth = float(np.interp(_skew_of_detail(stack), SKEWS, [1, 0])) * (mean - darkest)
    return darkest - depth if darkest < 0 else max(darkest - depth, 0)


def _pooled(stack: Tensor, block: tuple[int, ...]) -> Tensor:
    return avg_pool3d(stack[None], np.minimum(block, stack.shape).tolist())[0]


def _skew_of_detail(stack: Tensor) -> float:
    fine = _pooled(stack, (2, 2, 2))[None, None].cpu().double()
    sides = [1, *(min(7, n - 1 | 1) for n in fine.shape[3:])]
    ground = avg_pool3d(fine, sides, 1)
    detail = cut(fine, middle(fine.shape[2:], ground.shape[2:])) - ground
    power = float(detail.square().nanmean())
    return float(detail.pow(3).nanmean()) / power**1.5 if power > 0 else 0
