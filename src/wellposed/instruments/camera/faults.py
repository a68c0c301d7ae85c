"""Values that neither a scene nor its noise explains."""

import math
from statistics import NormalDist

import numpy as np
import torch
from scipy import ndimage

from wellposed.instruments.camera.filling import NEIGHBORS, around
from wellposed.noise import Noise
from wellposed.noise.colors import mixed
from wellposed.noise.robust import usual_step
from wellposed.operators.psfs import gaussian_psf

FALSE_SHARE = 0.02  # of the faults that are found, so many may be noise
SHARPEST_OPTICS = gaussian_psf(1.5 / 2.355)  # 1.5 pixels wide, where no PSF is known
WIDE_AREA = 15  # pixels that a wide PSF covers, in effect: a Gaussian's, 2.6 pixels wide
_ITSELF = np.array([(0, 0)])
_DIRECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
_RING = np.array([(r, c) for r in range(-2, 3) for c in range(-2, 3) if max(abs(r), abs(c)) == 2])


def suspicion(psf: np.ndarray) -> float:
    """The guide's log-odds from which a pixel is a suspect.

    A sharp scene can hold a speck, so it takes strong odds. Under a wide PSF, it cannot.
    """
    spill = _least_spills(psf)[0]
    return float(np.interp(spill, [0.1, 0.4], [2.5, -3]))


def suspected(
    picture: np.ndarray, log_odds: np.ndarray, bar: float, known: np.ndarray
) -> np.ndarray:
    """Besides those that pass the bar: the pixels with fair odds that touch one, and the lone
    pixels that are stuck at the same value as several of them."""
    strong = known | (log_odds > bar)
    if not strong.any():
        return strong
    levels, counts = np.unique(picture[:, strong], return_counts=True)
    for level in levels[np.argsort(counts)[-2:]]:
        stuck = np.any(picture == level, axis=0)
        if np.count_nonzero(stuck & strong) > max(4, 0.1 * np.count_nonzero(stuck)):
            places = np.nonzero(stuck)
            strong[places] |= around(stuck, places, NEIGHBORS).sum(1) < 4
    return ndimage.binary_propagation(strong, np.ones((3, 3)), strong | (log_odds > min(bar, -1)))


def spikes(picture: np.ndarray) -> np.ndarray:
    """Pixels and small clusters of (channels, rows, columns) that stand far beyond all around them.

    They need no network to suspect them. The picture's usual step between neighbors is 1.
    """
    found = np.zeros(picture.shape[1:], bool)
    steps = np.abs(np.diff(np.pad(picture, ((0, 0), (0, 0), (1, 1)), "reflect")))
    places = np.nonzero(np.maximum(steps[..., 1:], steps[..., :-1]).max(0) > 10)
    own = around(picture, places, _ITSELF)[..., 0]

    def stands_out(ring: np.ndarray, factor: float) -> np.ndarray:
        neighbors = around(picture, places, ring)
        high, low = neighbors.max(2), neighbors.min(2)
        return np.maximum(own - high, low - own) > factor * (high - low + 1)

    ground = np.median(around(picture, places, _RING), axis=2)
    least_spill = np.abs(_spills(picture, places) - ground[..., None]).min(2)
    is_cluster = stands_out(_RING, 15) & (least_spill < 0.02 * np.abs(own - ground))
    found[places] = (stands_out(NEIGHBORS, 4) | is_cluster).any(0)
    return found


def is_wide(psf: np.ndarray) -> bool:
    return bool(suspicion(psf) <= 0 and np.square(psf).sum() * WIDE_AREA <= 1)


