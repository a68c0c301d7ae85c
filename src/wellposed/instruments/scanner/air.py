"""What air reads, which is not zero if the flats had another exposure or the beam changed."""

import math
from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from wellposed.errors import InputError
from wellposed.noise.robust import deviation, deviation_along_rows, significant_share

STRIPS = 0.12, 0.06, 0.03  # of the detector, at each end. The one that reads air best is used.
# How fast air may seem to rise, where 1 would reach the sample's peak at the detector's middle.
# The side of a round sample rises by 2 or more.
STEEPEST = 0.4


class Air(NamedTuple):
    """Air reads level + slope·t + bow·(t² − 1), where t runs from −1 to 1 along the detector."""

    level: np.ndarray  # of each view
    slope: np.ndarray
    bow: float = 0  # never negative, as a dome could be the sample

    @property
    def is_zero(self) -> bool:
        return not (self.level.any() or self.slope.any() or self.bow)

    def across(self, bins: int) -> np.ndarray:
        t = np.linspace(-1, 1, bins)
        return self.level[:, None] + self.slope[:, None] * t + self.bow * (t**2 - 1)


def check_logarithm(sinogram: np.ndarray) -> None:
    """A sample raises line integrals above what the detector's ends read, and lowers counts."""
    if sinogram.shape[1] < 8:
        return
    depth, height = _extremes(sinogram)
    if depth > 2 * height + 2 * deviation_along_rows(sinogram):
        raise InputError(
            "the data is brightest at the detector's ends, so it looks like transmission or "
            "counts: take the negative logarithm, or give flat fields (--flats air serves if there "
            "are none). If these are line integrals, say --no-air"
        )


def find_air(sinogram: np.ndarray, degrees: np.ndarray, stripes: float = 0) -> Air | None:
    """From the views in which an end of the detector sees air. None if none does.

    The views are in the order in which they were taken. If `stripes` of some size were removed
    from them, the smooth part of those is still there.
    """
    views, bins = sinogram.shape
    if bins < 24 or views < 4:
        return None
    widths = [max(4, round(share * bins)) for share in STRIPS]
    steps = np.diff(_strips(sinogram, widths[-1]), 2)
    noise = deviation(steps - np.median(steps, 1, keepdims=True)) / 6**0.5
    order, extremes = np.argsort(degrees, kind="stable"), _extremes(sinogram)
    lowest = uniform_filter1d(sinogram, widths[-1]).min(1)
    seen = [
        _sees_air(_strips(sinogram, width), order, noise, extremes, lowest, bins, width < widths[0])
        for width in widths
    ]
    enough = 0.5 * max(each.mean() for each in seen)
    fits = [
        _fitted(_strips(sinogram, width), is_air, noise, stripes, bins)
        for width, is_air in zip(widths, seen, strict=True)
        if is_air.mean() > enough
    ]
    return min(fits, key=lambda fit: fit[1])[0] if fits else None


def _strips(sinogram: np.ndarray, width: int) -> np.ndarray:
    """(2, views, width), each from its end of the detector inward."""
    return np.stack([sinogram[:, :width], sinogram[:, : -width - 1 : -1]]).astype(float)


