"""A PSF as it was measured or stored, made ready for use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from wellposed.arrays import Array
from wellposed.errors import InputError
from wellposed.instruments.camera.psf_background import without_background
from wellposed.operators.blur import LARGEST_PSF, checked_psf, unit_psf
from wellposed.spaces import LARGEST_IMAGE, Space

COARSEST = 8  # times the image's pixels. A PSF with larger ones has its size in another unit.
NEGLIGIBLE = 1e-5  # of the light: a margin that holds less is empty


class Prepared(NamedTuple):
    psf: np.ndarray  # with unit sum and no empty margins
    notes: tuple[str, ...] = ()
    is_cut_out: bool = False  # from a picture, so that its wings are partly a guess


def prepared_psf(given: Array, stretch: np.ndarray | None = None, repairs: bool = True) -> Prepared:
    """`stretch` is the size of the PSF's pixels over the image's, down and across.

    One that sits on a background loses it, and is centered: where a bead lay in its picture says
    nothing. Any other keeps its origin, index k // 2.
    """
    psf, notes = as_stored(given, 2, repairs)
    cleaned = without_background(psf) if repairs else None
    if cleaned is not None:
        psf, level = cleaned
        notes.append(f"The PSF's background of {level:.4g} was removed, and it was centered.")
    elif repairs and _lacks_an_edge(psf):
        notes.append(
            "The PSF is uneven and does not fade toward its edges, so it is taken as it is. "
            "If it was cut from a picture, it holds no star or bead that stands clear of the rest."
        )
    psf, resampling = on_image_grid(psf, stretch)
    return Prepared(psf, (*notes, *resampling), is_cut_out=cleaned is not None)


def as_stored(given: Array, rank: int, repairs: bool) -> tuple[np.ndarray, list[str]]:
    """A float64 copy with its origin at index k // 2, and a note if it was not there."""
    psf = checked_psf(np.ma.filled(given, 0) if np.ma.isMaskedArray(given) else given, rank).numpy()
    if repairs and _is_in_fft_order(psf):
        note = "The PSF was stored in FFT order, with its center in the corners."
        return np.fft.fftshift(psf), [note]
    return psf, []


def on_image_grid(psf: np.ndarray, stretch: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    """With the image's pixels, unit sum and no empty margins, and a note if it was resampled."""
    psf = _trimmed(psf)
    if stretch is None or np.allclose(stretch, 1, rtol=0.005):
        return psf, []
    sizes = f"pixels are {stretch[1]:.4g}"
    if psf.ndim == 3:
        sizes = "voxels are " + " × ".join(f"{factor:.4g}" for factor in stretch)
    note = f"The PSF was resampled: its {sizes} times the image's."
    return _trimmed(_resampled(psf, stretch)), [note]


def pixel_ratio(
    psf_spacing: Sequence[float] | None, spacing: Sequence[float] | None, rank: int = 2
) -> np.ndarray | None:
    """From a user's arguments."""
    if psf_spacing is None:
        return None
    if spacing is None:
        raise InputError("the PSF's spacing needs the image's spacing too, in the same unit")
    theirs, ours = (
        np.array(Space.checked((1,) * rank, each).spacing) for each in (psf_spacing, spacing)
    )
    return theirs / ours


def _trimmed(psf: np.ndarray) -> np.ndarray:
    """With unit sum and no empty margins, so that the size of its frame does not matter."""
    psf = unit_psf(psf, psf.ndim).numpy()
    for axis in range(psf.ndim):
        light = _profile(np.abs(psf), axis)
        margin = min(np.searchsorted(each.cumsum(), NEGLIGIBLE) for each in (light, light[::-1]))
        psf = psf.take(range(margin, len(light) - margin), axis)
    return psf / psf.sum()


def _profile(psf: np.ndarray, axis: int) -> np.ndarray:
    """The sum over all other axes."""
    return psf.sum(tuple(other for other in range(psf.ndim) if other != axis))


def _lacks_an_edge(psf: np.ndarray) -> bool:
    """A box or a truncated Gaussian is as bright at its edges, but symmetric."""
    if min(psf.shape) < 5 or np.allclose(psf, psf[::-1, ::-1], rtol=1e-3, atol=0):
        return False
    sides = psf[0], psf[-1], psf[:, 0], psf[:, -1]
    return bool(min(map(np.median, sides)) > 0.1 * psf.max())


def _is_in_fft_order(psf: np.ndarray) -> bool:
    """Whether, along every axis, the light lies around index 0 and not around the middle."""
    level = np.median(psf)
    light = (psf - level - 0.1 * (psf.max() - level)).clip(0)
    if min(psf.shape) < 5 or not light.any():
        return False
    profiles = (_profile(light, axis) for axis in range(psf.ndim))
    closeness = [
        np.average(np.cos(2 * np.pi * np.arange(len(p)) / len(p)), weights=p) for p in profiles
    ]
    # A PSF that only fades from one corner does not come back at the others.
    above = (psf - level).clip(0)
    wraps = all(p[-1] >= 0.1 * p[1] for p in (_profile(above, axis) for axis in range(psf.ndim)))
    return wraps and min(closeness) > 0.5 and light[np.ix_(*[[-1, 0, 1]] * psf.ndim)].any()


def _resampled(psf: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """Each new pixel gets the light that falls into it, and the origin stays in its place."""
    too_many = psf.size * np.prod(stretch) > LARGEST_IMAGE
    for axis, factor in enumerate(stretch):
        n = psf.shape[axis]
        edges = (np.arange(n + 1) - n // 2 - 0.5) * factor
        reach = int(np.ceil(np.abs(edges).max() - 0.5))
        if factor > COARSEST or 2 * reach >= LARGEST_PSF or (too_many and factor > 1):
            raise InputError(
                f"the PSF's pixels are {factor:.4g} times the image's: check both sizes"
            )
        running = np.insert(psf.cumsum(axis), 0, 0, axis)
        wanted = (np.arange(-reach, reach + 2) - 0.5).clip(edges[0], edges[-1])
        psf = np.diff(scipy.interpolate.PchipInterpolator(edges, running, axis)(wanted), axis=axis)
    return np.where(np.abs(psf) > 1e-12, psf, 0)