def pits(plane: np.ndarray) -> np.ndarray:
    """Dark specks and scratches with sheer walls, such as traps in a CCD. Under a wide PSF, a dark
    feature of the scene darkens its surroundings too. The guide cannot know that."""
    seeds = np.zeros(plane.shape, bool)
    depth, unit = ndimage.grey_closing(plane, 3) - plane, usual_step(plane)
    depth[[0, -1]] = depth[:, [0, -1]] = 0  # at the picture's edge, a slope has only one wall
    places = np.nonzero(depth > 6 * unit)
    inner, outer = (around(plane, places, k * _RING) for k in (1, 2))
    roughness = np.median(np.abs(inner - outer), axis=1)
    below = np.quantile(outer, 0.75, axis=1) - plane[places]
    seeds[places] = depth[places] > np.maximum(7 * roughness, 0.7 * below)
    return ndimage.binary_propagation(seeds, mask=depth > 3 * unit) if seeds.any() else seeds


def unexplained(
    values: np.ndarray,
    clean: np.ndarray,
    suspects: np.ndarray,
    noise: Noise,
    psf: np.ndarray,
) -> np.ndarray:
    """Those values of the suspects that lie far out in the noise's tail, and that are too sharp to
    have come through the optics. It has the shape of `values`, (channels, rows, columns), which
    must have no holes.
    """
    places, found = suspects.nonzero(), np.zeros(values.shape, bool)
    rows, columns = places
    if not suspects.any():
        return found
    given, expected = (each[:, rows, columns].astype(float) for each in (values, clean))
    # Photon noise has a long upper tail, which the variance halfway up accounts for.
    deviation = _deviation(noise, np.maximum(expected, (given + expected) / 2), places)
    limit = -NormalDist().inv_cdf(FALSE_SHARE * len(rows) / values.size / 2)
    # On a steep slope, the guess itself is less sure.
    allowance = limit * deviation + 0.3 * np.ptp(around(clean, places, NEIGHBORS), axis=2)
    is_far = np.minimum(np.abs(given - expected), _peak_along_edge(values, places)) > allowance
    # A value that a sound neighbor shares is the scene's.
    gaps = np.abs(around(values, places, NEIGHBORS) - given[..., None])
    is_far &= np.where(around(suspects, places, NEIGHBORS), np.inf, gaps).min(2) > 2 * deviation

    # A point of light spills onto its neighbors in every direction, and a fault does not.
    sign = np.sign(given - expected)[..., None]
    # A line of light covers 6 of the ring's 16 pixels. The ground is the highest of the others.
    ground = np.sort(sign * around(clean, places, _RING))[..., 9:10]
    spills = np.sort(sign * _spills(values, places) - ground)
    least = (sign * given[..., None] - ground) * _least_spills(psf)
    could_be_light = (spills + _deviation(noise, expected, places)[..., None] > 0.7 * least).all(2)
    could_be_light &= least[..., -1] >= 0
    # Beside light that is about as bright or brighter, a suspect may be a part of it.
    excess, light = np.abs(given - expected), np.zeros(values.shape, np.float32)
    light[:, rows, columns] = excess * could_be_light
    labels = ndimage.label(suspects, np.ones((3, 3)))[0][places]
    of_cluster = np.stack([ndimage.mean(each[places], labels, labels) for each in light])
    is_wing = np.maximum(around(light, places, NEIGHBORS).max(2), of_cluster) > 0.7 * excess
    found[:, rows, columns] = is_far & ~could_be_light & ~is_wing
    return found


def _peak_along_edge(values: np.ndarray, places: tuple[np.ndarray, ...]) -> np.ndarray:
    """How far a place on the picture's edge lies beyond its two neighbors there, less what a slope
    explains. The guess is one-sided at the edge, and may be far off. Other places get infinity."""
    on_edge = np.pad(np.zeros(np.subtract(values.shape[1:], 2), bool), 1, constant_values=True)
    crosswise = np.concatenate([_DIRECTIONS[:2], -_DIRECTIONS[:2]])
    steps = around(values, places, _ITSELF).astype(float) - around(values, places, crosswise)
    counts = around(on_edge, places, crosswise) & on_edge[places][:, None]
    up, down = (np.where(counts, sign * steps, np.inf).min(2) for sign in (1, -1))
    return np.maximum(up, down) - 0.5 * np.ptp(around(values, places, _RING).astype(float), axis=2)


