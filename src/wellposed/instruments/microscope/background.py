"""The even level under a stack: the camera's offset, and haze that the data cannot tell from it."""

import math

import numpy as np
from torch import Tensor
from torch.nn.functional import avg_pool3d

from wellposed.operators import Blur
from wellposed.spaces import cut, middle

BLOCK = (4, 8, 8)  # voxels, whose mean has little noise
DARK_SHARE = 0.1  # of the blocks
# How far those reach from the darkest toward the mean: with a dark field, and without one.
REACHES = (0.2, 0.4)
SKEWS = (2, 3.2)  # of the detail: in a crowded sample, and among sparse bright structures
DEEPEST = 6  # times the mean's height above the darkest place: how far the level may sink


def background_of(stack: Tensor, blur: Blur) -> float:
    """The level of the darkest place, or a lower one. Unmeasured voxels are NaN.

    A sample that fills the stack has no dark field, and its darkest place is still lit, so the
    level must sink. It also stands for all that lies beyond the scene's margins, so it sinks
    further if the stack dims toward its faces. It does not sink through zero.
    """
    block = np.minimum(BLOCK, stack.shape).tolist()
    sums = avg_pool3d(stack.nan_to_num(0)[None], block)[0]
    shares = avg_pool3d(stack.isfinite().to(stack)[None], block)[0]
    # The mean of a block that is measured far less than others may be low by chance.
    means = (sums / shares).where(shares > 0.5 * shares.max(), math.nan).cpu().double().numpy()
    if not (is_known := np.isfinite(means)).any():
        return float(stack[stack.isfinite()].min())
    levels = means[is_known]
    darkest, light = levels.min(), levels.mean() - levels.min()
    reach = (np.quantile(levels, DARK_SHARE) - darkest) / (light or 1)
    fullness = np.interp(reach, REACHES, [0, 1]) * np.interp(_skew_of_detail(stack), SKEWS, [1, 0])
    beyond = _level_beyond(levels, _share_from_scene(blur, block)[is_known])
    level = darkest - fullness * np.clip(darkest - beyond, light, DEEPEST * light)
    return float(level if darkest < 0 else max(level, 0))


def _level_beyond(levels: np.ndarray, shares: np.ndarray) -> float:
    """The b of the best fit of levels = b + shares·(the scene's level − b)."""
    if np.ptp(shares) < 0.01:  # no light comes from beyond, so nothing holds the level up
        return -math.inf
    return float(np.polyfit(shares, levels, 1)[1])


def _share_from_scene(blur: Blur, block: list[int]) -> np.ndarray:
    """At each block's center, the share of an endless even sample's light that the scene sends."""
    shares = blur.psf.numpy() / float(blur.psf.sum())
    for length, side, (before, after) in zip(blur.data_shape, block, blur.margins, strict=True):
        centers = side * np.arange(length // side) + side // 2
        sources = centers - (np.arange(len(shares)) - len(shares) // 2)[:, None]
        is_inside = (sources >= -before) & (sources < length + after)
        shares = np.tensordot(shares, is_inside, (0, 0))
    return shares


def _skew_of_detail(stack: Tensor) -> float:
    fine = avg_pool3d(stack[None, None], np.minimum(2, stack.shape).tolist()).cpu().double()
    ground = avg_pool3d(fine, [1, *(min(7, (n - 1) | 1) for n in fine.shape[3:])], 1)
    detail = cut(fine, middle(fine.shape[2:], ground.shape[2:])) - ground
    power = float(detail.square().nanmean())
    return float(detail.pow(3).nanmean()) / power**1.5 if power > 0 else 0
