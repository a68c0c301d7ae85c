"""A noise model that is measured: from a second frame, or from a flat region."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from wellposed.errors import InputError
from wellposed.instruments.camera.surfaces import monomials
from wellposed.instruments.camera.survey import SMALLEST_SIDE, Survey, survey
from wellposed.noise import Noise, NoiseModel
from wellposed.noise.fit import of_sample

MOST_FITTED = 2**18  # pixels
MISMATCH = 4  # a measured noise that is so many times what one frame shows is suspect
PATCHY = 2  # the mean power of even noise is below so many times that of its quietest quarter


def from_one_frame(values: np.ndarray) -> NoiseModel:
    """Of (channels, rows, columns), where unmeasured values are NaN."""
    return _surveyed(values)[1]


def from_two_frames(first: np.ndarray, second: np.ndarray) -> NoiseModel:
    """Their difference is noise, once a change of exposure and a drift are taken out."""
    if first.shape != second.shape:
        raise InputError("the second frame must have the shape of the first")
    (one, blind), (other, other_blind) = _surveyed(first), _surveyed(second)
    if not 0.2 < other_blind.level / blind.level < 5:
        raise InputError("the second frame has far more or less noise: take it as the first")
    if _likeness(first - one.clean, second - other.clean) > 0.9:
        raise InputError("the second frame is the first again: take another of the same scene")

    means = (each.clean.mean(0) - each.clean.mean() for each in (one, other))
    drift = phase_cross_correlation(*means, normalization=None)[0].astype(int)
    drift *= (np.abs(drift) <= np.array(first.shape[1:]) // 8).all()
    second, other_clean = (np.roll(each, drift, (1, 2)) for each in (second, other.clean))
    counts = _is_sound(one) & ndimage.shift(_is_sound(other), drift, order=0)
    clean = (one.clean + other_clean) / 2
    changes = (np.stack([np.ones_like(x), x - x.mean(), *np.gradient(x)], 2) for x in clean)
    differences = (first.astype(float) - second) / np.sqrt(2)
    noise = np.stack([_left_by(*pair, counts) for pair in zip(changes, differences, strict=True)])
    model = _model(blind, clean, noise, counts)
    likeness = _likeness(one.clean, other_clean)
    is_other_scene = likeness <= 0.5 and model.level >= 1.2 * blind.level
    # One frame may pass shared noise for texture, but a move shows only along the edges.
    has_moved = model.level > MISMATCH * blind.level and _is_patchy(noise)
    if is_other_scene or has_moved:
        raise InputError(
            "the second frame shows another scene, or has moved: it must match the first"
        )
    return model


def from_region(values: np.ndarray, region: tuple[slice, slice]) -> NoiseModel:
    """The region gives the level and the spectrum. How they grow is taken from the whole frame."""
    found, blind = _surveyed(values)
    part, counts = values[:, *region], _is_sound(found)[region]
    if min(counts.shape) < SMALLEST_SIDE:
        raise InputError(
            f"the flat region is {counts.shape[0]}×{counts.shape[1]} pixels within the picture: it "
            f"needs {SMALLEST_SIDE} along each side"
        )
    noise = np.stack([_left_by(monomials(counts.shape), plane, counts) for plane in part])
    level = np.broadcast_to(part[:, counts].mean(1)[:, None, None], part.shape)
    measured = _model(blind, level.copy(), noise, counts)
    expected = blind.variance(torch.from_numpy(level[None, :, :1, 0].copy()))[0, :, 0]
    factors = measured.variances[:, 0] / expected.clamp_min(1e-300)
    return replace(blind, variances=blind.variances * factors[:, None], bands=measured.bands)


def _surveyed(values: np.ndarray) -> tuple[Survey, NoiseModel]:
    if min(values.shape[1:]) < SMALLEST_SIDE:
        raise InputError(
            f"a noise model needs a picture of {SMALLEST_SIDE}×{SMALLEST_SIDE} or more"
        )
    found = None if np.isnan(values).any(0).all() else survey(values, Noise())
    if found is None or found.noise.model is None:
        raise InputError("too little of the picture holds noise to find a model of it")
    return found, found.noise.model


def _likeness(a: np.ndarray, b: np.ndarray) -> float:
    """Their correlation, in which an outlier counts for no more than any other value."""
    step = 1 + a.size // MOST_FITTED
    signs = (np.nan_to_num(np.sign(x - np.nanmedian(x))) for x in (a.flat[::step], b.flat[::step]))
    return float(np.sin(np.pi / 2 * np.mean(np.prod(list(signs), 0))))


def _is_patchy(noise: np.ndarray) -> bool:
    """Whether much of its power lies in a few places."""
    power = ndimage.uniform_filter(np.square(noise).sum(0), 9)
    return bool(power.mean() > PATCHY * np.quantile(power, 0.25))


def _is_sound(found: Survey) -> np.ndarray:
    return ~(found.missing | found.padding | found.saturated | found.unexplained.any(0))


def _left_by(terms: np.ndarray, plane: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What is left of a plane after the best sum of the terms, (rows, columns, terms)."""
    if counts.mean() < 0.1:
        raise InputError("the noise cannot be measured there: it is padding, saturated or missing")
    step = 1 + counts.size // MOST_FITTED
    fit = np.linalg.lstsq(terms[counts][::step].astype(float), plane[counts][::step])[0]
    return np.where(counts, plane - terms @ fit, 0)


def _model(
    blind: NoiseModel, clean: np.ndarray, noise: np.ndarray, counts: np.ndarray
) -> NoiseModel:
    if not noise.std() > 1e-3 * blind.level:
        raise InputError("no noise is left to measure: the values there are all alike")
    return of_sample(blind.colors, *map(torch.from_numpy, (clean.astype(float), noise, counts)))
