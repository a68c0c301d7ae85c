"""Wide stripes of any shape, found where opposite views fail to be mirror images.

After half a turn, a sample shows its mirror image, but a stripe stays on its side. So the odd part
of a view about the center has changed its sign, but for the stripes. No sample imitates that,
however much structure it has. The image's roughness then says on which side a stripe is.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import fft, ifft, irfft, rfft, rfftfreq

from wellposed.instruments.scanner.mirror import Mirror, half_turns, mirrored
from wellposed.operators import ParallelBeam
from wellposed.operators.backprojection import FilteredBackprojection

WIDEST = 64  # bins. Wider stripes are made of several.
FEWEST_BINS = 24  # on both sides of the center
BEYOND_CHANCE = 5  # standard errors, of the best among all shapes and places
ALIASING = 0.3  # of an edge's second difference: its error, when it is moved by a part of a bin
LEAST_SMOOTHING = 0.02  # of a ring's own roughness
FAINTEST = 4e-3  # of the views' range
LARGEST_IMAGE = 200  # pixels along a side, which tells a stripe's side
MOST_TERMS, MOST_REJECTED = 12, 3


class Oddness(NamedTuple):
    """For each frequency along the detector, the odd part of the stripes."""

    value: np.ndarray
    precision: np.ndarray
    even: np.ndarray  # the same fit of the even part, which an error of the center mixes in
    by_chance: np.ndarray  # rows of what the same fit finds if the scan starts at a nearby view


class Shape(NamedTuple):
    place: float
    width: float
    is_soft: bool

    def on(self, offsets: np.ndarray) -> np.ndarray:
        distance = np.abs(offsets - self.place) / self.width
        return np.exp(-np.pi * distance**2) if self.is_soft else 1.0 * (distance < 0.5)


def lopsided_stripes(
    views: np.ndarray, degrees: np.ndarray, center: float
) -> tuple[np.ndarray, np.ndarray]:
    """From parallel views in the order of their angles: each bin's offset, and whether it has a
    mirror image that could show one."""
    mirror, halves = Mirror(views.shape[1], center), half_turns(views, degrees)
    places, found = np.arange(mirror.bins), np.zeros(mirror.bins)
    if not len(halves) or mirror.window.sum() < FEWEST_BINS or not np.ptp(halves):
        return found, np.zeros(mirror.bins, bool)
    unit = np.ptp(halves)
    halves = halves / unit
    odd = _oddness(mirror.spectrum(halves))
    aliasing = _aliasing(halves[0, :2].mean(0), halves[0, -2:].mean(0), center)
    from_edges = 0.4 * aliasing @ aliasing * rfftfreq(mirror.length) ** 2
    fit = _Fit(mirror, 1 / (1 / odd.precision + from_edges))

    # A center that is a little off and air that slopes are odd too, but are no stripes.
    fit.add(odd.even * 2 * np.pi * rfftfreq(mirror.length))
    weights = fit.add(mirror.spectrum(places - center).imag)
    stripes = [0 * found, 0 * found]
    rejected = 0
    while len(stripes) < MOST_TERMS and rejected < MOST_REJECTED:
        if (shape := fit.best_shape(odd.value)) is None:
            break
        weights = fit.add(mirror.spectrum(shape.on(places)).imag)
        height, by_chance = weights[-1] @ odd.value, (odd.by_chance @ weights[-1]).std()
        error = np.hypot(by_chance, np.linalg.norm(aliasing * mirror.matches(weights[-1])))
        if abs(height) > max(BEYOND_CHANCE * error, FAINTEST):
            stripes.append(_on_its_side(shape, height, halves[0] - found, center))
            rejected += not stripes[-1].any()
        else:
            stripes.append(0 * found)
        found = weights @ odd.value @ stripes
    # About a wrong center, the sample itself is odd.
    trust = np.interp(abs(weights[0] @ odd.value), [0.5, 0.8], [1, 0])
    return unit * found * trust, mirror.is_whole


def _aliasing(first: np.ndarray, last: np.ndarray, center: float) -> np.ndarray:
    """The error of each bin at the sample's sharp edges, which the last view shows mirrored."""
    own, facing = (np.abs(ndimage.laplace(view)) for view in (first, last))
    facing = mirrored(ndimage.maximum_filter1d(facing, 3), center)
    edges = (np.minimum(own, facing) - 2 * np.median(own)).clip(0)
    return ALIASING * np.maximum(edges, mirrored(edges, center))


