"""A bead or a star, cut free from its background: all that does not fall off with distance."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from wellposed.instruments.camera.faults import SHARPEST_OPTICS, spikes
from wellposed.instruments.camera.filling import filled
from wellposed.instruments.camera.moffat import fitted_star, level_under_star
from wellposed.instruments.camera.stripes import stripes
from wellposed.instruments.camera.surfaces import monomials
from wellposed.noise.robust import FINEST_DETAIL, deviation, significant_share, usual_step

SMALLEST_SIDE = 7  # pixels, of a PSF that can show a background
MOST_FITTED = 20_000  # pixels
MOST_RANKED = 128  # pixels along a side
OUTER = 0.55  # the background is fitted beyond this share of the way to the frame's edge
CLOSE_REACH = 12  # pixels from the peak, at least
WING_POWERS = (2, 3, 5, 8, 14)  # of the distance, by which a PSF's own light may fall there


class Ground(NamedTuple):
    surface: np.ndarray
    noise: float  # that differs from pixel to pixel
    pattern: float  # the rest of the scatter about the surface: rings, or a galaxy's clumps


def without_background(psf: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The centered PSF and the level that was under it, or None if there is next to none.

    Hot pixels and columns are filled in, unless the star itself is no wider than they are.
    """
    if min(psf.shape) < SMALLEST_SIDE or not (unit := usual_step(psf)):
        return None
    picture = psf[None] / unit
    faulty = spikes(picture) | stripes(picture, SHARPEST_OPTICS)[0]
    mended = filled(psf[None], faulty)[0]
    is_the_star = ndimage.maximum_filter(faulty, 3).flat[mended.argmax()]
    if faulty.any() and not is_the_star and (found := _cut_free(mended)) is not None:
        return found
    return _cut_free(psf)


