"""The values of a sinogram that no sample explains: zingers, faulty columns and starved rays.

The views are in the order of their angles.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from wellposed.instruments.scanner.peaks import narrow_peaks
from wellposed.noise.gaps import WIDEST, bridged
from wellposed.noise.robust import deviation

RARE = 8  # standard deviations from one value to its neighbors, which noise does not reach
FINEST = 7e-3  # of the range. No sample is smoother than this, so less noise counts as this much.
MOST_VIEWS = 128  # that statistics are taken from
FEWEST_PHOTONS = 8  # below which the logarithm of a count is biased, and its noise is not normal
THINNEST_BLOCK = 3  # a line integral. Thinner rays are never starved, whatever the noise.
THICKEST = 20  # no detector counts so many photons that a logarithm could pass this
SUDDEN = 1  # by which a line integral rises within three bins, at the edge of a shadow


class Faults(NamedTuple):
    spikes: np.ndarray  # (views, bins)
    columns: np.ndarray  # (bins,)
    starved: np.ndarray  # (views, bins)


def find_faults(sinogram: np.ndarray, degrees: np.ndarray, no_counts: np.ndarray | None) -> Faults:
    """If the values came from raw counts, `no_counts` says which had none, and were bridged."""
    if min(sinogram.shape) < 4 * WIDEST:
        none = np.zeros(sinogram.shape, bool)
        return Faults(none, none[0], none)
    noise = _deviations(sinogram)
    columns = _faulty_columns(sinogram, noise)
    sinogram = bridged(sinogram, np.broadcast_to(columns, sinogram.shape))
    spikes = _unlike_plates(sinogram, _spikes(sinogram, degrees, noise) & ~columns)
    sound = bridged(sinogram, spikes)
    starved = np.zeros_like(spikes)
    if no_counts is not None or _ran_out(sound):
        starved = _shadows(sound, starved if no_counts is None else no_counts)
    return Faults(spikes & ~ndimage.binary_dilation(starved), columns, starved)


def _shadows(sinogram: np.ndarray, no_counts: np.ndarray) -> np.ndarray:
    """The dark patches that metal casts.

    They go on from view to view, unlike a lost value, and are wide or move, unlike a dead column.
    They set in suddenly, unlike the middle of a thick sample, whose few photons still count.
    """
    limit = _darkest_sound(sinogram)
    dark = no_counts | (sinogram > limit)
    if not dark.any():
        return dark
    labels, count = ndimage.label(dark, np.ones((3, 3)))
    is_shadow = np.zeros(count + 1, bool)
    near = ndimage.binary_dilation(dark, np.ones((1, 3)))
    for label, (views, bins) in enumerate(ndimage.find_objects(labels), 1):
        if min(views.stop - views.start, bins.stop - bins.start) > WIDEST:
            window = views, slice(max(0, bins.start - 3), bins.stop + 3)
            own = labels[window] == label
            beside = ndimage.binary_dilation(own, np.ones((1, 7))) & ~near[window]
            level = np.median(sinogram[window][beside]) if beside.any() else math.inf
            is_shadow[label] = level < limit - SUDDEN
    return is_shadow[labels]


def _some_views(values: np.ndarray) -> np.ndarray:
    return values[:: -(-len(values) // MOST_VIEWS)]


def _deviations(sinogram: np.ndarray) -> np.ndarray:
    """Of each value's noise, as a function of the value. Rounding is the least that there is."""
    views = _some_views(sinogram)
    levels = ndimage.median_filter(views, (1, 3))[:, 1:-1].ravel()
    bends = np.diff(views, 2).ravel() / math.sqrt(6)
    low, high = np.quantile(levels, [0.001, 0.999])
    knots = np.linspace(low, high, 12)
    nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, levels)
    counts = np.bincount(nearest, minlength=len(knots))
    used = np.flatnonzero(counts >= min(30, int(counts.max())))
    sizes = np.array([deviation(bends[nearest == k]) for k in used])
    steps = np.abs(np.diff(views))
    rounding = steps[steps > 0].min() if steps.any() else 1
    least = max(rounding / 2, FINEST * (high - low))
    return np.interp(sinogram, knots[used], sizes.clip(least)).astype(np.float32)


