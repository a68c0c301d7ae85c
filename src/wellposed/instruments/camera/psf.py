"""A PSF as it was measured or stored: a bead or a star, somewhere on a noisy background."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from wellposed.arrays import Array
from wellposed.errors import InputError
from wellposed.instruments.camera.surfaces import monomials
from wellposed.noise.robust import deviation, significant_share
from wellposed.operators.blur import LARGEST_PSF, checked_psf, unit_psf
from wellposed.spaces import Space

SMALLEST_SIDE = 7  # pixels, of a PSF that can show a background
MOST_FITTED = 20_000  # pixels


class Prepared(NamedTuple):
    psf: np.ndarray  # with unit sum and no empty margins
    notes: tuple[str, ...] = ()


def prepared_psf(given: Array, stretch: np.ndarray | None = None, repairs: bool = True) -> Prepared:
    """`stretch` is the size of the PSF's pixels over the image's, down and across.

    One that sits on a background loses it, and is centered: where a bead lay in its picture says
    nothing. Any other keeps its origin, index k // 2.
    """
    psf, notes = checked_psf(given).numpy(), []
    if repairs and _is_in_fft_order(psf):
        psf = np.fft.fftshift(psf)
        notes.append("The PSF was stored in FFT order, with its center in the corners.")
    if repairs and (cleaned := _without_background(psf)) is not None:
        psf, level = cleaned
        notes.append(f"The PSF's background of {level:.4g} was removed, and it was centered.")
    psf = _trimmed(unit_psf(psf).numpy())
    if stretch is not None and not np.allclose(stretch, 1, rtol=0.005):
        psf = _trimmed(unit_psf(_resampled(psf, stretch)).numpy())
        notes.append(f"The PSF was resampled: its pixels are {stretch[1]:.4g} times the image's.")
    return Prepared(psf, tuple(notes))


def pixel_ratio(
    psf_spacing: Sequence[float] | None, spacing: Sequence[float] | None
) -> np.ndarray | None:
    """From a user's arguments."""
    if psf_spacing is None:
        return None
    if spacing is None:
        raise InputError("the PSF's spacing needs the image's spacing too, in the same unit")
    theirs, ours = (
        np.array(Space.checked((1, 1), each).spacing) for each in (psf_spacing, spacing)
    )
    return theirs / ours


def _trimmed(psf: np.ndarray) -> np.ndarray:
    rows, columns = (
        min(used[0], n - 1 - used[-1])
        for used, n in zip(map(np.unique, psf.nonzero()), psf.shape, strict=True)
    )
    return psf[rows : psf.shape[0] - rows, columns : psf.shape[1] - columns]


def _is_in_fft_order(psf: np.ndarray) -> bool:
    """Whether, along both axes, the light lies around index 0 and not around the middle."""
    level = np.median(psf)
    light = (psf - level - 0.1 * (psf.max() - level)).clip(0)
    if min(psf.shape) < 5 or not light.any():
        return False
    profiles = light.sum(1), light.sum(0)
    closeness = [
        np.average(np.cos(2 * np.pi * np.arange(len(p)) / len(p)), weights=p) for p in profiles
    ]
    return min(closeness) > 0.5 and light[np.ix_([-1, 0, 1], [-1, 0, 1])].any()