def _extremes(sinogram: np.ndarray) -> tuple[float, float]:
    """How far a usual view goes below the line from one of its ends to the other, and above it."""
    views, bins = sinogram[:: -(-len(sinogram) // 64)], sinogram.shape[1]
    left, right = np.median(_strips(views, max(3, bins // 50)), 2)
    relief = views - Air((left + right) / 2, (right - left) / 2).across(bins)
    outermost = min(0.02, 3 / bins)
    low, high = np.median(np.quantile(relief, [outermost, 1 - outermost], axis=1), 1)
    return max(0, -float(low)), max(0, float(high))


def _inward(strips: np.ndarray) -> np.ndarray:
    """Each bin's place, from the middle of its strip."""
    return np.arange(strips.shape[-1]) - (strips.shape[-1] - 1) / 2


def _rises(strips: np.ndarray) -> tuple[np.ndarray, float]:
    """Each strip's slope from bin to bin, and its standard error under noise of 1."""
    inward = _inward(strips)
    return strips @ inward / (inward @ inward), float(inward @ inward) ** -0.5


def _sees_air(
    strips: np.ndarray,
    order: np.ndarray,
    noise: float,
    extremes: tuple[float, float],
    lowest: np.ndarray,
    bins: int,
    must_be_sure: bool,
) -> np.ndarray:
    """(2, views): where a strip is flat, and is so in the views around.

    In a narrow strip, noise can hide the slope of a sample that fills the detector.
    """
    rises, error = _rises(strips[:, order])
    span = max(1, len(order) // 30)
    depth, height = extremes
    most, error = STEEPEST * height / (bins / 2), noise * error / span**0.5
    least = -most - 3 * depth / (bins / 2)  # a bow
    nearby = uniform_filter1d(rises, span, axis=1)
    is_steep = (nearby > most + 3.5 * error) | (nearby < least - 3.5 * error)
    # The top of a sample is flat too. Air lies no higher than a slope at both ends explains.
    leeway = 0 if must_be_sure else 3 * error * (span / len(order)) ** 0.5
    slope = np.abs(np.median(rises, 1)).min() + leeway
    is_steep |= (strips.mean(2) - lowest)[:, order] > 0.1 * height + slope * bins + 4 * noise
    # So is a wall, on average, if the strip holds both of its sides.
    bumps = strips[:, order] - rises[..., None] * _inward(strips)
    is_steep |= uniform_filter1d(bumps, span, axis=1).std(2) > 0.06 * height + 2 * noise
    is_flat = ~maximum_filter1d(is_steep, 2 * span + 1, axis=1)
    counts = is_flat.sum(1).clip(1)
    overall = (rises * is_flat).sum(1) / counts
    doubt = 2 * error * (span / counts) ** 0.5 * (1 if must_be_sure else -1.5)
    # Inside a wide sample, both ends read high and rise inward, as those of no bow of air do.
    level, dome = np.median(strips), overall.min() - 3 * error * (span / counts.min()) ** 0.5
    if level > 0.3 * height and dome * bins / 2 > 0.1 * level:
        return np.zeros_like(is_flat)
    is_flat &= ((overall + doubt < most) & (is_flat.mean(1) > 0.1))[:, None]
    return is_flat[:, np.argsort(order)]


def _fitted(
    strips: np.ndarray, is_air: np.ndarray, noise: float, stripes: float, bins: int
) -> tuple[Air, float]:
    """Also its error. Only a strip's outer half is read, as the sample may graze the inner one."""
    usual = np.median(strips[is_air], 0)
    stripes = max(stripes, deviation(np.diff(usual)) / 2**0.5)  # which views do not average away
    width = strips.shape[2] // 2
    readings, place = strips[..., :width].mean(2), 1 - (width - 1) / (bins - 1)
    half_gap = _bridged((readings[1] - readings[0]) / 2, is_air[0] & is_air[1])
    middles = readings + np.stack([half_gap, -half_gap])
    level = _bridged((middles * is_air).sum(0) / is_air.sum(0).clip(1), is_air[0] | is_air[1])

    rises, error = _rises(strips)
    tilts = np.stack([half_gap, -half_gap]) / (place * bins / 2)
    rise = float((rises - tilts)[is_air].mean())
    lever = bins / 4 / (1 - strips.shape[2] / bins)  # from a strip's fall to the bow
    bow, bow_error = max(0, -rise) * lever, error * stripes * lever
    bow *= float(significant_share(bow, 3.5 * bow_error))

    steady = np.hypot(stripes / width**0.5, max(0, rise) * width / 2)
    error = noise / (width * is_air.sum(0).clip(1).mean()) ** 0.5
    level = _shrunk(level + bow * (1 - place**2), error, steady)
    slope = _shrunk(half_gap, error, steady) / place
    trust = float(np.interp(is_air.any(0).mean(), [0.15, 0.3], [0, 1]))
    return Air(trust * level, trust * slope, trust * bow), math.hypot(
        steady, error / 5, bow_error / 10
    )


def _bridged(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    views = np.arange(len(values))
    return np.interp(views, views[known], values[known]) if known.any() else 0 * values


def _shrunk(series: np.ndarray, error: float, steady_error: float) -> np.ndarray:
    """Keep what stands out of the errors: the mean, slow changes, and a flicker in all of them."""
    waves = dct(series, norm="ortho")
    errors = np.full(len(waves), error)
    errors[0] = np.hypot(error, steady_error * len(waves) ** 0.5)
    shares = significant_share(waves, 4 * errors)
    shares[1:] = shares[1:].clip(significant_share(deviation(waves[1:]), 1.5 * error))
    return idct(waves * shares, norm="ortho")