def _oddness(spectra: np.ndarray) -> Oddness:
    """By least squares, from (half turns, views, frequencies).

    Over the views, a sample's odd part is a sum of odd harmonics, which fade quickly. Those of a
    constant fade slowly. So each harmonic is weighted by the inverse of the sample's power there.
    """
    halves, views = spectra.shape[:2]
    to_odd = np.exp(-1j * np.pi * np.arange(views) / views)[:, None]
    taper = np.hanning(views + 2)[1:-1, None]
    changes = spectra.imag - np.average(spectra.imag, 1, taper[:, 0], keepdims=True)
    power = (np.abs(fft(changes * taper * to_odd, axis=1)) ** 2).mean(0) / np.mean(taper**2)
    power = ndimage.uniform_filter(power, (3, 15), mode=("wrap", "mirror"))
    power += 1e-9 * np.mean(np.abs(spectra) ** 2)
    constant = fft(to_odd, axis=0)
    precision = (np.abs(constant) ** 2 / power).sum(0)
    weights = constant.conj() / power / precision

    of_even, of_odd = (fft(part.mean(0) * to_odd, axis=0) for part in (spectra.real, spectra.imag))
    value, even = ((weights * harmonics).real.sum(0) for harmonics in (of_odd, of_even))
    by_chance = (views * ifft(weights * (of_odd - value * constant), axis=0) / to_odd).real
    nearby = np.arange(-views // 6, views // 6)
    return Oddness(value, precision * halves / 2, even, by_chance[nearby])


class _Fit:
    """Orthogonal least squares, among boxes and bumps of every width at every place."""

    def __init__(self, mirror: Mirror, precision: np.ndarray) -> None:
        self.mirror, self.precision = mirror, precision
        self.terms: list[np.ndarray] = []
        length, widest = mirror.length, min(WIDEST, mirror.bins // 4)
        self.shapes = [Shape((width + 1) % 2 / 2, width, False) for width in range(3, widest + 1)]
        self.shapes += [Shape(0, width, True) for width in np.geomspace(3, widest, 20)]
        offsets = np.fft.fftfreq(length, 1 / length)
        spectra = rfft([shape.on(offsets) for shape in self.shapes])
        self.filters = precision * spectra.conj()
        # At the place p, a shape's odd part is Im(spectrum·turn·exp(−iωp)).
        self.whole = (precision * np.abs(spectra) ** 2).sum(1, keepdims=True) / 2
        overlap = irfft(precision * (spectra * mirror.turn) ** 2) * length / 4
        # The sum of its squares, as far as the terms do not explain it:
        self.squares = self.whole - overlap[:, -2 * np.arange(mirror.bins) % length]

    def add(self, term: np.ndarray) -> np.ndarray:
        """The matrix that now takes a spectrum to the heights of all terms."""
        fresh = self._unexplained(term)
        self.squares -= self._matches(fresh) ** 2 / (self.precision @ fresh**2 + 1e-300)
        self.terms.append(term)
        return self._weights()

    def best_shape(self, odd: np.ndarray) -> Shape | None:
        """None if none stands out of the noise. On the axis, no shape has an odd part."""
        is_seen = (self.squares > 0.2 * self.whole) & self.mirror.is_whole
        scores = self._matches(self._unexplained(odd)) ** 2 / np.where(
            is_seen, self.squares, np.inf
        )
        k, place = np.unravel_index(scores.argmax(), scores.shape)
        shape = self.shapes[k]._replace(place=self.shapes[k].place + place)
        return shape if scores[k, place] > BEYOND_CHANCE**2 else None

    def _weights(self) -> np.ndarray:
        root = np.sqrt(self.precision)
        return np.linalg.pinv(np.transpose(self.terms * root)) * root

    def _unexplained(self, odd: np.ndarray) -> np.ndarray:
        return odd - self._weights() @ odd @ self.terms if self.terms else odd

    def _matches(self, odd: np.ndarray) -> np.ndarray:
        return self.mirror.matches(self.filters * odd)


def _on_its_side(shape: Shape, height: float, views: np.ndarray, center: float) -> np.ndarray:
    """The shape or its negated mirror image, whichever leaves the smoother image of half a turn.
    Zeros if neither does, as when the sample has moved."""
    places = np.arange(views.shape[1])
    facing = shape._replace(place=2 * center - shape.place)
    sides = np.stack([shape.on(places), -facing.on(places)])
    spread = max(0.7, shape.width / (5 if shape.is_soft else 10), len(places) / LARGEST_IMAGE)
    image, *rings = _gradients(
        np.stack(np.broadcast_arrays(views, *height * sides)), center, spread
    )
    gains = []
    for ring in rings:
        own = np.hypot(*ring)
        near = own > 0.2 * np.quantile(own, 0.995)
        saved = np.hypot(*image) - np.hypot(*(image - ring))
        gains.append(saved[near].sum() / own[near].sum())
    return sides[np.argmax(gains)] * (max(gains) > LEAST_SMOOTHING)


def _gradients(sinograms: np.ndarray, center: float, spread: float) -> np.ndarray:
    """(sinograms, 2, rows, columns): of the images of half turns, blurred by `spread` bins."""
    step = round(spread)
    coarse = ndimage.gaussian_filter1d(sinograms, spread, mode="nearest")[..., ::step]
    views, bins = coarse.shape[1:]
    A = ParallelBeam((bins, bins), np.arange(views) * 180 / views, bins, center=center / step)
    images = FilteredBackprojection(A, bins // 8)(torch.tensor(coarse, dtype=torch.float32))
    return np.stack(np.gradient(images.numpy(), axis=(1, 2)), 1)
