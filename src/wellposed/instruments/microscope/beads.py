"""The beads in a stack, and which of them are fit to show the PSF."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

MOST_BEADS = 64  # the brightest
CORE = 2.5  # of a bead's widths: nearer than this, a neighbor's light is too uneven to subtract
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


def find_beads(stack: np.ndarray) -> list[Bead]:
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


def flaws_of(beads: list[Bead], stack: np.ndarray) -> list[str]:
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


def least_bad(beads: list[Bead], flaws: list[str]) -> int:
    brightest = max(bead.height for bead in beads)
    bright = [k for k, bead in enumerate(beads) if bead.height >= 0.15 * brightest]
    return min(bright, key=lambda k: FLAWS.index(flaws[k]))
