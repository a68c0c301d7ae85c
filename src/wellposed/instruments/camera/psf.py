"""A PSF as it was measured: a bead or a star, somewhere on a noisy background."""

import logging

import numpy as np
from scipy import ndimage

from wellposed.arrays import Array
from wellposed.noise.robust import deviation, deviation_along_rows
from wellposed.operators.blur import checked_psf, unit_psf

log = logging.getLogger(__name__)


def prepared_psf(given: Array) -> np.ndarray:
    """The PSF with unit sum and no empty margins.

    One that sits on a background loses it, and is centered: where a bead lay in its picture says
    nothing. Any other keeps its origin, index k // 2.
    """
    psf = checked_psf(given).numpy()
    if (floor := _background(psf)) is not None:
        psf = _isolated(psf - floor[0], floor[1])
        shift = np.rint(ndimage.center_of_mass(psf)).astype(int) - np.array(psf.shape) // 2
        psf = np.roll(np.pad(psf, np.abs(shift)[:, None]), -shift, (0, 1))
        log.info("the PSF's background of %.4g is removed, and it is centered", floor[0])
    psf = unit_psf(psf).numpy()
    rows, columns = (
        min(used[0], n - 1 - used[-1])
        for used, n in zip(map(np.unique, psf.nonzero()), psf.shape, strict=True)
    )
    return psf[rows : psf.shape[0] - rows, columns : psf.shape[1] - columns]


def _background(psf: np.ndarray) -> tuple[float, float] | None:
    """Its level and its noise, if the border is flat to within that noise and far below the peak.

    The tail of a PSF that was cut off is not flat, and changes smoothly.
    """
    if min(psf.shape) < 7:
        return None
    outer, inner = (
        np.concatenate([p[0], p[1:, -1], p[-1, -2::-1], p[-2:0:-1, 0]])
        for p in (psf, psf[1:-1, 1:-1])
    )
    level, peak = float(np.median(outer)), psf.max()
    noise, spread = deviation_along_rows(outer), deviation(outer - level)
    rounding = 1e-6 * (peak - level)
    flat = spread <= 1.6 * noise + rounding and abs(np.median(inner) - level) <= noise + rounding
    # A pattern of rings mirrors itself from side to side, and noise does not.
    patterned = noise > rounding and np.abs(psf[0] - psf[-1]).max() < 0.1 * noise
    weighty = (abs(level) + noise) * psf.size > 0.01 * (psf - level).sum()
    if flat and weighty and not patterned and peak - level > 10 * noise + 1e-3 * abs(level):
        return level, noise
    return None


def _isolated(psf: np.ndarray, noise: float) -> np.ndarray:
    """What stands out of the noise around the peak, with a margin for its tail."""
    smooth = ndimage.uniform_filter(psf, 3)
    regions = ndimage.label(smooth > noise + 1e-6 * smooth.max(), np.ones((3, 3)))[0]
    return psf.clip(0) * ndimage.binary_dilation(regions == regions.flat[smooth.argmax()])
