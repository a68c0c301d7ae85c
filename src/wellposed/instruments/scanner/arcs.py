"""Soft stripes that no opposite view can check, found by their rings in an image.

A scan may fall short of half a turn, and the long side of an offset detector has no mirror image.
There, some round feature of the sample could explain any stripe. But a stripe's ring is faint, soft
and exactly round, and has a trough inside it, which a wall lacks.
"""

import math

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import irfft, rfft, rfftfreq

from wellposed.operators import ParallelBeam
from wellposed.operators.backprojection import FilteredBackprojection

MOST_RADII, MOST_VIEWS, SPOKES, SECTORS = 320, 360, 96, 12
WIDTHS = np.geomspace(2, 14, 15)  # standard deviations of a stripe, in pixels of the image
REACH = 3  # widths, within which a ring must explain the image
SMOOTHING = 0.4  # widths
LEAST_EXPLAINED = 0.75
BEYOND_CHANCE = 7  # standard errors, of the best among all widths and places
FAINTEST, STRONGEST = 4e-3, 0.25  # of the views' range
MOST_CANDIDATES = 4  # on each side of the axis


def stripes_from_arcs(
    views: np.ndarray, degrees: np.ndarray, center: float, unchecked: np.ndarray
) -> np.ndarray:
    """Offsets for each bin, from parallel views. They peak in the `unchecked` bins."""
    places, found = np.arange(views.shape[1]), np.zeros(views.shape[1])
    longest = max(center, places[-1] - center)
    step = math.ceil(longest / MOST_RADII)
    radii = np.arange(0, longest, step)
    unit, slopes = np.ptp(views), _radial_slopes(views, degrees, center, step)
    for side, own in zip((1, -1), slopes, strict=True):
        is_open = np.interp(center + side * radii, places, unchecked, 0, 0) > 0.5
        for place, width in _candidates(_round_part(own)[0], is_open):
            shape = np.exp(-0.5 * ((places - center - side * radii[place]) / (width * step)) ** 2)
            ring = _radial_slopes(np.broadcast_to(shape, views.shape), degrees, center, step)
            near = np.abs(np.arange(len(radii)) - place) < REACH * width
            height = _height(own[:, near], ring[int(side < 0)][:, near])
            found += shape * height * (FAINTEST < abs(height) / unit < STRONGEST)
    return found


def _radial_slopes(views: np.ndarray, degrees: np.ndarray, center: float, step: int) -> np.ndarray:
    """(2, spokes, radii): of the image, where the rays on each side of the axis touch circles."""
    every = math.ceil(len(views) / MOST_VIEWS)
    radii = np.arange(0, max(center, views.shape[1] - 1 - center), step) / step
    coarse = ndimage.gaussian_filter1d(views[::every], 0.7 * step, mode="nearest")[:, ::step]
    size, bins = 2 * len(radii) + 1, coarse.shape[1]
    A = ParallelBeam((size, size), degrees[::every], bins, center=center / step)
    image = FilteredBackprojection(A, bins // 8)(torch.tensor(coarse[None], dtype=torch.float32))
    spokes = np.exp(1j * np.deg2rad(np.quantile(degrees, (np.arange(SPOKES) + 0.5) / SPOKES)))
    points = np.multiply.outer([spokes, -spokes], radii)
    coordinates = len(radii) + np.stack([-points.imag, points.real])
    return np.gradient(ndimage.map_coordinates(image[0].numpy(), coordinates, order=1), axis=2)


def _round_part(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the spokes share, and their weights. Those that cross little else count most."""
    shared = np.median(slopes, 0)
    for _ in range(2):
        clutter = ndimage.uniform_filter((slopes - shared) ** 2, (3, 9))
        weights = 1 / (clutter.clip(0) + np.quantile(clutter, 0.1) + 1e-30)
        shared = np.average(slopes, 0, weights)
    return shared, weights


def _candidates(slope: np.ndarray, is_open: np.ndarray) -> list[tuple[int, float]]:
    """The places and widths at which a ring explains the slope, and does so better than a wall."""
    radii = np.arange(len(slope))
    as_ring, as_wall, whole = _explained(slope, 0 * WIDTHS)
    coarsely, _, coarse_whole = _explained(slope, SMOOTHING * WIDTHS)  # with less of the noise
    scores = as_ring * (coarsely > LEAST_EXPLAINED * coarse_whole) * (2 * as_ring > whole) * is_open
    scores *= radii > REACH * WIDTHS[:, None]
    found = []
    for _ in range(MOST_CANDIDATES):
        k, place = np.unravel_index(scores.argmax(), scores.shape)
        if not scores[k, place] > 0:
            break
        near = np.abs(radii - place) < 1.5 * WIDTHS[k]
        if as_ring[k, place] > as_wall[max(0, k - 4) : k + 5, near].max():
            found.append((int(place), float(WIDTHS[k])))
        scores[:, np.abs(radii - place) < REACH * WIDTHS[k]] = 0
    return found


def _explained(slope: np.ndarray, blurs: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each width and place: the energy of a ring, of a wall, and of the whole blurred slope."""
    count, length = len(slope), 2 * len(slope) + 256
    derivative = 2j * np.pi * rfftfreq(length)
    blur, bump = (np.exp(0.5 * np.outer(each, derivative) ** 2) for each in (blurs, WIDTHS))
    spectra = rfft(slope, length) * blur

    def energy_of(shapes: np.ndarray) -> np.ndarray:
        matches = irfft(spectra * (blur * shapes).conj())[:, :count]
        return matches**2 / np.square(irfft(blur * shapes)).sum(1, keepdims=True)

    # Far from the axis, the inverse of Abel's transform is half a derivative.
    as_ring = energy_of(bump * derivative * derivative.conj() ** 0.5)
    as_wall = np.maximum(energy_of(bump), energy_of(bump * derivative))
    windows = np.abs(np.fft.fftfreq(length, 1 / length)) < REACH * WIDTHS[:, None]
    return as_ring, as_wall, irfft(rfft(irfft(spectra) ** 2) * rfft(windows))[:, :count]


def _height(slopes: np.ndarray, ring: np.ndarray) -> float:
    """Of the ring in the image, or 0 if the sectors do not agree on it."""
    weights = _round_part(slopes)[1]
    sums, sizes = ((weights * ring * x).reshape(SECTORS, -1).sum(1) for x in (slopes, ring))
    height = sums.sum() / sizes.sum()
    shares = sizes / sizes.sum()
    scatter = shares @ (sums / sizes - height) ** 2
    error = math.sqrt(scatter / max(1 / (shares @ shares) - 1, 1e-9))
    return float(height) * (abs(height) > BEYOND_CHANCE * error)
