"""Each bead's own light, apart from its neighbors' and from the background."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from wellposed.instruments.microscope.beads import CORE, Bead

WIDEST = 128  # pixels from a bead, out to which its light is followed
LOBES = 4  # of the sinc that shifts a bead by a fraction of a voxel, on each side
# Distances from a bead are in its widths at half maximum.
WAIST = 6  # near the focus, only diffraction's faint tail lies beyond
SLOPE = 7  # of the widest cone of rays: widths across, for each width along the axis
SMOOTHEST = 18  # the distance between the background's knots


class Scene:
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