def _resampled(psf: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """Each new pixel gets the light that falls into it, and the origin stays in its place."""
    for axis, factor in enumerate(stretch):
        n = psf.shape[axis]
        edges = (np.arange(n + 1) - n // 2 - 0.5) * factor
        reach = int(np.ceil(np.abs(edges).max() - 0.5))
        if not 2 * reach < LARGEST_PSF:
            raise InputError(
                f"the PSF's pixels are {factor:.4g} times the image's: check both sizes"
            )
        running = np.insert(psf.cumsum(axis), 0, 0, axis)
        wanted = (np.arange(-reach, reach + 2) - 0.5).clip(edges[0], edges[-1])
        psf = np.diff(PchipInterpolator(edges, running, axis)(wanted), axis=axis)
    return np.where(np.abs(psf) > 1e-12, psf, 0)


def _without_background(psf: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The centered PSF and the level that was under it, or None if there is next to none."""
    if not psf.any():
        return None
    psf = psf[tuple(slice(used.min(), used.max() + 1) for used in psf.nonzero())]
    if min(psf.shape) < SMALLEST_SIDE:
        return None
    counts = ~_padding(psf)
    smooth = ndimage.median_filter(psf, 3) + ndimage.uniform_filter(psf, 3)
    peak = np.unravel_index(np.where(counts, smooth, -np.inf).argmax(), psf.shape)
    offsets = np.indices(psf.shape) - np.reshape(peak, (2, 1, 1))
    radius = np.hypot(*(offsets / np.reshape(psf.shape, (2, 1, 1)) * 2))

    background, noise = _background(psf, radius, counts)
    rest = np.where(counts, psf - background, 0)
    # All else is a PSF that fills its frame, or whose background does no harm.
    stands_out = ndimage.uniform_filter(rest, 3)[peak] > 4 * noise
    harm = np.abs(background[counts]).sum() + noise * counts.sum()
    if not (stands_out and harm > 0.01 * rest.sum()):
        return None
    star = _isolated(rest, noise, peak)
    shift = np.rint(ndimage.center_of_mass(star)).astype(int) - np.array(star.shape) // 2
    return np.roll(np.pad(star, np.abs(shift)[:, None]), -shift, (0, 1)), float(background[peak])


def _padding(psf: np.ndarray) -> np.ndarray:
    """Zeros in the corners, as a round mask or a turn leaves them. Most of the frame is not."""
    labels = ndimage.label(psf == 0)[0]
    corners = labels[np.ix_([0, -1], [0, -1])]
    found = np.isin(labels, corners[corners > 0])
    return found if found.mean() < 0.4 else np.zeros_like(found)


def _background(
    psf: np.ndarray, radius: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, float]:
    """A surface under the PSF's outer part, and the noise there. Both are 0 for a clean PSF.

    The PSF's own wings are fitted with it. The surface is kept only as far as it is greater than
    the fall of the light across that part, and than any pattern that it leaves.
    """
    outer = np.flatnonzero(counts & (radius > 0.55))
    outer = outer[:: 1 + len(outer) // MOST_FITTED]
    if len(outer) < 20:
        return np.zeros_like(psf), 0
    terms, r, z = monomials(psf.shape), radius.flat[outer], psf.flat[outer]
    X = np.column_stack([terms.reshape(-1, 6)[outer], (0.55 / r) ** 4])
    weights, rounding = np.ones_like(z), 1e-7 * np.ptp(psf) + 1e-300
    for _ in range(12):  # a neighboring star must not count
        inverse = np.linalg.pinv((X.T * weights) @ X)
        shape = inverse @ (X.T * weights) @ z
        scatter = deviation(z - X @ shape) + rounding
        weights = 1 / (1 + ((z - X @ shape) / (2.5 * scatter)) ** 2)
    shape[1:6] *= significant_share(shape[1:6], 2 * scatter * np.sqrt(np.diag(inverse)[1:6]))
    level_and_wing = X[:, [0, 6]] * np.sqrt(weights)[:, None]
    left = (z - X[:, 1:6] @ shape[1:6]) * np.sqrt(weights)
    shape[[0, 6]] = np.linalg.lstsq(level_and_wing, left)[0]

    # Noise differs between a pixel and its mirror images, and the PSF's own pattern does not.
    rest = psf - terms @ shape[:6]
    noise = min(scatter, *(deviation(each.flat[outer]) for each in _asymmetries(rest)))
    pattern = np.sqrt(max(scatter**2 - 1.5 * noise**2, 0))
    near, far = r < np.quantile(r, 0.25), r > np.quantile(r, 0.75)
    sloping = z - X[:, 1:3] @ shape[1:3]
    fall = max(
        0, np.median(sloping[near]) - np.median(sloping[far]) - 3 * noise / np.sqrt(near.sum())
    )
    size = np.sqrt(np.mean((X[:, :6] @ shape[:6]) ** 2))
    share = significant_share(size, 1.5 * fall + 2 * pattern)
    share *= significant_share(rest[radius < 0.3].max(), 3 * fall)
    is_noisy = significant_share(noise, 0.1 * fall + 0.3 * pattern + 10 * rounding) > 0
    return share * terms @ shape[:6], noise * is_noisy


def _asymmetries(rest: np.ndarray) -> list[np.ndarray]:
    """Two measures of white noise, of which a smooth or a symmetric pattern escapes one."""
    fine = ndimage.correlate(rest, np.outer([1, -2, 1], [1, -2, 1]) / 6, mode="mirror")
    odd = rest[1 - len(rest) % 2 :, 1 - rest.shape[1] % 2 :]
    turned = np.pad(odd - odd[::-1, ::-1], [(1 - n % 2, 0) for n in rest.shape]) / np.sqrt(2)
    return [2 * fine, turned]


def _isolated(psf: np.ndarray, noise: float, peak: tuple) -> np.ndarray:
    """What stands out of the noise around the peak. Its faint wings are smoothed."""
    if not noise:
        return psf.clip(0)
    smooth = ndimage.gaussian_filter(psf, 1, mode="constant")
    regions = ndimage.label(smooth > 0.6 * noise)[0]
    own = ndimage.binary_dilation(regions == regions[peak])
    trust = significant_share(smooth, 2 * noise)
    wings = ndimage.gaussian_filter(psf * (1 - trust), 1) / (
        ndimage.gaussian_filter(1 - trust, 1) + 1e-9
    )
    return (trust * psf + (1 - trust) * wings).clip(0) * own
