"""Point spread functions by name. Each sums to 1, and lengths are in pixels."""

import math

import numpy as np

from wellposed.errors import InputError, positive
from wellposed.operators.blur import LARGEST_PSF


def _offsets(reach: float, size: int | None = None) -> np.ndarray:
    size = 2 * math.ceil(min(reach, LARGEST_PSF)) + 1 if size is None else size
    if not 1 <= size <= LARGEST_PSF or size != int(size):
        raise InputError(f"a PSF spans 1 to {LARGEST_PSF} whole pixels, not {size:g}")
    return np.arange(size) - size // 2


def gaussian_psf(sigma: float, size: int | None = None) -> np.ndarray:
    """A Gaussian of standard deviation `sigma`, by default out to 4σ."""
    offsets = _offsets(4 * positive(sigma, "the Gaussian's width"), size)
    profile = np.exp(-0.5 * (offsets / max(sigma, 0.01)) ** 2)
    return np.outer(profile, profile) / profile.sum() ** 2


def disk_psf(radius: float) -> np.ndarray:
    """Defocus: a disk, whose edge pixels count by about the share that it covers."""
    offsets = _offsets(positive(radius, "the disk's radius") - 0.5)
    psf = (max(radius, 0.5) + 0.5 - np.hypot(offsets[:, None], offsets)).clip(0, 1)
    return psf / psf.sum()


def motion_psf(length: float, degrees: float = 0) -> np.ndarray:
    """Steady motion along a line, `degrees` counterclockwise from the horizontal."""
    positive(length, "the motion's length")
    if not math.isfinite(degrees):
        raise InputError(f"the motion's angle must be a number, not {degrees}")
    right = _offsets(length / 2 + 0.5)
    up, cos, sin = -right[:, None], math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    along = (max(length, 1) / 2 + 0.5 - np.abs(right * cos + up * sin)).clip(0, 1)
    psf = (along * (1 - np.abs(up * cos - right * sin)).clip(0)).round(12)
    return psf / psf.sum()


def airy_psf(radius: float, size: int | None = None) -> np.ndarray:
    """Diffraction at a round aperture, with its first dark ring at `radius`: 0.61·λ/NA."""
    from scipy.special import j1, jn_zeros

    offsets = _offsets(5 * positive(radius, "the Airy disk's radius"), size)
    u = np.maximum(jn_zeros(1, 1) * np.hypot(offsets[:, None], offsets) / max(radius, 0.01), 1e-9)
    psf = (2 * j1(u) / u) ** 2
    return psf / psf.sum()


NAMED_PSFS = {"gaussian": gaussian_psf, "disk": disk_psf, "motion": motion_psf, "airy": airy_psf}
