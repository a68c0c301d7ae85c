"""Where the rotation axis lies on the detector, and which way the sample turns."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter
from scipy.signal import correlate
from scipy.stats import siegelslopes

from wellposed.instruments.scanner.center import (
    SMOOTHING,
    Estimate,
    center_estimates,
    combined,
    shows_something,
)
from wellposed.instruments.scanner.geometry import Geometry
from wellposed.instruments.scanner.judge import held_out_error, wins_clearly
from wellposed.instruments.scanner.mirror import mirrored
from wellposed.instruments.scanner.overhang import is_full_turn
from wellposed.noise.robust import significant_share

BESIDE = np.array([1, 1, 1, 0, 1, 1, 1], bool)  # the steps before and after one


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
    """Only a fan shows this. With parallel rays, the other way is the mirror image."""
    return geometry.source_to_axis is not None and _suits_better(
        -degrees, degrees, sinogram, geometry
    )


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
    # If each view is its own mirror image, half a turn leads back to the first one too.
    center, some = given_or_found(sinogram, stretched, geometry), sinogram[:: len(order) // 16]
    oddness = np.median([np.linalg.norm(view - mirrored(view, center)) for view in some])
    if closes and oddness < 1.5 * np.median(steps):
        return None
    if not _suits_better(stretched, degrees, sinogram, geometry):
        return None
    return f"the views seem to span {span}°, so check --angles"


def doubt_of_alignment(sinogram: np.ndarray, degrees: np.ndarray) -> str | None:
    """If the whole sample jumps along the detector between two views, and stays there.

    Most of such a scan fits some image, so the residual would not show it.
    """
    order = np.argsort(degrees, kind="stable")
    if min(sinogram.shape) < 24 or not shows_something(sinogram):
        return None
    slopes = gaussian_filter1d(sinogram[order].astype(float), SMOOTHING, order=1, mode="nearest")
    changes = np.linalg.norm(np.diff(slopes, axis=0), axis=1)
    excess = changes / (maximum_filter(changes, footprint=BESIDE, mode="mirror") + 1e-300)
    k, steps = int(excess.argmax()), np.diff(degrees[order])
    before, after = slopes[k : k + 2]
    matches = correlate(after, before)
    jump = int(matches.argmax()) - (len(before) - 1)
    is_shifted = matches.max() > 0.8 * np.linalg.norm(before) * np.linalg.norm(after)
    if excess[k] < 2.5 or abs(jump) < 2 or not is_shifted or steps[k] > 1.5 * np.median(steps):
        return None
    return (
        f"the sample jumps by {abs(jump)} bins after {degrees[order[k]]:g}°, so align the views, "
        "or keep those on one side with --views"
    )


def _suits_better(
    other: np.ndarray, degrees: np.ndarray, sinogram: np.ndarray, geometry: Geometry
) -> bool:
    """Whether other angles clearly do, each with the center that it implies."""
    if min(sinogram.shape) < 16:
        return False
    errors = [
        error_at(given_or_found(sinogram, angles, geometry), sinogram, angles, geometry)
        for angles in (other, degrees)
    ]
    return wins_clearly(*errors)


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
        line = siegelslopes(values, heights)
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
