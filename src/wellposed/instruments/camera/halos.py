"""A PSF that was cut from a faint star is unsure of its wings, and a bright star multiplies that
error. Deblurring would draw it together into a thin ring, so the prior takes it for more noise."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from wellposed.noise import Noise

BRIGHT = 30  # times the noise: up to this height above the sky, a star's wings are lost in it
ERROR = 0.3  # of the light above that, once it is spread over the wings
WINGS = 2  # how much wider they are than the PSF


def with_halos(noise: Noise, scene: np.ndarray, psf: np.ndarray) -> Noise:
    """With more shading around what stands far above the sky, in (channels, rows, columns)."""
    if noise.sky is None or not noise.level:
        return noise
    deviation = noise.level * (1 if noise.spread is None else noise.spread.cpu().numpy())
    floor = noise.sky.floor[0].numpy().clip(scene.min())
    light = (scene - floor - BRIGHT * deviation).clip(0).mean(0)
    width = 1 / math.sqrt(4 * math.pi * np.square(psf).sum())  # a Gaussian's standard deviation
    error = ERROR * ndimage.gaussian_filter(light, WINGS * width)
    more = torch.from_numpy(np.hypot(1, error / deviation)).float()[None, None]
    return replace(noise, shading=more if noise.shading is None else more * noise.shading)
