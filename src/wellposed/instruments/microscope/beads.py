"""The PSF that a stack of beads shows."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.optimize import isotonic_regression, least_squares
from scipy.sparse.linalg import LinearOperator, cg

from wellposed.instruments.camera.filling import NEIGHBORS, around
from wellposed.noise.robust import FINEST_DETAIL, significant_share

MOST_BEADS = 64  # the brightest
WIDEST = 128  # pixels from a bead, out to which its light is followed
LOBES = 4  # of the sinc that shifts a bead by a fraction of a voxel, on each side
POOLED = 1500  # pixels. A mean of more is no surer than the background that was taken from it.
# Distances from a bead are in its widths at half maximum.
CORE = 2.5  # nearer than this, a neighbor's light is too uneven to be subtracted
WAIST = 6  # near the focus, only diffraction's faint tail lies beyond
SLOPE = 7  # of the widest cone of rays: widths across, for each width along the axis
SMOOTHEST = 18  # the distance between the background's knots
FLAWS = ("faint", "close to another", "cut by the edge", "saturated", "clumped")  # the worst last


class Bead(NamedTuple):
    center: np.ndarray  # (z, y, x)
    widths: np.ndarray  # at half maximum, in voxels
    height: float

    @property
    def light(self) -> float:
        return self.height * self.widths.prod()

    @property
    def width(self) -> float:
        """Across the axis."""
        return math.sqrt(self.widths[1] * self.widths[2])


def psf_from_beads(stack: np.ndarray) -> tuple[np.ndarray | None, list[str]]:
    """The PSF, if there is a bead, and what was done."""
    noise = _noise(stack)
    stack, spikes = _without_spikes(stack / noise)
    beads = _beads(stack)
    if not beads:
        return None, ["The PSF is noisy and holds no bead that stands out: it is taken as it is."]
    flaws = _flaws(beads, stack)
    # With no good bead, the least bad one has to do.
    used = [k for k, flaw in enumerate(flaws) if not flaw] or [_least_bad(beads, flaws)]
    scene = _Scene(stack, beads, used)
    psf = _denoised(*scene.mean_bead())

    level = noise * np.median(scene.background)
    notes = [f"The PSF's background of {level:.4g} was removed, and it was centered."]
    if spikes:
        notes.append(f"The PSF had {spikes} hot voxel{'s' * (spikes > 1)}, now filled in.")
    if flaw := flaws[used[0]]:
        notes.append(f"The PSF may be wrong, because its best bead is {flaw}.")
    if len(beads) > 1:
        left_out = [flaw for k, flaw in enumerate(flaws) if k not in used]
        reasons = ", ".join(f"{left_out.count(flaw)} {flaw}" for flaw in dict.fromkeys(left_out))
        ending = f" (left out: {reasons})." if reasons else "."
        notes.append(f"The PSF was taken from {len(used)} of {len(beads)} beads{ending}")
    return psf, notes


def _noise(stack: np.ndarray) -> float:
    """The standard deviation in a usual patch. Of sparse counts, it is half a count at least."""
    planes = stack[:: 1 + stack.size // 2**21]
    detail = ndimage.correlate(planes, FINEST_DETAIL[None], mode="mirror")
    step = np.diff(np.unique(planes)).min(initial=np.ptp(stack))
    return max(math.sqrt(np.median(block_means(detail**2, 4))), step / 2)


def block_means(stack: np.ndarray, side: int) -> np.ndarray:
    """Of the squares that tile each plane."""
    rows, columns = (n // side for n in stack.shape[1:])
    tiled = stack[:, : rows * side, : columns * side]
    return tiled.reshape(-1, rows, side, columns, side).mean((2, 4))


def _without_spikes(stack: np.ndarray) -> tuple[np.ndarray, int]:
    """Fill in and count the voxels that spill no light on their neighbors. The noise is 1."""
    count = 0
    for plane in stack:
        places = np.nonzero(np.abs(plane - ndimage.uniform_filter(plane, 3)) > 5)
        own, ring = plane[places], np.sort(around(plane, places, NEIGHBORS))
        # Even a bead no wider than a pixel lights its sides more than its corners.
        low, high = ring[:, 1], ring[:, -2]
        roughness = 10 * (high - low - 2).clip(0)
        photons = 0.5 * (high - np.median(plane)).clip(0)  # bright places are noisier
        is_spike = np.maximum(own - high, low - own) > 8 + roughness + photons
        plane[places] = np.where(is_spike, np.median(ring, axis=1), own)
        count += int(is_spike.sum())
    return stack, count


def _beads(stack: np.ndarray) -> list[Bead]:
    """From the brightest down. A bead comes into focus, and a background does not."""
    smooth = ndimage.gaussian_filter(stack, (0.5, 1, 1), output=np.float32)
    contrast = np.ptp(smooth, axis=0)
    contrast -= np.quantile(contrast, 0.25)
    least = max(2.5, 0.02 * contrast.max())  # smoothing leaves a quarter of the noise
    places = np.argwhere((contrast == ndimage.maximum_filter(contrast, 3)) & (contrast > least))
    places = places[np.argsort(-contrast[*places.T])]
    heights, glare = contrast[*places.T], np.zeros(len(places))
    beads: list[Bead] = []
    for k, (row, column) in enumerate(places):
        if heights[k] > least + glare[k] and len(beads) < MOST_BEADS:
            peak = np.array([smooth[:, row, column].argmax(), row, column])
            beads.append(bead := _fitted_bead(stack, smooth, peak))
            # Its rings and its cone are no beads. They fade as the square of the distance.
            distances = np.hypot(*(places - bead.center[1:]).T) / bead.width
            glare += 2 * heights[k] / (1 + distances**2)
    return beads


def _fitted_bead(stack: np.ndarray, smooth: np.ndarray, peak: np.ndarray) -> Bead:
    """The Gaussian that fits around a peak."""
    z, y, x = peak
    lines = smooth[:, y, x], smooth[z, :, x], smooth[z, y]
    guess = np.array([_width(line, k) for line, k in zip(lines, peak, strict=True)])
    box = tuple(
        slice(max(k - reach, 0), min(k + reach + 1, n), 1 + reach // 8)
        for k, reach, n in zip(peak, guess + 1, stack.shape, strict=True)
    )
    values, grid = stack[box].ravel(), np.mgrid[box].reshape(3, -1).T

    def misfit(p: np.ndarray) -> np.ndarray:
        center, widths, height, level = p[:3], p[3:6], p[6], p[7]
        return level + height * 16 ** -np.square((grid - center) / widths).sum(1) - values

    start = [*peak, *guess, np.ptp(values), values.min()]
    low = [*(peak - guess), 0.5, 0.5, 0.5, 0, -np.inf]
    high = [*(peak + guess), *(3 * guess), np.inf, np.inf]
    p = least_squares(misfit, start, bounds=(low, high), x_scale="jac", ftol=1e-4).x
    return Bead(p[:3].clip(0, np.subtract(stack.shape, 1)), p[3:6], p[6])


def _width(line: np.ndarray, peak: int) -> int:
    """How many values around the peak lie above half its height."""
    labels = ndimage.label(line >= (line[peak] + line.min()) / 2)[0]
    return int(np.count_nonzero(labels == labels[peak]))


def _flaws(beads: list[Bead], stack: np.ndarray) -> list[str]:
    """For each bead, what makes it unfit, or an empty string."""
    faint, crowded, cut, saturated, clump = FLAWS
    centers, widths, heights = (np.array(each) for each in zip(*beads, strict=True))
    flaws = np.full(len(beads), "", object)

    gaps = np.linalg.norm(centers[:, None, 1:] - centers[:, 1:], axis=2)
    is_near = gaps < 1.5 * CORE * np.array([bead.width for bead in beads])[:, None]
    flaws[is_near @ heights > 1.1 * heights] = crowded
    room = np.minimum(centers + 0.5, np.subtract(stack.shape, 0.5) - centers)
    flaws[(room < widths * (0.8, 1.5, 1.5)).any(1)] = cut
    at_top = np.argwhere(stack == stack.max())
    for k, bead in enumerate(beads):
        if np.count_nonzero((np.abs(at_top - bead.center) <= bead.widths).all(1)) > 1:
            flaws[k] = saturated

    if (is_fit := flaws == "").any():
        flaws[is_fit & (heights < 0.15 * heights[is_fit].max())] = faint
        # No bead is smaller than the PSF, so the usual size is taken from the low side.
        usual = np.quantile(widths[flaws == ""], 0.4, axis=0, method="lower")
        doubt = 3 / heights[:, None]
        flaws[(flaws == "") & (widths > usual * (1.15 + doubt)).any(1)] = clump
    return flaws.tolist()


def _least_bad(beads: list[Bead], flaws: list[str]) -> int:
    brightest = max(bead.height for bead in beads)
    bright = [k for k, bead in enumerate(beads) if bead.height >= 0.15 * brightest]
    return min(bright, key=lambda k: FLAWS.index(flaws[k]))


class _Scene:
    """A least-squares fit of a stack, outside the beads' cores:

        stack(z, p) = background(p) + flicker(z) + Σ amountᵢ · cone(z − zᵢ, |p − pᵢ|).

    The cone is free within the widest rays, and falls as r⁻³ outside them. There the background
    shows, so none of the cone's light is taken for it. Each plane of the model is a sum of the same
    few pictures, which are rings and the background's tents, so the fit needs only their products.
    """

    def __init__(self, stack: np.ndarray, beads: list[Bead], used: list[int]) -> None:
        self.stack, self.beads, self.used = stack, beads, used
        length, down, across = np.median([beads[k].widths for k in used], axis=0)
        width = math.sqrt(down * across)
        centers = np.array([bead.center for bead in beads])

        first, last = -round(centers[:, 0].max()), len(stack) - 1 - round(centers[:, 0].min())
        defocus = np.arange(first, last + 1)
        planes = np.arange(len(stack))
        self.shifts = np.array([_tents(planes - z, defocus).toarray() for z in centers[:, 0]])
        edges = width * np.hypot(WAIST, SLOPE * defocus / length)
        farthest = math.hypot(*stack.shape[1:])
        self.reach = math.ceil(min(edges.max() + WAIST * width, WIDEST))
        self.radii = _growing(CORE * width, width / 2, min(farthest, 2 * self.reach))
        self.is_inside = self.radii <= edges[:, None]
        self.tail = np.where(self.is_inside, 0, (WAIST * width / self.radii) ** 3)

        self.cores = [self._disk(bead, CORE * min(bead.width, 2 * width))[0] for bead in beads]
        self.is_outside = np.ones(stack[0].size, bool)
        self.is_outside[np.concatenate(self.cores)] = False
        self.rings = [self._rings(bead) for bead in beads]
        knots = (np.linspace(0, n, 1 + round(n / (SMOOTHEST * width))) for n in stack.shape[1:])
        down, across = map(_tents, map(np.arange, stack.shape[1:]), knots, strict=True)
        self.tents = sparse.kron(down, across, "csr")
        self._fit()

    def _disk(self, bead: Bead, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """The flat indices of the pixels within a radius, and their distances."""
        rows, columns = (np.arange(n) for n in self.stack.shape[1:])
        distances = np.hypot(rows[:, None] - bead.center[1], columns - bead.center[2]).ravel()
        pixels = np.flatnonzero(distances < radius)
        return pixels, distances[pixels]

    def _rings(self, bead: Bead) -> sparse.csc_array:
        """(pixels, radii)."""
        pixels, distances = self._disk(bead, self.radii[-1])
        rings = _tents(distances, self.radii).tocoo()
        shape = self.stack[0].size, len(self.radii)
        return sparse.csc_array((rings.data, (pixels[rings.row], rings.col)), shape)

    def _fit(self) -> None:
        pictures = sparse.hstack([*self.rings, self.tents], "csr")
        counted = sparse.diags_array(self.is_outside.astype(float)) @ pictures
        gram = (pictures.T @ counted).tocsr()
        level = np.median(self.stack)
        products = np.array([(plane.ravel() - level) @ counted for plane in self.stack])

        amounts = np.array([bead.light for bead in self.beads])
        amounts /= amounts[self.used].mean()
        for _ in range(1 if len(self.beads) == 1 else 4):
            cone, ground, flicker = self._solved(amounts, gram, products)
            cones = self.shifts @ cone
            left = products - (ground + flicker[:, None]) @ gram[-len(ground) :]
            amounts = _amounts(cones, gram, left)
        self.cones = amounts[:, None, None] * cones
        self.background = level + self.tents @ ground
        self.flicker = flicker

    def _solved(
        self, amounts: np.ndarray, gram: sparse.csr_array, products: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The cone, the background's knots and the flicker, for given amounts."""
        planes, knots = len(self.stack), self.tents.shape[1]
        shifts = amounts[:, None, None] * self.shifts
        ends = np.cumsum([self.is_inside.sum(), 1, knots])

        def parts(p: np.ndarray) -> tuple[np.ndarray, ...]:
            inside, tail, ground, flicker = np.split(p, ends)
            cone = tail * self.tail
            cone[self.is_inside] = inside
            return cone, ground, flicker

        def weights(p: np.ndarray) -> np.ndarray:
            cone, ground, flicker = parts(p)
            return np.hstack([*(shifts @ cone), ground + flicker[:, None]])

        def transposed(w: np.ndarray, power: int = 1) -> np.ndarray:
            rings, tents = w[:, :-knots].reshape(planes, len(shifts), -1), w[:, -knots:]
            cone = np.tensordot(shifts**power, rings, ((0, 1), (1, 0)))
            tail = np.sum(cone * self.tail**power)
            return np.concatenate([cone[self.is_inside], [tail], tents.sum(0), tents.sum(1)])

        diagonal = transposed(np.tile(gram.diagonal(), (planes, 1)), 2)
        ridge = 1e-6 * diagonal + 1e-6
        # Where the cone fills the frame, a plane's light is the cone's, and not flicker.
        ridge[-planes:] = 0.05 * self.stack[0].size
        shape = (len(ridge),) * 2
        normal = LinearOperator(shape, lambda p: transposed(weights(p) @ gram) + ridge * p)
        scaling = sparse.diags_array(1 / (diagonal + ridge))
        return parts(cg(normal, transposed(products), rtol=1e-6, maxiter=500, M=scaling)[0])

    def mean_bead(self) -> tuple[np.ndarray, np.ndarray]:
        """The used beads, each alone and centered, averaged. Also each voxel's inverse variance."""
        shape = np.array(self.stack.shape)
        centers = np.array([self.beads[k].center for k in self.used])
        halves = np.rint(np.maximum(centers, shape - 1 - centers).max(0)).astype(int)
        halves[1:] = halves[1:].clip(max=self.reach)
        rest = self.stack.reshape(shape[0], -1) - self.background - self.flicker[:, None]
        all_rings = sparse.hstack(self.rings, "csr")
        rest -= (all_rings @ np.hstack(self.cones).T).T

        total, precision = np.zeros((2, *(2 * halves + 1)))
        for k, center in zip(self.used, centers, strict=True):
            places = [c + np.arange(-h, h + 1) for c, h in zip(center, halves, strict=True)]
            bead, is_seen = self._alone(k, rest, places)
            amount = self.beads[k].light / self.beads[self.used[0]].light
            total += amount * is_seen * bead
            precision += amount**2 * is_seen
        return total / np.maximum(precision, 1e-12), precision

    def _alone(
        self, k: int, rest: np.ndarray, places: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """One bead at these places, from the `rest` that the fit leaves, and where it was seen:
        within the stack, and outside the other beads' cores."""
        is_own = self.is_outside.copy()
        is_own[self.cores[k]] = True
        z, y, x = places
        top, left = (max(int(each[0]) - LOBES, 0) for each in (y, x))
        pixels = np.arange(len(is_own)).reshape(self.stack.shape[1:])
        pixels = pixels[top : int(y[-1]) + LOBES + 1, left : int(x[-1]) + LOBES + 1]
        cone = self.cones[k] @ self.rings[k][pixels.ravel()].T
        window = is_own[pixels] * (rest[:, pixels] + cone.reshape(-1, *pixels.shape))
        places = [z, y - top, x - left]
        covered = _sampled(np.broadcast_to(is_own[pixels], window.shape), places)
        return _sampled(window, places), np.abs(covered - 1) < 0.1


def _amounts(cones: np.ndarray, gram: sparse.csr_array, products: np.ndarray) -> np.ndarray:
    """The best multiple of each cone, (beads, planes, radii). The core of a clump or a saturated
    bead would not tell it."""
    count, _, radii = cones.shape
    weights, rings = np.hstack([*cones]), slice(count * radii)
    normal = (weights.T @ weights) * gram[rings, rings].toarray()
    normal = normal.reshape(count, radii, count, radii).sum((1, 3))
    matches = (weights * products[:, rings]).sum(0).reshape(count, radii).sum(1)
    return np.linalg.lstsq(normal, matches)[0].clip(0)


def _growing(first: float, step: float, last: float) -> np.ndarray:
    """Radii at least `step` apart, and further as they grow."""
    radii = [first]
    while len(radii) < 2 or radii[-1] < last:
        radii.append(radii[-1] + max(step, 0.06 * radii[-1]))
    return np.array(radii)


def _tents(points: np.ndarray, knots: np.ndarray) -> sparse.csr_array:
    """(points, knots): linear interpolation, which is constant beyond the ends."""
    below, share = np.divmod(np.interp(points, knots, np.arange(len(knots))), 1)
    columns = np.concatenate([below, below + 1]).astype(int).clip(max=len(knots) - 1)
    rows = np.tile(np.arange(len(points)), 2)
    shares = np.concatenate([1 - share, share])
    return sparse.csr_array((shares, (rows, columns)), (len(points), len(knots)))


def _sampled(volume: np.ndarray, places: list[np.ndarray]) -> np.ndarray:
    """On a grid of fractional indices, by Lanczos's windowed sinc. It is 0 outside the volume."""
    for axis in (2, 1, 0):
        n, points = volume.shape[axis], places[axis][:, None]
        taps = np.floor(points).astype(int) + np.arange(1 - LOBES, 1 + LOBES)
        weights = np.sinc(points - taps) * np.sinc((points - taps) / LOBES)
        weights *= (np.abs(points - (n - 1) / 2) <= n / 2) / weights.sum(1, keepdims=True)
        matrix = np.zeros((len(points), n))
        np.add.at(matrix, (np.arange(len(points))[:, None], taps.clip(0, n - 1)), weights)
        volume = np.moveaxis(np.tensordot(matrix, volume, (1, axis)), 0, axis)
    return volume


def _denoised(psf: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Each plane is the closest profile that fades with the radius, and what stands out from it.

    That fit pools noisy wings over rings, and keeps their light. Clipping would add to it.
    """
    rows, columns = (np.arange(n) - n // 2 for n in psf.shape[1:])
    radii, rings = np.unique(np.hypot(rows[:, None], columns), return_inverse=True)
    clean = np.zeros_like(psf)
    for z in np.flatnonzero(precision.any((1, 2))):
        weights = np.bincount(rings.ravel(), precision[z].ravel())
        sums = np.bincount(rings.ravel(), (precision[z] * psf[z]).ravel())
        profile = _fading(radii, sums, weights, POOLED * precision[z].max())[rings]
        departure = _significant((psf[z] - profile) * (precision[z] > 0), precision[z])
        # What is far brighter than the rest of its ring is dirt, or another bead.
        plane = (profile + departure).clip(0, 5 * profile)
        clean[z] = plane * profile.sum() / max(plane.sum(), 1e-300)
    return clean


def _fading(radii: np.ndarray, sums: np.ndarray, weights: np.ndarray, surest: float) -> np.ndarray:
    """A staircase that descends through the rings' means. It ends where all the steps that are left
    could be noise. However wide a step is, its inverse variance stays below `surest`."""
    seen = weights > 0
    fit = isotonic_regression(sums[seen] / weights[seen], weights=weights[seen], increasing=False)
    steps = fit.x[fit.blocks[:-1]].clip(0)
    squares = steps**2 / (1 / fit.weights + 1 / surest)
    evidence = np.cumsum(squares[::-1])[::-1]  # χ², from each step outward
    steps *= np.interp(evidence, [2**2, 3**2], [0, 1])
    return np.interp(radii, radii[seen], np.repeat(steps, np.diff(fit.blocks)), right=0)


def _significant(plane: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The details of each size that stand out of the noise."""
    kept, noise = np.zeros_like(plane), 1 / np.sqrt(np.maximum(precision, 1e-12))
    # Each band is what a Gaussian takes away, and holds this share of white noise.
    for width, share in ((1, 0.87), (1.75, 0.19), (3.5, 0.095), (7, 0.047)):
        smooth = ndimage.gaussian_filter(plane, width)
        detail, plane = plane - smooth, smooth
        kept += detail * significant_share(detail, 3 * share * noise)
    return kept
