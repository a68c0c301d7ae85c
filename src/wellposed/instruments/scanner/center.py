"""The rotation center, from one sinogram whose air reads zero."""

import math
from typing import NamedTuple

import numpy as np
from scipy.fft import fft, irfft, next_fast_len, rfft, rfftfreq
from scipy.ndimage import gaussian_filter1d, uniform_filter
from scipy.special import softmax

from wellposed.instruments.scanner.mirror import Mirror, as_parallel, half_turns
from wellposed.instruments.scanner.overhang import cut_off
from wellposed.noise.robust import deviation_along_rows

SUREST = 0.05  # bins: no estimate is trusted further
UNSURE = 0.2  # bins: the error from which more views are asked
SMOOTHING = 2  # bins, before views are matched
WIDEST_GAP = 10  # degrees, by which two views may fall short of being opposite
MOST_PAIRS = 64
FEWEST_PAIRED = 12  # bins
STEPS_IN_A_BIN = 40
FINE = 0.6  # bins: the smoothing at the seam
BEYOND_CHANCE = 4.5  # standard errors, of the best among all the matches


class Estimate(NamedTuple):
    value: float
    error: float  # standard

    def agrees_with(self, other: Estimate) -> bool:
        return abs(self.value - other.value) < 3 * math.hypot(self.error, other.error)


def center_estimates(
    sinogram: np.ndarray, degrees: np.ndarray, fan_degrees: np.ndarray
) -> list[Estimate]:
    """Of the bin that the axis projects to: up to two, which rest on different things.

    `fan_degrees` holds the angle of each bin's ray, from that of any one bin.
    """
    if not relief(sinogram):
        return []
    order, is_fan = np.argsort(degrees), bool(fan_degrees.any())
    sinogram, degrees = sinogram[order] / np.abs(sinogram).max(), degrees[order]
    parallel = as_parallel(sinogram, degrees, fan_degrees)
    opposites = _from_opposites(*parallel)
    if opposites is None or opposites.error > UNSURE:
        rivals = filter(None, [opposites, _from_seam(*parallel)])
        opposites = min(rivals, key=lambda each: each.error, default=None)
    found = _from_centroids(sinogram, degrees, is_fan), opposites
    return [each for each in found if each and each.error < 1 + sinogram.shape[1] / 500]


