"""A stack's noise and faults, found plane by plane as a camera's are."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool3d

from wellposed.instruments.camera import faults
from wellposed.instruments.camera.filling import filled
from wellposed.instruments.camera.survey import survey
from wellposed.noise import Noise, NoiseModel
from wellposed.noise.model import FAINTEST_SHADING
from wellposed.noise.robust import usual_step
from wellposed.spaces import spread_spans

SIDE, VALUES = 128, 2**17  # of each excerpt that the guide reads, and of them all
EDGE = 0.2  # the slope at which an edge begins, in the noise's standard deviations for each voxel
SUDDEN = 0.25  # of the least contrast that the plane beside a lit one can have
RELIEF = 0.5  # the power of the flatness that the prior follows


def noise_model(values: np.ndarray) -> NoiseModel | None:
    """Of a stack that is NaN where nothing was measured, from excerpts of every brightness."""
    sides = [min(n, SIDE) for n in values.shape[1:]]
    spans = (
        spread_spans(n, k, min(4, n // k)) for n, k in zip(values.shape[1:], sides, strict=True)
    )
    excerpts = [plane[window] for window in product(*spans) for plane in values]
    excerpts = [each for each in excerpts if np.isfinite(each).mean() > 0.5]
    excerpts.sort(key=lambda each: float(np.nanmean(each) + np.nanstd(each)))
    count = min(len(excerpts), VALUES // (sides[0] * sides[1]), 24)
    if not count:
        return None
    chosen = np.linspace(len(excerpts) - 1, 0, count).round().astype(int)
    # Every other one is flipped, so that like edges meet.
    picture = np.concatenate([excerpts[k][:: (-1) ** order] for order, k in enumerate(chosen)])
    return survey(picture[None], Noise(), repairs=False).noise.model


def following(given: Noise, model: NoiseModel, stack: Tensor) -> Noise:
    """As `Noise.following`, with the stack's local means as the scene, and in little memory."""
    if model.is_even:
        return given.with_model(model)
    variance = torch.empty(stack.shape, dtype=torch.float32, device=stack.device)
    for k in range(len(stack)):
        slab = stack[None, max(k - 1, 0) : k + 2].nanmean(1, keepdim=True)
        means = avg_pool3d(
            slab.nan_to_num(float(slab.nanmedian())), (1, 3, 3), 1, (0, 1, 1), False, False
        )
        variance[k] = model.variance(means.nan_to_num(0)[None, 0])[0, 0]
    level = float(variance.mean(dtype=torch.float64)) ** 0.5
    spread = variance.sqrt_().div_(level)
    return replace(given, level=level, spread=spread, model=model, plane_levels=(level,))


def shaded(noise: Noise, values: np.ndarray, closeness: Sequence[float]) -> Noise:
    """For denoising. The prior follows the noise, and unless that is given as one number, it
    yields along the edges that a smoothed copy of (channels, ...) shows."""
    shading = (
        None if noise.spread is None else noise.spread.nan_to_num(1, 1).clamp_min(FAINTEST_SHADING)
    )
    is_one_number = noise.is_given and noise.model is None and noise.spread is None
    if noise.level and not is_one_number and min(values.shape[1:]) > 1:
        deviation = noise.level * (1 if shading is None else shading.cpu())
        steepness = _slopes(values.mean(0), closeness).div_(EDGE * deviation).nan_to_num_(0, 0, 0)
        logs = steepness.square_().log1p_().mul_(-RELIEF / 2)
        flatness = logs.sub_(logs.mean()).exp_().clamp_(min=FAINTEST_SHADING)
        shading = flatness if shading is None else shading * flatness.to(shading.device)
    return noise if shading is None else replace(noise, prior_shading=shading[None, None])


def _slopes(volume: np.ndarray, closeness: Sequence[float]) -> Tensor:
    smooth = ndimage.gaussian_filter(volume, closeness)
    squares = np.zeros(volume.shape, np.float32)
    for axis, close in enumerate(closeness):
        squares += np.square(close * np.gradient(smooth, axis=axis))
    return torch.from_numpy(squares).sqrt_()


def faulty(values: np.ndarray, noise: Noise, psf: np.ndarray | None) -> dict[int, np.ndarray]:
    """For each plane that has any: the hot and dead pixels, and the cosmic rays.

    A camera's pixel is faulty in every plane, so a faint one shows in their median. It counts only
    under a PSF, as a sharp volume may hold a thread along z.
    """
    focus = faults.SHARPEST_OPTICS if psf is None else psf[psf.max((1, 2)).argmax()]
    focus = focus / focus.sum()
    always = np.zeros(values.shape[1:], bool)
    if psf is not None:
        sample = values[:: 1 + len(values) // 16]
        middle = np.sort(sample, 0)[(len(sample) - 1) // 2]  # NaN sorts last
        if np.isfinite(middle).any():
            always = survey(middle[None], Noise(), focus).unexplained[0]
            always &= _stands_out_everywhere(sample, always)
    found = {}
    for k, plane in enumerate(values):
        holes = np.isnan(plane)
        if holes.all():
            continue
        own = filled(plane[None], holes | always)
        suspects = faults.spikes(own / (usual_step(own) or 1))
        if suspects.any():
            level = replace(noise, spread=None)
            suspects = faults.unexplained(own, filled(own, suspects), suspects, level, focus)[0]
        if (flaws := (always | suspects) & ~holes).any():
            found[k] = flaws
    return found


def dropped_planes(values: np.ndarray, psf: np.ndarray) -> np.ndarray:
    """Those that got no light, as when the shutter stayed closed or the acquisition ended early.

    A plane's light also falls on the next one. So its pattern cannot fade faster than the PSF's.
    """
    contrasts, own = _contrasts(values), _contrasts(np.pad(psf, ((1, 1), (8, 8), (8, 8))))
    focus = int(own.argmax())
    least = SUDDEN * min(own[focus - 1], own[focus + 1]) / own[focus]
    is_dropped, best = np.zeros(len(values), bool), int(contrasts.argmax())
    for planes in (range(best, len(values)), range(best, -1, -1)):
        last = best
        for k in planes:
            is_dropped[k] = contrasts[k] < least * contrasts[last]
            last = last if is_dropped[k] else k
    return is_dropped


def _contrasts(stack: np.ndarray) -> np.ndarray:
    """Of each plane's coarse pattern."""
    usual = np.nanmedian(stack[:, ::2, ::2]) if np.isnan(stack).any() else 0
    planes = (np.nan_to_num(plane, nan=usual) for plane in stack)
    return np.array([ndimage.uniform_filter(plane, 8, float).std() for plane in planes])


def _stands_out_everywhere(planes: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Light would go out of focus toward the stack's ends."""
    if not suspects.any():
        return suspects
    excess = np.nan_to_num(planes - filled(np.nan_to_num(planes), suspects))
    parts = np.array([part.mean(0) for part in np.array_split(excess, min(3, len(excess)))])
    return (parts * np.sign(parts.mean(0))).min(0) > 0.3 * np.abs(parts).max(0)
