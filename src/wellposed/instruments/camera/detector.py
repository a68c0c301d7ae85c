"""What a camera did besides blurring: photon noise, a background, saturation and stuck pixels."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from wellposed.noise.robust import deviation

MOST_PIXELS = 2**20  # looked at
WIDEST_RANGE = 100  # of the variances that weights follow; more only slows the solver
LEAST_RANGE = 2.5  # below it, noise counts as white
_HIGH_PASS = np.array([1, -6, 15, -20, 15, -6, 1]) / math.sqrt(924)


def pedestal(values: np.ndarray) -> float:
    """Most of a level that is over a thousand times the range of the values, or else 0."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if not abs(low) > 1000 * (high - low) > 0:
        return 0
    return low - math.copysign(10 * (high - low), low)  # what is left keeps its sign


def _strips(image: np.ndarray) -> np.ndarray:
    """Bands of rows, spread over the image: (bands, rows, columns)."""
    if image.size <= MOST_PIXELS or len(image) < 64:
        return image[None].astype(np.float64)
    tops = np.linspace(0, len(image) - 32, max(2, MOST_PIXELS // (32 * image.shape[1])), dtype=int)
    return np.stack([image[top : top + 32] for top in tops]).astype(np.float64)


def _filtered(strips: np.ndarray, taps: np.ndarray) -> np.ndarray:
    for axis in (1, 2):
        strips = ndimage.correlate1d(strips, taps, axis)
    return strips[:, 3:-3, 3:-3].ravel()


def variance_line(image: np.ndarray) -> tuple[float, float, float] | None:
    """(a, b, low) with noise variance a + b·(value − low), if it clearly grows with the value.

    The finest checkered detail holds little but noise. Its typical size is taken at each level
    of brightness, and must lie on a line. Unmeasured pixels are NaN.
    """
    if min(image.shape) < 32:
        return None
    strips = _strips(image)
    clipped = (strips == np.nanmin(strips)) | (strips == np.nanmax(strips))
    detail, level = _filtered(strips, _HIGH_PASS), _filtered(strips, _HIGH_PASS**2)
    usable = np.isfinite(detail) & (_filtered(1.0 * clipped, _HIGH_PASS**2) < 0.1)
    if usable.sum() < 1000:
        return None
    detail, level = detail[usable], level[usable]
    low, high = np.quantile(level, [0.002, 1])
    edges = [
        np.quantile(level, [0.1, 0.3, 0.5, 0.7]),
        low + (high - low) * 0.5 ** np.arange(1, 8, 0.75),
    ]
    groups = np.digitize(level, np.unique(np.concatenate(edges)))
    members = [group for k in range(groups.max() + 1) if (group := groups == k).sum() >= 60]
    if len(members) < 4:
        return None
    x, v, n = np.transpose(
        [(np.median(level[m]) - low, deviation(detail[m]) ** 2, m.sum()) for m in members]
    )
    if v.min() <= 1e-12 * np.abs(level).max() ** 2 or not x.max() > 0:
        return None
    error = np.sqrt(20 / n + 0.08**2)  # relative, of each median; neighbors are correlated
    fitted = v
    for _ in range(4):
        b, a = np.polyfit(x, v, 1, w=1 / (error * fitted))
        fitted = np.maximum(a + b * x, 0.3 * v.min())
    flat = np.exp(np.average(np.log(v), weights=error**-2))
    misfit, white_misfit = (np.mean((np.log(v / model) / error) ** 2) for model in (fitted, flat))
    if fitted[-1] < LEAST_RANGE * fitted[0] or misfit > 4 or white_misfit < 4 * misfit + 4:
        return None
    return float(max(a, fitted[0] / 4)), float(b), float(low)


def variances(image: np.ndarray, line: tuple[float, float, float]) -> np.ndarray:
    """Each pixel's, from its neighbors' mean: its own noise would bias its weight."""
    a, b, low = line
    level = ndimage.gaussian_filter(np.nan_to_num(image, nan=low), 1)
    variance = a + b * (level - low).clip(0)
    typical = float(np.median(variance[::4, ::4]))
    return variance.clip(typical / 4, typical * WIDEST_RANGE / 4)


def sky_level(image: np.ndarray, noise: float) -> float:
    """The level of a flat background that fills much of the image, with nothing below it; or 0."""
    rows, columns = (n // 4 for n in image.shape)
    if min(rows, columns) < 4 or not noise:
        return 0
    blocks = image[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4).mean((1, 3)).ravel()
    blocks, spread = blocks[np.isfinite(blocks)], noise / 4
    if not blocks.size:
        return 0
    level = float(np.quantile(blocks, 0.15))
    for _ in range(6):
        level = float(np.median(blocks[blocks < level + 2 * spread]))
    flat = np.mean(np.abs(blocks - level) < 3 * spread) > 0.25
    lowest = np.mean(blocks < level - 4.5 * spread) < 2e-4
    return level if flat and lowest and abs(level) > noise else 0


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


def stuck(image: np.ndarray, psf: np.ndarray, noise: float) -> np.ndarray:
    """Hot and dead pixels: those that stand out more sharply than a point can under this blur."""

    def peaks(values: np.ndarray, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each pixel lies beyond its eight neighbors, and their height in a 5×5 window."""
        windows = sliding_window_view(np.pad(values, 2, "reflect"), (5, 5))[where].reshape(-1, 25)
        windows = windows * np.sign(windows[:, 12] - np.median(windows, 1))[:, None]
        neighbor = windows[:, [6, 7, 8, 11, 13, 16, 17, 18]].max(1)
        return windows[:, 12] - neighbor, neighbor - windows.min(1)

    point = np.pad(psf, 2)
    excess, height = peaks(point, point > 0.2 * point.max())
    sharpest = max(0, float((excess / (height + 1e-9 * point.max())).max()))
    found = np.abs(ndimage.correlate1d(image, [-0.5, 1, -0.5], 0, mode="mirror")) > 8 * noise
    found &= np.abs(ndimage.correlate1d(image, [-0.5, 1, -0.5], 1, mode="mirror")) > 8 * noise
    if found.any():
        excess, height = peaks(image, found)
        found[found] = excess > 8 * noise + (1 + 3 * sharpest) * np.maximum(height, noise)
    return found
