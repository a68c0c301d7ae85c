"""The level under a star whose frame is too tight to show it: a profile is fitted to the whole."""

import numpy as np
from scipy.optimize import least_squares

WIDEST_WINGS = 0.8  # one over Moffat's power. At 0, the profile is a Gaussian.
LARGEST_FRAME = 128  # pixels along a side
TIGHT = 7  # the side of a tight frame is at most so many times the star's width
LEAST_NOISE = 5e-5  # of the peak. A PSF with less was computed, and lies on nothing.


def level_under_star(psf: np.ndarray, peak: tuple[int, ...], noise: float) -> tuple[float, float]:
    """The constant under an elliptical Moffat profile, and by how much it may be off."""
    unit = np.ptp(psf)
    width = np.sqrt(4 / np.pi * np.count_nonzero(psf > psf.min() + unit / 2))  # at half its height
    if max(psf.shape) > min(TIGHT * width, LARGEST_FRAME) or noise < LEAST_NOISE * unit:
        return 0, np.inf
    z, (down, across) = psf / unit, np.indices(psf.shape)

    def misfit(p: np.ndarray) -> np.ndarray:
        level, height, row, column, a, b, shear, wings = p
        squares = (a * (down - row)) ** 2 + (b * (across - column) + shear * (down - row)) ** 2
        return (level + height * np.exp(-np.log1p(wings * squares) / wings) - z).ravel()

    start = [z.min(), 1, *peak, 1.7 / width, 1.7 / width, 0, 0.2]
    bounds = [-np.inf] * 7 + [1e-6], [np.inf] * 7 + [WIDEST_WINGS]
    fit = least_squares(misfit, start, bounds=bounds, max_nfev=60)
    level, scatter = fit.x[0], np.sqrt(np.mean(fit.fun**2))
    error = scatter * np.sqrt(np.linalg.pinv(fit.jac.T @ fit.jac)[0, 0])
    if scatter > 0.05 * fit.x[1]:  # it is no star
        return 0, np.inf
    # Rings that the profile lacks also raise the constant, but by less than they raise the scatter.
    return unit * level, unit * np.hypot(2 * error, 0.7 * scatter)