def _spikes(sinogram: np.ndarray, degrees: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Whatever is in the sample shows in the views before and after, and not far from the same bin.

    It may be smeared there over as many bins as it can move, if it is a plate that is seen edge-on.
    """
    views, bins = sinogram.shape
    reach = math.ceil(bins / 2 * math.radians(min(np.median(np.diff(degrees)), 30)))
    before, after = np.arange(views) - 1, np.arange(views) + 1
    before[0], after[-1] = 2, views - 3
    found = np.zeros(sinogram.shape, bool)
    for signed in (sinogram, -sinogram):
        excess = signed - np.maximum(signed[before], signed[after])
        view, place = np.nonzero(excess > RARE / 2 * noise)
        own = _heights(signed, view, place, WIDEST + 1, 0)
        is_rare = own > RARE * noise[view, place]
        view, place, own = view[is_rare], place[is_rare], own[is_rare]
        support = np.minimum(
            _heights(signed, before[view], place, WIDEST + reach, reach),
            _heights(signed, after[view], place, WIDEST + reach, reach),
        )
        found[view, place] |= own > 2 * support + RARE / 2 * noise[view, place]
    return found


def _unlike_plates(sinogram: np.ndarray, spikes: np.ndarray) -> np.ndarray:
    """A zinger changes its view's sum. A plate that is seen edge-on belongs to that sum."""
    if not spikes.any():
        return spikes
    with_them, without = sinogram.sum(1, float), bridged(sinogram, spikes).sum(1, float)
    usual = ndimage.median_filter(without, 7, mode="mirror")
    scatter = deviation(np.diff(without))
    before, after = np.abs(with_them - usual), np.abs(without - usual)
    is_needed = after > 2 * before + 4 * scatter
    is_needed[[0, -1]] = (after > before)[[0, -1]]  # no further view shows what a peak becomes
    return spikes & ~is_needed[:, None]


def _heights(
    sinogram: np.ndarray, view: np.ndarray, place: np.ndarray, width: int, reach: int
) -> np.ndarray:
    """Of the highest peak within `reach` of each place, among those narrower than `width`."""
    offsets = np.arange(-reach - width, reach + width + 1)
    padded = np.pad(np.arange(sinogram.shape[1]), reach + width, "reflect")
    windows = sinogram[view[:, None], padded[place[:, None] + offsets + reach + width]]
    return ndimage.white_tophat(windows, (1, width))[:, width:-width].max(1, initial=0)


def _faulty_columns(sinogram: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A dead, deaf or stuck column differs from its neighbors by an amount that keeps changing.

    So does a column on which a wire or a wall lingers. But those pass over the columns beside it
    too, and if they are too near the axis for that, the columns' sum stays the same. What differs
    by a steady amount is a stripe, and is corrected as one.
    """
    views, window = _some_views(sinogram), 2 * WIDEST + 1
    padded = np.pad(views, ((0, 0), (window, window)), "median", stat_length=window)
    excess = narrow_peaks(np.diff(padded), window)[:, window:-window]
    sums = ndimage.convolve1d(excess, np.ones(window + 4), mode="constant")
    noise = np.quantile(_some_views(noise), 0.75, axis=0)
    noise = ndimage.median_filter(noise, window, mode="wrap")  # a mirror would double faults
    offsets = np.abs(np.median(excess, 0))
    changes = _swings(views, 0.9)
    often, seldom, rarely, once = _swings(excess, [0.75, 0.92, 0.97, 1])
    beside = _flanks(changes, np.max).min(0)
    is_far_off = offsets > 2 * often + RARE * noise  # then less evidence is enough
    stuck = changes < 0.05 * beside - np.where(is_far_off, 0, noise / 5)
    is_quiet = changes < 0.7 * np.minimum(beside, _swings(views - excess, 0.9)) - noise
    faulty = is_quiet & (seldom > 0.2 * beside + noise)  # deaf
    passing = _flanks(rarely, np.min).max(0)
    usual = np.maximum(noise, 1.4 * ndimage.median_filter(often, 2 * window + 1))
    erratic = often > 2.5 * np.where(is_far_off, noise, usual)
    erratic &= rarely > np.where(is_far_off, 1.5, 2.5) * passing
    faulty |= erratic & (_swings(sums, 0.75) > 0.6 * often)
    if len(views) >= 60:  # some go wrong only in the dark
        erratic = seldom > np.maximum(2.5 * _flanks(once, np.min).max(0), 4 * noise)
        faulty |= erratic & (_swings(sums, 0.92) > 0.6 * seldom)
    faulty[:WIDEST] = faulty[-WIDEST:] = False  # with only one flank, a sample's edge looks so too
    return _not_in_the_sample(views, stuck | faulty)


def _not_in_the_sample(views: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """All views of a sample have about one sum. It gets less steady if a part is bridged over."""
    labels, count = ndimage.label(suspects)
    unsteadiness = views.sum(1, float).std()
    for run in (labels == k + 1 for k in range(count)):
        if (
            bridged(views, np.broadcast_to(run, views.shape)).sum(1, float).std()
            > 1.2 * unsteadiness
        ):
            suspects = suspects & ~run
    return suspects


def _flanks(values: np.ndarray, pick: Callable[..., np.ndarray]) -> np.ndarray:
    """(2, bins): a pick among the few values before each bin, and among those after it."""
    picks = pick(
        sliding_window_view(np.pad(values, WIDEST, "maximum", stat_length=2 * WIDEST), WIDEST), 1
    )
    return np.stack([picks[: -WIDEST - 1], picks[WIDEST + 1 :]])


def _swings(views: np.ndarray, shares: float | list[float]) -> np.ndarray:
    """Of each column: how far from its median that share of its values stays."""
    return np.quantile(np.abs(views - np.median(views, 0)), shares, axis=0)


def _ran_out(sinogram: np.ndarray) -> bool:
    """Whether line integrals show that they came from counts, of which some ran out. Those leave a
    plateau, with a gap below it from one photon to two."""
    top = float(sinogram.max())
    plateau = np.count_nonzero(sinogram > top - 0.1)
    below = np.count_nonzero(sinogram > top - 0.6) - plateau
    return bool(THINNEST_BLOCK < top < THICKEST and plateau > 10 + 10 * below)


def _darkest_sound(sinogram: np.ndarray) -> float:
    """The line integral beyond which only a few photons come through, to judge by the noise."""
    views = _some_views(sinogram).clip(-THICKEST, THICKEST)
    whitened = np.diff(views, 2) * np.exp(-views[:, 1:-1] / 2) / math.sqrt(6)
    variance = max(deviation(whitened) ** 2, 1e-30)  # of the open beam: one over its photons
    return max(-math.log(FEWEST_PHOTONS * variance), THINNEST_BLOCK)
