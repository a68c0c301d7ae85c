"""Where the rotation axis lies on the detector, and which way the sample turns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads `stats` only once it is used, as that takes 0.3 s
from scipy.fft import irfft, next_fast_len, rfft
from scipy.ndimage import gaussian_filter1d, median_filter

from wellposed.instruments.scanner.center import (
    SMOOTHING,
    Estimate,
    center_estimates,
    combined,
    relief,
)
from wellposed.instruments.scanner.geometry import Geometry
from wellposed.instruments.scanner.judge import fitting_error, held_out_error, wins_clearly
from wellposed.instruments.scanner.overhang import cut_off, is_full_turn
from wellposed.noise.robust import significant_share


class Line(NamedTuple):
    center: Estimate  # at the height 0
    slope: float = 0  # bins that the center gains for each unit of height


def find_center(sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> Estimate | None:
    """If two estimates disagree, the one that fits better stands, with an error that spans both."""
    if not len(degrees):
        return None
    estimates = center_estimates(sinogram, degrees, geometry.fan_degrees(sinogram.shape[1]))
    if len(estimates) < 2 or estimates[0].agrees_with(estimates[1]):
        return combined(estimates) if estimates else None
    best = min(estimates, key=lambda e: error_at(e.value, sinogram, degrees, geometry))
    return Estimate(best.value, abs(estimates[0].value - estimates[1].value) / 2)


def given_or_found(sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> float:
    """The center, or else the detector's middle."""
    if geometry.center is not None:
        return geometry.center
    found = find_center(sinogram, degrees, geometry)
    return (sinogram.shape[1] - 1) / 2 if found is None else found.value


