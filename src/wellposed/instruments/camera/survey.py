"""One picture's noise, and the values in it that are not the scene's."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from wellposed.arrays import Map
from wellposed.instruments.camera import faults
from wellposed.instruments.camera.filling import filled, filling_by_channel
from wellposed.instruments.camera.reading import read
from wellposed.instruments.camera.stripes import stripes
from wellposed.noise import Noise
from wellposed.operators import Operator

SMALLEST_SIDE = 16  # pixels, of a picture that is surveyed


@dataclass(frozen=True)
class Survey:
    """Pictures are (channels, rows, columns), and masks (rows, columns)."""

    noise: Noise  # its level stays open if too little of the picture is whole
    clean: np.ndarray  # a guess at the scene, which only serves to choose settings
    trust: float  # in that guess
    missing: np.ndarray  # what the user says was not measured
    padding: np.ndarray
    saturated: np.ndarray
    unexplained: np.ndarray  # for each channel

    def filling(self) -> Map | None:
        """Of all the values that are not the scene's."""
        scene = self.clean.mean(0) / (self.noise.level or math.inf)
        return filling_by_channel(self.unexplained | self.padding | self.missing, scene)

    def filling_of_faults(self) -> Map | None:
        """None if values are only missing."""
        return self.filling() if self.unexplained.any() or self.padding.any() else None


def survey(
    values: np.ndarray,
    given: Noise,
    psf: np.ndarray | None = None,
    saturation: float | None = None,
    repairs: bool = True,
) -> Survey:
    """Of values that are NaN where nothing was measured. What is `given` of the noise is kept."""
    missing = np.isnan(values).any(0)
    padding = faults.padding(values) if repairs else np.zeros_like(missing)
    if (missing | padding).all():
        padding = np.zeros_like(missing)
    saturated = faults.saturated(values, saturation) & ~padding
    optics = faults.SHARPEST_OPTICS if psf is None else psf
    lines = np.zeros(values.shape, bool)
    if repairs:  # a dead column may touch the padding, and is no part of it
        wide = ndimage.binary_opening(padding, np.ones((3, 3))) if padding.any() else padding
        lines = stripes(np.where(wide, np.nan, values) if wide.any() else values, optics)
        padding &= ~lines.any(0)
        if psf is not None and faults.is_wide(psf):
            lines |= faults.pits(filled(values, missing | padding | lines.any(0)).mean(0))
    holes = missing | padding | lines.any(0)
    bar = faults.suspicion(optics) if repairs else math.inf
    clean, suspects, found, seen = read(values, holes, saturated, bar)

    noise, scene, trust = given, torch.from_numpy(clean)[None], 0.0
    if given.model is not None:
        noise = given.following(given.model, scene)
    if found is not None and found.level:
        blind = given.following(found, scene)
        noise = blind if noise.level is None else noise
        trust = _agreement(noise.level or 0, blind.level or 0) * _agreement(seen, 1)
        if trust and noise.model is None and psf is None:
            noise = _with_grain_of(noise, blind, trust)
    sound = np.where(holes, clean, values) if suspects.any() else values
    unexplained = lines | faults.unexplained(sound, clean, suspects, noise, optics)
    return Survey(noise, clean, trust, missing, padding, saturated, unexplained)


def noise_in_detail(A: Operator, y: Tensor, noise: Noise) -> Noise:
    """With its spectrum and its growth with the signal, where a calibration did without them."""
    if noise.model is None:
        is_settled = noise.is_given
    else:
        is_settled = noise.model.is_even or noise.shading is not None
    if is_settled or len(A.data_shape) != 2 or A.complex_data or min(A.data_shape) < SMALLEST_SIDE:
        return noise
    corrected = replace(noise, weights=None).whiten(A, y.nan_to_num(0, 0, 0)) + noise.background
    values = corrected.where(noise.as_measured(A, y), torch.nan)[0].cpu().numpy()
    if np.isnan(values).all():
        return noise
    seen = survey(values, Noise() if noise.model is None else noise, repairs=False).noise
    adds_nothing = seen.model is None or (seen.model.is_white and noise.spread is not None)
    return noise if adds_nothing else seen


def _with_grain_of(given: Noise, blind: Noise, trust: float) -> Noise:
    """The user's level or map, with the spectrum and the colors that were found."""
    assert blind.model is not None and given.level and blind.level
    shares = torch.tensor(blind.plane_levels, dtype=torch.float64) / blind.level
    levels = shares**trust * given.level
    model = blind.model.as_even(levels**2)
    model = replace(model, bands=model.bands**trust)
    return replace(given, model=model, plane_levels=tuple(levels.tolist()))


def _agreement(level: float, found: float) -> float:
    """1 if the levels are within a tenth of each other, and 0 if they are a third apart."""
    ratio = min(level, found) / max(level, found)
    return float(np.interp(ratio, [0.67, 0.9], [0, 1]))
