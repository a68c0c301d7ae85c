"""An elliptical Moffat profile on a constant, which says what a star's picture cannot: the level
under it in a tight frame, and the wings that are lost in the noise."""

import numpy as np
from scipy import ndimage
from scipy.optimize import OptimizeResult, least_squares

WIDEST_WINGS = 0.8  # one over Moffat's power. At 0, the profile is a Gaussian.
LARGEST_FRAME = 128  # pixels along a side
TIGHT = 7  # the side of a tight frame is at most so many times the star's width
LEAST_NOISE = 5e-5  # of the peak. A PSF with less was computed, and lies on nothing.
LIKENESS = 0.1  # the share by which a real star departs from the profile, pixel by pixel


def level_under_star(psf: np.ndarray, peak: tuple[int, ...], noise: float) -> tuple[float, float]:
    """The constant, and by how much it may be off."""
    unit = np.ptp(psf)
    if max(psf.shape) > min(TIGHT * _width(psf), LARGEST_FRAME) or noise < LEAST_NOISE * unit:
        return 0, np.inf
    fit = _fit(psf / unit, peak, np.ones_like(psf), "linear")
    level, scatter = fit.x[0], np.sqrt(np.mean(fit.fun**2))
    error = scatter * np.sqrt(np.linalg.pinv(fit.jac.T @ fit.jac)[0, 0])
    if scatter > 0.05 or level < psf.min() / unit - 0.5:  # it is no star, or only the top of one
        return 0, np.inf
    # Rings that the profile lacks also raise the constant, but by less than they raise the scatter.
    return unit * level, unit * np.hypot(2 * error, 0.7 * scatter)


def fitted_star(
    psf: np.ndarray, peak: tuple[int, ...], scatter: float
) -> tuple[np.ndarray, np.ndarray]:
    """The profile of a star on a level near zero, and its center. Wings count like the core."""
    unit = np.ptp(psf)
    light = ndimage.uniform_filter(psf, 3)
    errors = np.hypot(scatter, LIKENESS * light.clip(0)) / unit + 1e-9
    fit = _fit(psf / unit, peak, errors, "soft_l1")
    return unit * _profile(fit.x[1:], *np.indices(psf.shape)), fit.x[2:4]


def _width(psf: np.ndarray) -> float:
    """At half the height."""
    return np.sqrt(4 / np.pi * np.count_nonzero(psf > psf.min() + np.ptp(psf) / 2))


def _profile(parameters: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    height, row, column, a, b, shear, wings = parameters
    squares = (a * (down - row)) ** 2 + (b * (across - column) + shear * (down - row)) ** 2
    return height * np.exp(-np.log1p(wings * squares) / wings)


def _fit(psf: np.ndarray, peak: tuple[int, ...], errors: np.ndarray, loss: str) -> OptimizeResult:
    """The constant comes first among the parameters."""
    some = (slice(None, None, -(-max(psf.shape) // LARGEST_FRAME)),) * 2
    down, across = np.indices(psf.shape)[:, *some]

    def misfit(p: np.ndarray) -> np.ndarray:
        return ((p[0] + _profile(p[1:], down, across) - psf[some]) / errors[some]).ravel()

    steepness = 1.7 / _width(psf)
    start = [psf.min(), 1, *peak, steepness, steepness, 0, 0.2]
    bounds = [-np.inf] * 7 + [1e-6], [np.inf] * 7 + [WIDEST_WINGS]
    return least_squares(misfit, start, bounds=bounds, loss=loss, max_nfev=60)
