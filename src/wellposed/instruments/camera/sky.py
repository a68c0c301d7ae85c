"""The light that a scene lies on top of. Deblurring keeps above it, so stars get no dark rings."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch.nn.functional import avg_pool2d, interpolate

from wellposed.instruments.camera.filling import filled
from wellposed.instruments.camera.surfaces import monomials
from wellposed.noise import Noise
from wellposed.noise.model import Sky
from wellposed.noise.robust import significant_share
from wellposed.spaces import corner

MOST_BLOCKS = 2**16  # that the slow sky is fitted to
DEEPENING = 3  # so many times deeper may a dark feature be than its blurred image
GLOW_WINDOW = 7  # blocks along a side


def pedestal(values: np.ndarray) -> float:
    """Most of a level that is over a thousand times the range of the values, or else 0."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if not abs(low) > 1000 * (high - low) > 0:
        return 0
    return low - math.copysign(10 * (high - low), low)  # what is left keeps its sign


def sky_of(values: np.ndarray, given: Noise, psf: np.ndarray) -> Sky | None:
    """None for a picture that has no sky, such as most photos.

    Unmeasured values are NaN. Two things can raise the floor: a slow sky that fills much of the
    frame, and the glow under points of light. As the evidence for either fades, it sinks out of
    reach, so the image has no jump.
    """
    side = max(2, round(0.7 / math.sqrt(np.square(psf).sum())))  # about the PSF's width
    shape = values.shape[1:]
    deviations = (given.level or 0) * (
        np.ones(()) if given.spread is None else given.spread.cpu().numpy()
    )
    if min(shape) < 4 * side or not deviations.all():
        return None
    noise = np.sqrt(_binned(np.square(np.broadcast_to(deviations, shape)), side)) / side
    floors, beliefs = [], []
    for plane in values:
        blocks = _binned(plane, side)
        holes = ~np.isfinite(blocks + noise)
        if holes.all():
            return None
        sky, belief = _slow_sky(blocks, noise, holes)
        beliefs.append(belief)
        glow = _glow(*filled(np.stack([blocks, noise]), holes))
        floors.append(np.maximum(sky, glow))
    if np.isneginf(floors).all():
        return None
    lowest = np.nanmin(values) - 10 * (np.nanmax(values) - np.nanmin(values))
    coarse = torch.from_numpy(np.maximum(floors, lowest).astype(values.dtype))[None]
    floor = corner(interpolate(coarse, scale_factor=side, mode="bilinear"), shape)
    return Sky(floor, emptiness=float(np.clip(min(beliefs), 0, 1)))


def _binned(plane: np.ndarray, side: int) -> np.ndarray:
    whole = np.pad(plane, [(0, -n % side) for n in plane.shape], "symmetric")
    return avg_pool2d(torch.from_numpy(whole)[None], side)[0].double().numpy()


def _sinking(belief: float) -> float:
    """How many times the noise a floor is lowered by: from 0 when it is sure, to infinity."""
    return 5 * (1 / min(belief, 1) - 1) if belief > 0 else math.inf


def _slow_sky(blocks: np.ndarray, noise: np.ndarray, holes: np.ndarray) -> tuple[np.ndarray, float]:
    """A gently curved surface, and the belief in it: many blocks lie on it, and none far below."""
    terms = monomials(blocks.shape)
    chosen = np.flatnonzero(~holes)[:: 1 + blocks.size // MOST_BLOCKS]
    X, z, sigma = terms.reshape(-1, 6)[chosen], blocks.flat[chosen], noise.flat[chosen]
    quiet = float(np.quantile(sigma, 0.2))
    ridge = np.diag([1e-9, *[1e-3] * 5])

    # A low quantile finds the sky, and then only the blocks that are within its noise count.
    residual = z - np.quantile(z, 0.15)
    for step in range(24):
        if step < 16:
            weights = np.where(residual > 0, 0.15, 0.85) / (np.abs(residual) / quiet + 0.3)
        else:
            weights = (1 - (residual / (4 * quiet)) ** 2).clip(0) ** 2 + 1e-9
        inverse = np.linalg.inv((X.T * weights) @ X + ridge * weights.mean())
        shape = inverse @ (X.T * weights) @ z
        residual = z - X @ shape
    shape[1:] *= significant_share(shape[1:], 3 * quiet * np.sqrt(np.diag(inverse)[1:]))
    shape[0] += np.average(z - X @ shape, weights=weights)

    sky = terms @ shape
    belief = (np.mean(np.exp(-(((z - X @ shape) / (3 * quiet)) ** 4))) - 0.12) / 0.15
    allowance = quiet * (math.sqrt(2 * math.log(blocks.size)) + 1)
    depth = max(0, float((sky - blocks)[~holes].max()) - allowance)
    # A sky with much below it is only a flat part of the scene.
    belief *= min(1, 2 - depth / (3 * quiet)) if belief > 0 else 0
    deepening = 1 + (DEEPENING - 1) * depth / (depth + 2 * quiet)  # a faint dip is no dark feature
    return sky - deepening * depth - quiet * _sinking(belief), belief


def _glow(blocks: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The light under the stars, if what stands out of the picture is nearly all brighter."""
    ground = ndimage.median_filter(blocks, GLOW_WINDOW, mode="reflect")
    detail = blocks - ground
    up, down = (np.square((sign * detail - 3 * noise).clip(0)).mean() for sign in (1, -1))
    belief = (up / (down + 0.05 * np.square(noise).mean()) - 6) / 8  # 19 photos in 20 are below 6
    if belief <= 0:
        return np.full_like(blocks, -math.inf)
    # The ground's slope is taken out first, or its foot would pass for a dip.
    ground = ndimage.gaussian_filter(ground, 1)
    detail = blocks - ground
    low = ndimage.percentile_filter(detail, 25, GLOW_WINDOW, mode="reflect")
    dips = (low - ndimage.minimum_filter(detail, 3) - 2.5 * noise).clip(0)
    below = ndimage.gaussian_filter(low - DEEPENING * ndimage.maximum_filter(dips, 3), 0.7)
    return ground + below - noise * _sinking(belief)