def error_at(center: float, sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> float:
    return held_out_error(sinogram, degrees, replace(geometry, center=center))


def turns_the_other_way(sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> bool:
    """Only a fan shows this: with parallel rays, the other way is the mirror image. Few views
    predict little, but still contradict each other."""
    if geometry.source_to_axis is None:
        return False
    pairs = _errors(-degrees, degrees, sinogram, geometry, held_out_error, fitting_error)
    return bool(pairs) and wins_clearly(*scipy.stats.gmean(pairs).tolist())


def doubt_of_span(sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> str | None:
    """If the views span half a turn and the angles a whole one, or the reverse.

    The sign is that the last view does not lead back to the first as the angles have it.
    """
    order = np.argsort(degrees)
    if len(order) < 16 or not 150 < np.ptp(degrees) < 362:
        return None
    steps = np.linalg.norm(sinogram[order] - sinogram[np.roll(order, 1)], axis=1)
    closes = bool(steps[0] < 1.5 * np.quantile(steps, 0.9))
    if closes == is_full_turn(degrees):
        return None
    span = 360 if closes else 180
    stretched = degrees * span / (np.ptp(degrees) * (1 + 1 / (len(order) - 1)))
    # Half a turn is easier to fit than a whole one, so it must also predict better.
    errors = (fitting_error,) if closes else (fitting_error, held_out_error)
    pairs = _errors(stretched, degrees, sinogram, geometry, *errors)
    if not (pairs and all(wins_clearly(*pair) for pair in pairs)):
        return None
    return f"the views seem to span {span}°, so check --angles"


def doubt_of_alignment(sinogram: np.ndarray, degrees: np.ndarray) -> str | None:
    """If the whole sample jumps along the detector between two views, and stays there.

    Most of such a scan fits some image, so the residual would not show it.
    """
    order = np.argsort(degrees, kind="stable")
    if min(sinogram.shape) < 24 or not relief(sinogram):
        return None
    views, steps = sinogram[order].astype(float), np.diff(degrees[order])
    shifts = _shifts_of_edges(views) if cut_off(views).any() else _shifts_of_mass(views)
    jumps = np.abs(shifts - median_filter(shifts, 5, mode="mirror"))
    jumps *= steps < 1.5 * np.median(steps)
    k = int(jumps.argmax())
    if jumps[k] < max(1.5, 3 * np.sort(jumps)[-4]):
        return None
    return (
        f"the sample jumps by {jumps[k]:.0f} bins after {degrees[order[k]]:g}°, so align the "
        "views, or keep those on one side with --views"
    )


def _shifts_of_mass(views: np.ndarray) -> np.ndarray:
    """From each view to the next, in bins."""
    masses = views.sum(1)
    if not masses.min() > 0.5 * masses.max():
        return np.zeros(len(views) - 1)
    return np.diff(views @ np.arange(views.shape[1]) / masses)


def _shifts_of_edges(views: np.ndarray) -> np.ndarray:
    """The same for a sample that leaves the detector. It is 0 where two views are not alike."""
    slopes = gaussian_filter1d(views, SMOOTHING, order=1, mode="nearest")
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
    in_place, length = views.shape[1] - 1, next_fast_len(2 * views.shape[1], real=True)
    spectra = rfft(slopes, length)
    matches = np.roll(irfft(spectra[1:] * spectra[:-1].conj(), length), in_place, 1)
    is_clear = matches.max(1) > np.maximum(0.6, 1.1 * matches[:, in_place])
    return (matches.argmax(1) - in_place) * is_clear


def _errors(
    other: np.ndarray,
    degrees: np.ndarray,
    sinogram: np.ndarray,
    geometry: Geometry,
    *errors: Callable[[np.ndarray, np.ndarray, Geometry], float],
) -> list[list[float]]:
    """Each of the `errors`, for other angles and for the given ones, with the centers that they
    imply. A small sinogram has none."""
    if min(sinogram.shape) < 16:
        return []
    rivals = [
        (angles, replace(geometry, center=given_or_found(sinogram, angles, geometry)))
        for angles in (other, degrees)
    ]
    return [[error(sinogram, *rival) for rival in rivals] for error in errors]


def contradicts(
    found: Estimate, center: float, sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry
) -> bool:
    """Whether the data speaks clearly against a center that was given."""
    if abs(center - found.value) < 1.5 + 4 * found.error:
        return False
    given, better = (error_at(c, sinogram, degrees, geometry) for c in (center, found.value))
    return not wins_clearly(given, better)


def shifts(centers: Sequence[Estimate | None], common: float) -> list[float]:
    """The sinograms of a batch share a center, but for those that clearly have their own."""
    is_own = [each and abs(each.value - common) > 3 * each.error for each in centers]
    pairs = zip(centers, is_own, strict=True)
    found = [round(each.value - common, 2) if each and own else 0.0 for each, own in pairs]
    return found if any(found) else []


def fit_axis(
    centers: Sequence[Estimate | None], heights: np.ndarray, bins: int, slope: float | None
) -> Line:
    """A line through the centers of some rows. It is upright and in the detector's middle, unless
    the data speaks against that."""
    middle = (bins - 1) / 2
    rows = [(*each, height) for each, height in zip(centers, heights, strict=True) if each]
    if not rows:
        return Line(Estimate(middle, math.nan), slope or 0)
    values, errors, heights = np.transpose(rows)
    if len(rows) > 2 and np.ptp(heights):  # a row that is off the others' line counts as unsure
        line = scipy.stats.siegelslopes(values, heights)
        errors = np.maximum(errors, np.abs(values - line.intercept - line.slope * heights) / 2)
    if slope is None and not np.ptp(heights):
        slope = 0.0
    elif slope is None:
        arms = heights - np.average(heights, weights=errors**-2)
        leverage = np.sum((arms / errors) ** 2)
        slope = float(np.sum(arms * values / errors**2) / leverage)
        slope *= float(significant_share(slope, 3 * leverage**-0.5))
    center = combined(
        [Estimate(*pair) for pair in zip(values - slope * heights, errors, strict=True)]
    )
    error = max(center.error, errors.min())  # what misleads one row misleads its neighbors
    shift = center.value - middle
    shift *= float(significant_share(shift, 2 * min(error, 0.25)))
    return Line(Estimate(round(middle + shift, 2), float(error)), slope)