def _deviation(noise: Noise, signal: np.ndarray, places: tuple[np.ndarray, ...]) -> np.ndarray:
    """Of each channel, for signals (channels, places)."""
    if noise.model is not None:
        variance = noise.model.variance(torch.from_numpy(signal)[None])
        return mixed(noise.model.colors.T.square(), variance)[0].sqrt().numpy()
    spread = 1 if noise.spread is None else noise.spread.cpu().numpy()[places]
    return np.full_like(signal, noise.level or 0) * spread


def _spills(values: np.ndarray, places: tuple[np.ndarray, ...]) -> np.ndarray:
    """The mean of the two neighbors in each of four directions.

    A mirror would turn a slope at the picture's edge into a sharp ridge.
    """
    sides = (around(values, places, side * _DIRECTIONS, mirrors=False) for side in (1, -1))
    return np.mean(list(sides), 0)


def _least_spills(psf: np.ndarray) -> np.ndarray:
    """Sorted, as shares of the pixel's own light, over the bright pixels of a point's image."""
    point = np.pad(psf, 1)
    bright = (point > 0.2 * point.max()).nonzero()
    return np.sort(_spills(point, bright) / point[bright][:, None]).min(0)


def padding(values: np.ndarray) -> np.ndarray:
    """Areas that hold zero, or the border's commonest value, and at whose edge the picture jumps.

    A scene fades into its dark field, and a field of few photons is mostly no jump at all.
    """
    border = np.concatenate([values[0, 0], values[0, -1], values[0, :, 0], values[0, :, -1]])
    common, counts = np.unique(border, return_counts=True)
    found = np.zeros(values.shape[1:], bool)
    for level in {0, common[counts.argmax()]}:
        constant = (values == level).all(0)
        if np.count_nonzero(constant) >= 16 and not constant.all():
            found |= _cut_off(values[0], float(level), constant)
    return found


def _cut_off(plane: np.ndarray, level: float, constant: np.ndarray) -> np.ndarray:
    """Those wide parts of `constant` from which the plane leaves its level at once."""
    wide = ndimage.binary_erosion(constant, np.ones((3, 3)), border_value=1)
    for line in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
        wide[line] |= constant[line].all()
    if not wide.any():
        return wide
    labels, count = ndimage.label(constant)
    is_wide = np.bincount(labels[wide], minlength=count + 1) > 0
    edge = (is_wide[labels] & ~ndimage.binary_erosion(constant, border_value=1)).nonzero()
    jumps, sides = np.zeros(count + 1), np.zeros(count + 1)
    usual = usual_step(plane)
    for direction in (*_DIRECTIONS[:2], *-_DIRECTIONS[:2]):
        # The first pixel outside may be a blend, if the picture was resampled.
        beyond = around(plane, edge, np.outer([1, 2, 3], direction))
        first, second, third = beyond.T.astype(float) - level
        leaves = (first != 0) & np.isfinite(second + third)
        is_jump = np.abs(second) > 2 * np.abs(third - second) + 2 * usual
        sides += np.bincount(labels[edge], leaves, count + 1)
        jumps += np.bincount(labels[edge], leaves & is_jump, count + 1)
    return (jumps > 0.5 * sides)[labels]


def saturated(values: np.ndarray, level: float | None) -> np.ndarray:
    """The pixels of (channels, rows, columns) at which most channels are at their ceiling.

    Unless it is given, a ceiling shows as the largest value of a bit depth, or as a pile-up at the
    top of noisy values. Lone pixels there are noise that was clipped, and do not count.
    """
    if level is None:
        level, sample = float(np.nanmax(values)), values[:, :: 1 + values.size // 2**24]
        below = sample[sample < level]
        full_range = level >= 255 and math.log2(level + 1).is_integer()
        piled = below.size and (sample == level).sum() > 3 * (below == below.max()).sum()
        if not (full_range or piled) or below.size < sample.size / 10:
            level = math.inf
    clipped = (values >= level).sum(0, dtype=np.uint8) > len(values) / 2
    if clipped.any():
        patches = ndimage.label(clipped)[0][clipped]
        clipped[clipped] = np.bincount(patches)[patches] >= 4
    return clipped
