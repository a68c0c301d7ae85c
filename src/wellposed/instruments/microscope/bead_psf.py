"""The PSF that a stack of beads shows."""

import math

import numpy as np
from scipy import ndimage
from scipy.optimize import isotonic_regression

from wellposed.instruments.camera.filling import NEIGHBORS, around
from wellposed.instruments.microscope.bead_scene import Scene
from wellposed.instruments.microscope.beads import find_beads, flaws_of, least_bad
from wellposed.noise.robust import FINEST_DETAIL, significant_share

POOLED = 1500  # pixels. A mean of more is no surer than the background that was taken from it.


def psf_from_beads(stack: np.ndarray) -> tuple[np.ndarray | None, list[str]]:
    """The PSF, if there is a bead, and what was done."""
    noise = _noise(stack)
    stack, spikes = _without_spikes(stack / noise)
    beads = find_beads(stack)
    if not beads:
        return None, ["The PSF is noisy and holds no bead that stands out: it is taken as it is."]
    flaws = flaws_of(beads, stack)
    # With no good bead, the least bad one has to do.
    used = [k for k, flaw in enumerate(flaws) if not flaw] or [least_bad(beads, flaws)]
    scene = Scene(stack, beads, used)
    psf = _denoised(*scene.mean_bead())

    level = noise * np.median(scene.background)
    notes = [f"The PSF's background of {level:.4g} was removed, and it was centered."]
    if spikes:
        notes.append(f"The PSF had {spikes} hot voxel{'s' * (spikes > 1)}, now filled in.")
    if flaw := flaws[used[0]]:
        notes.append(f"The PSF may be wrong, because its best bead is {flaw}.")
    if len(beads) > 1:
        left_out = [flaw for k, flaw in enumerate(flaws) if k not in used]
        reasons = ", ".join(f"{left_out.count(flaw)} {flaw}" for flaw in dict.fromkeys(left_out))
        ending = f" (left out: {reasons})." if reasons else "."
        notes.append(f"The PSF was taken from {len(used)} of {len(beads)} beads{ending}")
    return psf, notes


def _noise(stack: np.ndarray) -> float:
    """The standard deviation in a usual patch. Of sparse counts, it is half a count at least."""
    planes = stack[:: 1 + stack.size // 2**21]
    detail = ndimage.correlate(planes, FINEST_DETAIL[None], mode="mirror")
    step = np.diff(np.unique(planes)).min(initial=np.ptp(stack))
    return max(math.sqrt(np.median(block_means(detail**2, 4))), step / 2)


def block_means(stack: np.ndarray, side: int) -> np.ndarray:
    """Of the squares that tile each plane."""
    rows, columns = (n // side for n in stack.shape[1:])
    tiled = stack[:, : rows * side, : columns * side]
    return tiled.reshape(-1, rows, side, columns, side).mean((2, 4))


def _without_spikes(stack: np.ndarray) -> tuple[np.ndarray, int]:
    """Fill in and count the voxels that spill no light on their neighbors. The noise is 1."""
    count = 0
    for plane in stack:
        places = np.nonzero(np.abs(plane - ndimage.uniform_filter(plane, 3)) > 5)
        own, ring = plane[places], np.sort(around(plane, places, NEIGHBORS))
        # Even a bead no wider than a pixel lights its sides more than its corners.
        low, high = ring[:, 1], ring[:, -2]
        roughness = 10 * (high - low - 2).clip(0)
        photons = 0.5 * (high - np.median(plane)).clip(0)  # bright places are noisier
        is_spike = np.maximum(own - high, low - own) > 8 + roughness + photons
        plane[places] = np.where(is_spike, np.median(ring, axis=1), own)
        count += int(is_spike.sum())
    return stack, count


def _denoised(psf: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Each plane is the closest profile that fades with the radius, and what stands out from it.

    That fit pools noisy wings over rings, and keeps their light. Clipping would add to it.
    """
    rows, columns = (np.arange(n) - n // 2 for n in psf.shape[1:])
    radii, rings = np.unique(np.hypot(rows[:, None], columns), return_inverse=True)
    clean = np.zeros_like(psf)
    for z in np.flatnonzero(precision.any((1, 2))):
        weights = np.bincount(rings.ravel(), precision[z].ravel())
        sums = np.bincount(rings.ravel(), (precision[z] * psf[z]).ravel())
        profile = _fading(radii, sums, weights, POOLED * precision[z].max())[rings]
        departure = _significant((psf[z] - profile) * (precision[z] > 0), precision[z])
        # What is far brighter than the rest of its ring is dirt, or another bead.
        plane = (profile + departure).clip(0, 5 * profile)
        clean[z] = plane * profile.sum() / max(plane.sum(), 1e-300)
    return clean


def _fading(radii: np.ndarray, sums: np.ndarray, weights: np.ndarray, surest: float) -> np.ndarray:
    """A staircase that descends through the rings' means. It ends where all the steps that are left
    could be noise. However wide a step is, its inverse variance stays below `surest`."""
    seen = weights > 0
    fit = isotonic_regression(sums[seen] / weights[seen], weights=weights[seen], increasing=False)
    steps = fit.x[fit.blocks[:-1]].clip(0)
    squares = steps**2 / (1 / fit.weights + 1 / surest)
    evidence = np.cumsum(squares[::-1])[::-1]  # χ², from each step outward
    steps *= np.interp(evidence, [2**2, 3**2], [0, 1])
    return np.interp(radii, radii[seen], np.repeat(steps, np.diff(fit.blocks)), right=0)


def _significant(plane: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The details of each size that stand out of the noise."""
    kept, noise = np.zeros_like(plane), 1 / np.sqrt(np.maximum(precision, 1e-12))
    # Each band is what a Gaussian takes away, and holds this share of white noise.
    for width, share in ((1, 0.87), (1.75, 0.19), (3.5, 0.095), (7, 0.047)):
        smooth = ndimage.gaussian_filter(plane, width)
        detail, plane = plane - smooth, smooth
        kept += detail * significant_share(detail, 3 * share * noise)
    return kept
