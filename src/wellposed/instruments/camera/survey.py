"""One picture's noise, and the values in it that are not the scene's."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from wellposed.instruments.camera import faults
from wellposed.instruments.camera.reading import read
from wellposed.noise import Noise

SMALLEST_SIDE = 16  # pixels, of a picture that is surveyed


@dataclass(frozen=True)
class Survey:
    """Pictures are (channels, rows, columns), and masks (rows, columns)."""

    noise: Noise  # its level stays open if too little of the picture is whole
    clean: np.ndarray  # a guess at the scene, which only serves to choose settings
    missing: np.ndarray  # what the user says was not measured
    padding: np.ndarray
    saturated: np.ndarray
    unexplained: np.ndarray  # for each channel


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
    clean, suspects, found = read(values, missing | padding, saturated, repairs)

    noise = given
    if (model := found if given.level is None else given.model) is not None:
        noise = given.following(model, torch.from_numpy(clean)[None])
        noise = replace(noise, level=None, model=None, plane_levels=()) if not noise.level else noise
    judged_by = noise if noise.level is not None else Noise(0)
    unexplained = faults.unexplained(values, clean, suspects, judged_by, psf)
    return Survey(noise, clean, missing, padding, saturated, unexplained)