def relief(sinogram: np.ndarray) -> float:
    """How much it varies along the detector. It is 0 if its noise explains that."""
    if sinogram.shape[1] < 8 or not len(sinogram):
        return 0
    views = sinogram[:: -(-len(sinogram) // MOST_PAIRS)].astype(float)
    size = float(gaussian_filter1d(views, SMOOTHING).std(1).mean())
    from_noise = deviation_along_rows(views) / (2 * math.sqrt(math.pi) * SMOOTHING) ** 0.5
    return size if size > 1.25 * from_noise else 0


def combined(estimates: list[Estimate]) -> Estimate:
    """Their weighted mean, whose error grows if they scatter more than they claim to."""
    values, errors = np.transpose(estimates)
    mean = np.average(values, weights=errors**-2)
    scatter = np.sum(((values - mean) / errors) ** 2) / max(1, len(values) - 1)
    return Estimate(float(mean), float(max(1, scatter) / np.sum(errors**-2)) ** 0.5)


def _from_centroids(sinogram: np.ndarray, degrees: np.ndarray, fan: bool) -> Estimate | None:
    """A whole object's centroid moves as center + a·cos θ + b·sin θ."""
    views, bins = sinogram.shape
    width, places = max(1, bins // 50), np.arange(bins)
    edges = np.stack([sinogram[:, :width].mean(1), sinogram[:, -width:].mean(1)])
    air = min(np.quantile(edges, 0.25, axis=1))
    noise = deviation_along_rows(sinogram[:: -(-views // MOST_PAIRS)])
    whole = edges.max(0) - air < 0.04 + 3 * noise / width**0.5
    whole &= sinogram.mean(1) > air
    orders = (1, 2) if fan else (1,)  # perspective adds the second harmonic
    if air > 0.2 or whole.sum() < max(2 * len(orders) + 3, views / 3):
        return None
    masses, theta = sinogram[whole].astype(float) - air, np.deg2rad(degrees[whole])
    waves = [wave(k * theta) for k in orders for wave in (np.cos, np.sin)]
    design = np.stack([np.ones_like(theta), *waves], 1)
    inverse = np.linalg.pinv(design)
    centroids = masses @ places / masses.sum(1)
    misfit = centroids - design @ (inverse @ centroids)
    variance = misfit @ misfit / (len(theta) - design.shape[1])

    # Errors that are smooth over the views do not average away. The total mass, which should not
    # change, shows how large they are, and so does the pull of the bins that hold next to nothing.
    totals = masses.sum(1)
    usual, arms = masses.mean(0), places - centroids.mean()
    radius = np.average(np.abs(arms), weights=np.abs(usual))
    unsteadiness = np.std(gaussian_filter1d(totals, len(totals) / 20)) / totals.mean()
    wander = radius * unsteadiness * (0.2 if fan else 1)  # a fan magnifies what is near the source
    is_faint = np.abs(gaussian_filter1d(masses, SMOOTHING)).max(0) < 0.05 + 2 * noise
    pull = usual[is_faint] @ arms[is_faint] / totals.mean()
    smooth = math.hypot(wander, 0.02) * len(theta) ** 0.5
    error = np.linalg.norm(inverse[0]) * math.hypot(variance**0.5, smooth)
    return Estimate(float(inverse[0] @ centroids), math.hypot(error, pull, SUREST))


def _from_opposites(sinogram: np.ndarray, degrees: np.ndarray) -> Estimate | None:
    """Opposite views are mirror images, even of a sample that is wider than the detector.

    Half a turn lacks its last view, and the sample has moved a little in the nearest one. The
    views that are further from opposite show how fast.
    """
    if len(degrees) < 2:
        return None
    some = np.unique([*range(0, len(degrees), -(-len(degrees) // MOST_PAIRS)), len(degrees) - 1])
    apart = np.abs((degrees[some, None] - degrees) % 360 - 180)
    gap = float(apart.min())
    if gap > WIDEST_GAP:
        return None
    paired = apart.min(1) < gap + 0.1
    if np.ptp(degrees) > 181:
        pairs = sinogram[some[paired]], sinogram[apart[paired].argmin(1)]
        return _confirmed(_mirror(*pairs), *pairs)
    near = _mirror(sinogram[:1], sinogram[-1:])
    if near is None or gap < 1e-3:
        return near
    further = int(np.searchsorted(degrees, degrees[0] + 0.99 * max(gap, 0.5)))
    further = min(further, len(degrees) // 2)
    far = _mirror(sinogram[further][None], sinogram[-1 - further][None])
    if far is None:
        return None
    far_gap = 180 - (degrees[-1 - further] - degrees[further])
    lever = (180 - np.ptp(degrees)) / max(far_gap - gap, 1e-6)
    moved = lever * (near.value - far.value)
    error = math.hypot((1 + lever) * near.error, lever * far.error, 0.3 * moved)
    return Estimate(near.value + moved, error)


def _confirmed(found: Estimate | None, views: np.ndarray, opposites: np.ndarray) -> Estimate | None:
    """The estimate, unless the values themselves are far better mirrored about another bin.

    Slopes do not depend on the air's level. But a round sample on an offset axis shows next to none
    on both sides of it, while a tube's wall mirrors itself.
    """
    if found is None:
        return None
    a, b = gaussian_filter1d(np.stack([views, opposites]).astype(float), 1, mode="nearest")
    count, energy = (_paired(each, np.ones_like(a)) for each in (np.ones_like(a), a**2 + b**2))
    misses = (energy - 2 * _paired(a, b)) / (energy + 1e-9 * energy.max())
    k = int(np.where(count > FEWEST_PAIRED * len(a), misses, np.inf).argmin())
    if not misses[k] < 0.6 * misses[round(2 * found.value)]:
        return found
    bend, slope, least = np.polyfit(np.arange(-3, 4), misses[k - 3 : k + 4], 2)
    if not bend > abs(slope) / 4:
        return None
    error = math.sqrt(max(least, 0) / bend / (count[k] / len(a) ** 0.5 / 4)) / 2
    return Estimate(float(k - slope / (2 * bend)) / 2, math.hypot(error, 2 * SUREST))


def _paired(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Sums of products, of which index k pairs bin i with bin k − i: a mirror at k/2."""
    bins = u.shape[1]
    length = next_fast_len(2 * bins, real=True)
    spectra = rfft(u.astype(float), length) * rfft(v.astype(float), length)
    return irfft(spectra.sum(0), length)[: 2 * bins - 1]


def _from_seam(sinogram: np.ndarray, degrees: np.ndarray) -> Estimate | None:
    """Half a turn and its mirror image make a whole one, with no jump where they meet.

    In a faint sample, one pair of views is mostly noise. This weighs all that are near the seam.
    """
    from_first = half_turns(sinogram, degrees)
    if len(from_first) != 1 or cut_off(sinogram).any():
        return None
    from_last = half_turns(sinogram[::-1], -degrees[::-1])
    likelihood = np.mean([_seam_likelihood(half) for half in (*from_first, *from_last)], 0)
    centers = np.arange(len(likelihood)) / STEPS_IN_A_BIN
    elsewhere = np.abs(centers - centers[likelihood.argmax()]) > 3 * SMOOTHING
    if not likelihood[elsewhere].max() < 0.85 * likelihood.max():
        return None
    chances = softmax(likelihood / 2)  # on simulated scans, the errors are then honest
    center = chances @ centers
    error = (chances @ (centers - center) ** 2) ** 0.5
    return Estimate(float(center), math.hypot(error, SUREST))


def _seam_likelihood(half: np.ndarray) -> np.ndarray:
    """Its logarithm for each center, if the whole turn's harmonics are Gaussian (Whittle)."""
    views, bins = half.shape
    slopes = gaussian_filter1d(half.astype(float), FINE, order=1, mode="nearest")
    spectra = rfft(slopes * Mirror(bins, (bins - 1) / 2).window, 2 * bins)
    taper = np.hanning(views + 2)[1:-1, None]
    power = np.abs(fft(spectra * taper, 2 * views, 0)) ** 2 / np.mean(taper**2)
    power = uniform_filter(power + np.roll(power[::-1], 1, 0), (3, 15), mode=("wrap", "mirror")) / 2
    power = np.maximum(power, 1.3 * np.median(power, 0)) + 1e-9 * power.mean() + 1e-300
    # Stripes do not turn with the sample, so they jump at the seam wherever the center is.
    omega = 2 * np.pi * rfftfreq(2 * bins)
    stripes = deviation_along_rows(half.mean(0)) * omega * np.exp(-((FINE * omega) ** 2) / 2)
    power += 2 * bins * np.outer(np.abs(fft(np.ones(views), 2 * views)), stripes) ** 2
    own, opposite = (fft(each, 2 * views, 0) for each in (spectra, spectra.conj()))
    opposite[1::2] *= -1  # it comes half a turn later
    shared = (own * opposite.conj() / power).sum(0)
    shared *= omega > 4 * np.pi / bins  # air and drifting flats are smooth
    length = STEPS_IN_A_BIN * bins
    return irfft(shared, length) * length / 8


def _mirror(views: np.ndarray, opposites: np.ndarray) -> Estimate | None:
    """The bin about which their slopes are mirror images."""
    a, b = gaussian_filter1d(np.stack([views, -opposites]), SMOOTHING, order=1, mode="nearest")
    bins = a.shape[1]
    match, energy = _paired(a, b), _paired(a**2 + b**2, np.ones_like(a))
    score = match / (energy + 0.02 * energy.max() + 1e-30)
    margin = max(1, len(score) // 20)
    k = margin + int(score[margin:-margin].argmax())
    left, peak, right = score[k - 1 : k + 2]
    overlap = len(a) * (bins - abs(k - bins + 1)) / (2.5 * SMOOTHING)  # in free values
    correlation = min(2 * match[k] / (energy[k] + 1e-30), 1 - 1e-9)
    if peak <= max(left, right, 0.1) or math.atanh(correlation) * overlap**0.5 < BEYOND_CHANCE:
        return None
    bend = 2 * peak - left - right
    shift = (right - left) / (2 * bend)
    # As for least squares. The smoothed slopes have one free value in every few bins.
    mismatch = max(0, 1 - correlation - bend * shift**2)
    shared = a * np.take(b, k - np.arange(bins), 1, mode="clip")
    free = np.square(shared.sum()) / np.square(shared).sum() / (2 * SMOOTHING)
    error = math.sqrt(mismatch / (bend * max(free, 1))) / 2
    return Estimate(float(k + shift) / 2, math.hypot(error, SUREST))
