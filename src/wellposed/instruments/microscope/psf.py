"""A 3-D PSF as it was computed, or measured on beads, made ready for use."""

import math

import numpy as np
from scipy import ndimage

from wellposed.arrays import Array
from wellposed.instruments.camera.psf import Prepared, as_stored, on_image_grid
from wellposed.instruments.microscope.bead_psf import block_means, psf_from_beads
from wellposed.spaces import middle

SMALLEST_STACK = (3, 9, 9)  # that can show a background
HALFWAY = "The PSF's center lay between voxels, and was moved onto one."


def prepared_volume_psf(
    given: Array, stretch: np.ndarray | None = None, repairs: bool = True
) -> Prepared:
    """`stretch` is the size of the PSF's voxels over the image's, (z, y, x).

    A measured stack gives the mean of its good beads, centered and free of background. Any other
    PSF keeps its origin, index k // 2, unless its focus is far from the middle plane, or is the
    very middle of an even size.
    """
    psf, notes = as_stored(given, 3, repairs)
    cleaned = None
    if repairs and psf.any():
        stack = psf[ndimage.find_objects((psf != 0).view(np.uint8))[0]]
        if _is_measured(stack):
            cleaned, findings = psf_from_beads(stack)
            notes += findings
        elif shift := _focus_offset(psf):
            psf = np.pad(psf, ((max(-2 * shift, 0), max(2 * shift, 0)), (0, 0), (0, 0)))
            notes.append(
                f"The PSF was centered: its focus lay {abs(shift)} planes from the middle."
            )
        elif (shifts := _shifts_from_halfway(psf)).any():
            moved = ndimage.shift(psf, shifts, order=3, mode="nearest")
            psf = moved.clip(min(psf.min(), 0))
            notes.append(HALFWAY)
    psf, resampling = on_image_grid(psf if cleaned is None else cleaned, stretch)
    return Prepared(psf, (*notes, *resampling), is_cut_out=cleaned is not None)


def _is_measured(stack: np.ndarray) -> bool:
    """Whether it is noisy, and nowhere dark enough for its background to be harmless."""
    if np.less(stack.shape, SMALLEST_STACK).any():
        return False
    sizes = np.abs(stack)
    darkest = block_means(sizes, min(stack.shape[1:]) // 4).min()
    return bool(darkest > 0.03 * sizes.mean() and _whiteness(stack) > 1e-3 * darkest)


def _whiteness(stack: np.ndarray) -> float:
    """About the level of white noise, which has full rank and every frequency. A computed plane
    is symmetric or smooth, and so lacks one or the other."""
    side = min(*stack.shape[1:], 64)
    planes = stack[:, *middle(stack.shape[1:], (side, side))]
    singular = np.linalg.svd(planes, compute_uv=False)[:, 3 * side // 4]
    window = np.kaiser(side, 12) * (-1) ** np.arange(side)
    finest = np.abs(planes @ window @ window) / (window @ window)
    return min(np.median(singular) / math.sqrt(side), np.median(finest))


def _focus_offset(psf: np.ndarray) -> int:
    """Planes from the middle to the focus, or 0 unless there is one focus, well clear of it."""
    peaks, origin = psf.max((1, 2)), len(psf) // 2
    bright = np.flatnonzero(peaks >= peaks.max() / 2)
    offset = int(peaks.argmax()) - origin
    is_inside = bright[0] > 0 and bright[-1] < len(psf) - 1
    is_clear = abs(offset) >= 3 and not bright[0] <= origin <= bright[-1]
    return offset if is_inside and is_clear else 0


def _shifts_from_halfway(psf: np.ndarray) -> np.ndarray:
    """Half a voxel along each axis of even size, if the focus is the very middle of the array.

    That lies between voxels. Libraries differ on which of the two is the origin, and either would
    move the sample.
    """
    sizes = np.array(psf.shape)
    core = (psf / np.abs(psf).max() - 0.1).clip(0)
    if not 0 < np.count_nonzero(core) < psf.size / 8:
        return np.zeros(3)
    is_in_middle = np.abs(ndimage.center_of_mass(core) - (sizes - 1) / 2).max() < 0.25
    return 0.5 * (sizes % 2 == 0) * is_in_middle