def _cut_free(psf: np.ndarray) -> tuple[np.ndarray, float] | None:
    counts = ~_padding(psf)
    if np.ptp(psf) == 0:
        return None
    box = tuple(slice(used.min(), used.max() + 1) for used in counts.nonzero())
    psf, counts = psf[box], counts[box]
    if min(psf.shape) < SMALLEST_SIDE:
        return None
    smooth = ndimage.median_filter(psf, 3) + ndimage.uniform_filter(psf, 3)
    peak = np.unravel_index(np.where(counts, smooth, -np.inf).argmax(), psf.shape)
    offsets = np.indices(psf.shape) - np.reshape(peak, (2, 1, 1))
    radius = np.hypot(*(offsets / np.reshape(psf.shape, (2, 1, 1)) * 2))
    outer = np.flatnonzero(counts & (radius > OUTER))
    outer = outer[:: 1 + len(outer) // MOST_FITTED]
    if len(outer) < 20 or _reaches_black(psf, outer):
        return None

    surface, noise, pattern = _ground(psf, radius, outer, peak)
    rest = np.where(counts, psf - surface, 0)
    stands_out = ndimage.uniform_filter(rest, 3)[peak] > 4 * np.hypot(noise, pattern)
    harm = np.abs(surface[counts]).sum() + noise * counts.sum()
    if not (stands_out and harm > 0.01 * rest.sum()):
        return None
    # A background that curves is followed more closely in a smaller frame.
    reach = max(CLOSE_REACH, round(4 * np.sqrt(np.count_nonzero(rest > rest[peak] / 2))))
    curves = np.abs(ndimage.laplace(surface)[1:-1, 1:-1]).max() > 1e-9 * np.abs(surface).max()
    if curves and max(psf.shape) > 2 * reach + 1:
        close = psf[tuple(slice(max(0, k - reach), k + reach + 1) for k in peak)]
        if (found := _cut_free(close)) is not None:
            return found
    profile, left = _profile_and_level(rest, counts, noise, pattern, peak)
    if surface[peak] + left < 0 < psf.min():  # the frame holds only the top of a wide PSF
        return None
    star = _isolated(rest - left * counts, profile, noise, pattern, peak)
    star = _without_neighbors(star, profile, peak, is_crowded=pattern > 0)
    shift = np.rint(ndimage.center_of_mass(star)).astype(int) - np.array(star.shape) // 2
    centered = np.roll(np.pad(star, np.abs(shift)[:, None]), -shift, (0, 1))
    return centered, float(surface[peak] + left)


def _padding(psf: np.ndarray) -> np.ndarray:
    """Zeros at the edges, from which the picture jumps to a level. A clean PSF fades into them."""
    labels = ndimage.label(psf == 0)[0]
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    zeros = np.isin(labels, border[border > 0])
    depth = ndimage.distance_transform_cdt(~zeros)
    if depth.max() < 4:
        return np.zeros_like(zeros)
    rim, inside = (np.median(np.abs(psf[depth == k])) for k in (1, 2))
    step = np.diff(np.unique(psf)).min()  # rounding ends a tail in a jump of one step
    return zeros & (rim > max(0.7 * inside, 2.5 * step))


def _reaches_black(psf: np.ndarray, outer: np.ndarray) -> bool:
    """Whether much of the outer part is one dark area. Noise that was clipped at 0 is speckled."""
    is_dark = np.abs(psf) <= 1e-2 * np.quantile(np.abs(psf.flat[outer]), 0.9)
    wide = ndimage.binary_opening(is_dark, np.ones((2, 2)))
    return is_dark.flat[outer].mean() > 0.1 and wide.sum() > 0.65 * is_dark.sum()


def _ground(psf: np.ndarray, radius: np.ndarray, outer: np.ndarray, peak: tuple) -> Ground:
    terms, r, z = monomials(psf.shape), radius.flat[outer], psf.flat[outer]
    X, rounding = terms.reshape(-1, 6)[outer], 1e-7 * np.ptp(psf) + 1e-300
    # Most counts of a faint background are equal, so their median scatter is zero.
    least = max(rounding, min(np.diff(np.unique(z)).min(initial=np.inf) / 2, z.std()))
    fits = (_fit(X, (OUTER / r) ** power, z, least) for power in WING_POWERS)
    scatter, shape = min(fits, key=lambda fit: fit[0])
    surface = terms @ shape

    # Noise is rough, and has full rank. A PSF's own pattern is smooth or symmetric, and has not.
    roughness = ndimage.correlate(psf, FINEST_DETAIL, mode="mirror")
    noise = min(scatter, 2 * deviation(roughness.flat[outer]), _noise_by_rank(psf))
    pattern = np.sqrt(max(scatter**2 - 1.5 * noise**2, 0))

    # A PSF's tail falls between these two rings by more than is left of it at the second.
    first, second, third = np.quantile(r, [0.25, 0.5, 0.8])
    near, far, leveled = (first <= r) & (r <= second), r >= third, z - X[:, 1:3] @ shape[1:3]
    fall = np.median(leveled[near]) - np.median(leveled[far])
    fall = max(0, abs(fall) - 3 * noise / np.sqrt(far.sum()))
    is_measured = noise > 0.3 * pattern + 0.1 * fall + 10 * rounding
    doubt = (1.3 * fall + pattern if is_measured else 3 * fall + 8 * pattern) + rounding
    size = min(np.sqrt(np.mean((X @ shape) ** 2)), np.sqrt(np.mean(z[far] ** 2)))
    height = (psf - surface)[radius < 0.3].max()
    size = min(size, height / (3 if is_measured else 8))
    # In a tight frame, the outer part is all tail, and the whole profile says more.
    level, level_doubt = level_under_star(psf, peak, noise)
    if level_doubt < doubt - 2 * noise:
        surface, size, doubt, pattern = np.full_like(psf, level), abs(level), level_doubt, 0
    share = np.clip(3 * (size / doubt - 1), 0, 1)
    return Ground(share * surface, noise * is_measured, pattern * share)


def _noise_by_rank(psf: np.ndarray) -> float:
    """Of n×n values of white noise, three quarters of the singular values pass 0.39·√n·σ."""
    side = min(*psf.shape, MOST_RANKED)
    middle = psf[tuple(slice((n - side) // 2, (n + side) // 2) for n in psf.shape)]
    return np.linalg.svd(middle, compute_uv=False)[3 * side // 4] / (0.3 * np.sqrt(side))


def _fit(X: np.ndarray, wing: np.ndarray, z: np.ndarray, least: float) -> tuple[float, np.ndarray]:
    """The scatter and the surface's coefficients. A neighboring star does not count."""
    both, weights = np.column_stack([X, wing]), np.ones_like(z)
    for _ in range(12):
        inverse = np.linalg.pinv((both.T * weights) @ both)
        shape = inverse @ (both.T * weights) @ z
        scatter = max(deviation(z - both @ shape), least)
        weights = 1 / (1 + ((z - both @ shape) / (2.5 * scatter)) ** 2)
    errors = scatter * np.sqrt(np.abs(np.diag(inverse)))
    # A dome could be the PSF's own light, so it takes more evidence.
    shape[1:6] *= significant_share(shape[1:6], np.array([2, 2, 2, 2, 4]) * errors[1:6])
    root = np.sqrt(weights)
    left = (z - X[:, 1:] @ shape[1:6]) * root
    shape[[0, 6]] = np.linalg.lstsq(both[:, [0, 6]] * root[:, None], left)[0]
    return max(deviation(z - both @ shape), least), shape[:6]


def _profile_and_level(
    psf: np.ndarray, counts: np.ndarray, noise: float, pattern: float, peak: tuple
) -> tuple[np.ndarray, float]:
    """A fitted star with the rings that stand out of it, and the level that is still under them."""
    star, center = fitted_star(psf, peak, np.hypot(noise, pattern))
    distance = np.hypot(*(np.indices(psf.shape) - np.reshape(center, (2, 1, 1))))
    departure, reach = (psf - star)[counts], 3 * np.hypot(noise, pattern)
    rings = np.rint(distance[counts]).astype(int)
    rim = np.quantile(rings, 0.7)
    level = _usual(departure[rings >= rim], reach)
    radii, sizes = np.unique(rings, return_counts=True)
    heights = (
        ndimage.labeled_comprehension(
            departure, rings, radii, partial(_usual, reach=reach), float, 0
        )
        - level
    )
    heights *= significant_share(heights, 3.5 * noise / np.sqrt(sizes) + pattern / 2)
    return star + np.interp(distance, radii, heights * (radii < rim)), level


def _usual(values: np.ndarray, reach: float) -> float:
    """A mean in which no value counts as further than `reach` from the median."""
    middle = np.median(values)
    return float(values.clip(middle - reach, middle + reach).mean())


def _isolated(
    psf: np.ndarray, profile: np.ndarray, noise: float, pattern: float, peak: tuple
) -> np.ndarray:
    """The fitted profile, and what clearly departs from it around the peak.

    Without its faint wings, a PSF would leave a ring around each star that is brighter than itself.
    """
    smooth = ndimage.gaussian_filter(psf, 1, mode="constant")
    regions = ndimage.label(smooth > min(0.6 * noise + 2 * pattern, smooth[peak] / 2))[0]
    own = ndimage.binary_dilation(_own(regions, smooth, peak))
    trust = significant_share(smooth, 2 * noise + 2 * pattern)
    departure = psf - profile
    faint = ndimage.gaussian_filter(departure * (1 - trust), 1)
    faint /= ndimage.gaussian_filter(1 - trust, 1) + 1e-9
    faint *= significant_share(faint, 0.6 * noise + 2 * pattern)
    return (profile + own * (trust * departure + (1 - trust) * faint)).clip(0)


def _own(labels: np.ndarray, smooth: np.ndarray, peak: tuple) -> np.ndarray:
    """The peak's region, and any other lobe that is nearly as bright."""
    return (labels > 0) & np.isin(labels, labels[smooth >= 0.8 * smooth[peak]])


def _without_neighbors(
    star: np.ndarray, profile: np.ndarray, peak: tuple, is_crowded: bool
) -> np.ndarray:
    """Light that has no partner on the other side is dropped around other stars, and on a crowded
    ground everywhere outside the core."""
    smooth = ndimage.gaussian_filter(star, 0.7)
    blobs = ndimage.label(smooth > 0.06 * smooth[peak])[0]
    core = _own(blobs, smooth, peak)
    others = (blobs > 0) & ~core
    if not (is_crowded or others.any()):
        return star
    from_core = ndimage.distance_transform_edt(~core)
    is_doubted = from_core > (1 if is_crowded else ndimage.distance_transform_edt(~others))
    center = np.array(ndimage.center_of_mass(star * core))
    opposite = ndimage.affine_transform(star, [-1, -1], 2 * center, order=1)
    limit = np.maximum(ndimage.maximum_filter(opposite, 2), profile)
    return np.where(is_doubted, np.minimum(star, limit), star)
