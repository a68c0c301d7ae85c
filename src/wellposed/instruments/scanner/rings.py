"""Stripes in a sinogram, which become rings: bins that are off in view after view."""

from itertools import pairwise

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from wellposed.instruments.scanner.arcs import stripes_from_arcs
from wellposed.instruments.scanner.lopsided import lopsided_stripes
from wellposed.instruments.scanner.mirror import as_parallel, mirrored
from wellposed.instruments.scanner.peaks import narrow_peaks, rough
from wellposed.noise.robust import deviation, deviation_along_rows

FEWEST_VIEWS, MOST_VIEWS = 16, 400
WINDOW = 9  # bins; a narrow stripe is under half as wide
MARGIN = 0.15  # of the detector: the widest stripe that may lie at its end
FAINTEST = 5e-4  # of the sinogram's range


def find_stripes(
    sinogram: np.ndarray,
    degrees: np.ndarray,
    center: float,
    fan_degrees: np.ndarray,
    is_slice: bool = True,
) -> np.ndarray | None:
    """Offsets for each bin, or for each view and bin. None if no stripe stands out of the noise.

    A strong stripe must show in each quarter of the scan, as no small feature off the axis does.
    A round feature on the axis does, but mirrored about the center, so what is mirrored stays, and
    so do the ripples that it leaves in the estimate. A drifting beam puts a faint stripe in every
    bin: those are removed together, with a strength that follows the scan. Soft stripes show only
    as a contradiction among the views, so they are sought only if those are all of one slice.
    """
    if len(degrees) < FEWEST_VIEWS or np.ptp(degrees) < 120 or sinogram.shape[1] < 3 * WINDOW:
        return None
    by_angle = np.argsort(degrees)
    order = by_angle[:: -(-len(degrees) // MOST_VIEWS)]
    views = sinogram[order]
    faintest, steps = FAINTEST * np.ptp(views), _usual_steps(views, 4)
    wide = _with_sharp_edges(steps, center, faintest)
    steps -= np.diff(wide)
    strong, faint = _narrow(steps, center, faintest)
    if is_slice:
        rest = sinogram[by_angle] - (wide + strong + faint).astype(sinogram.dtype)
        wide += _of_any_shape(*as_parallel(rest, degrees[by_angle], fan_degrees), center)
    if not faint.any():
        return (wide + strong).astype(sinogram.dtype) if (wide + strong).any() else None

    outside = _beside_the_sample(views - wide - strong - faint, deviation(faint))
    count, limit = min(12, len(order) // 4), 6 * deviation(faint)
    seen = narrow_peaks(_usual_steps(views, count) - np.diff(wide), WINDOW).clip(-limit, limit)
    middles = [degrees[part].mean() for part in np.array_split(order, count)]
    strength = np.interp(degrees, middles, seen @ faint / (faint @ faint))
    return (wide + strong + np.outer(strength, faint + outside)).astype(sinogram.dtype)


def _of_any_shape(views: np.ndarray, degrees: np.ndarray, center: float) -> np.ndarray:
    """Opposite views are the surer test. An image stands in where many bins have none."""
    offsets, is_checked = lopsided_stripes(views, degrees, center)
    too_few = 2 * WINDOW + MARGIN * len(offsets)
    if len(degrees) < FEWEST_VIEWS or np.count_nonzero(~is_checked) < too_few:
        return offsets
    return offsets + stripes_from_arcs(views - offsets, degrees, center, ~is_checked)


def _usual_steps(views: np.ndarray, parts: int) -> np.ndarray:
    """From bin to bin, in each part of the scan."""
    steps = np.array_split(np.diff(views, axis=1), parts)
    return np.stack([np.median(part, 0) for part in steps]).astype(float)


def _in_sample(
    values: np.ndarray, mirror_image: np.ndarray, least: float, window: int
) -> np.ndarray:
    """How large the features nearby are that lie on both sides of the center."""
    both_sides = np.maximum(
        *(np.minimum(s * values, maximum_filter1d(s * mirror_image, 3)) for s in (1, -1))
    )
    return maximum_filter1d(both_sides * (both_sides > least), window)


def _walls(steps: np.ndarray, center: float) -> np.ndarray:
    """Where the detector shows no whole mirror image: how large a round wall there may be.

    Beside a wall the views bend, and beside a stripe they do not. The `steps` are without either.
    """
    steps = np.append(steps, steps[-1])
    bends = maximum_filter1d(steps, WINDOW) - minimum_filter1d(steps, WINDOW)
    both_sides = mirrored(np.ones_like(steps), center)
    return 2 * bends * (minimum_filter1d(both_sides, 2 * WINDOW + 1, mode="constant") == 0)


def _stands_out(quarters: np.ndarray, rival: np.ndarray, window: int, least: float) -> np.ndarray:
    """Where all quarters agree, on far more than the `rival` and than their own disagreement."""
    mean = quarters.mean(0)
    steady = (quarters * np.sign(mean)).min(0) > 0.4 * np.abs(mean)
    clutter = uniform_filter1d(quarters.std(0), window)  # what the sample leaves in the estimate
    return steady & (np.abs(mean) > np.hypot(3 * np.maximum(rival, clutter), least))


def _error(quarters: np.ndarray) -> float:
    return deviation(quarters[0] - quarters[1] + quarters[2] - quarters[3]) / 4


def _narrow(steps: np.ndarray, center: float, faintest: float) -> tuple[np.ndarray, np.ndarray]:
    """The strong stripes, and the faint ones if they are everywhere."""
    quarters = narrow_peaks(steps, WINDOW)
    offsets, error = quarters.mean(0), _error(quarters)
    size, typical = np.abs(offsets), deviation(offsets)
    uneven = deviation(offsets - mirrored(offsets, center)) > typical
    everywhere = uneven and typical > max(2 * error, faintest)
    real = _in_sample(offsets, mirrored(offsets, center), 4 * typical * everywhere, WINDOW)
    real = np.maximum(real, _walls(steps.mean(0) - np.diff(offsets), center))
    strong = offsets * _stands_out(quarters, real, WINDOW, faintest)
    if not everywhere:
        return strong * (np.abs(strong).max() > faintest + 8 * error), 0 * strong
    return strong * (size > 4 * typical), offsets * ((size <= 4 * typical) & (real == 0))


def _beside_the_sample(views: np.ndarray, typical: float) -> np.ndarray:
    """Faint stripes of more width, in the bins that no moving part of the sample crosses."""
    offsets = rough(views.mean(0)[None], 5 * WINDOW)[0]
    is_still = views.std(0) < 2 * (deviation_along_rows(views) + typical)
    return offsets * minimum_filter1d(is_still & (np.abs(offsets) < 5 * typical), WINDOW)


def _with_sharp_edges(steps: np.ndarray, center: float, faintest: float) -> np.ndarray:
    """Stripes of any width between two sudden steps. The detector's end may be one of them."""
    quarters = rough(steps, WINDOW)
    jumps = quarters.mean(0)
    least = 2 * faintest + 5 * max(deviation(jumps), _error(quarters))
    real = _in_sample(jumps, -mirrored(jumps, center - 0.5), 0, 3)
    real = np.maximum(real, _walls(steps.mean(0) - jumps, center)[1:] / 2)
    edges = np.flatnonzero(_stands_out(quarters, real, 3, least)).tolist()
    offsets = np.zeros(len(jumps) + 1)

    def are_partners(left: int, right: int) -> bool:
        """A wrong pair around the axis would make a disc that looks like a real one."""
        spans_the_axis = left < center - WINDOW and right > center + WINDOW
        return 0.6 < -jumps[left] / jumps[right] < 1 / 0.6 and not spans_the_axis

    while pairs := [pair for pair in pairwise(edges) if are_partners(*pair)]:
        left, right = min(pairs, key=lambda pair: pair[1] - pair[0])
        offsets[left + 1 : right + 1] += (jumps[left] - jumps[right]) / 2
        edges = [edge for edge in edges if edge not in (left, right)]
    usual = np.abs(steps.mean(0))
    for edge in edges:
        nearby = usual[max(0, edge - 3) : edge + 4]
        if np.sort(nearby)[-2] < 0.3 * usual[edge]:  # behind a sample's edge, the rise goes on
            offsets[: edge + 1] -= jumps[edge] * (edge < MARGIN * len(jumps))
            offsets[edge + 1 :] += jumps[edge] * (edge > (1 - MARGIN) * len(jumps))
    return offsets
