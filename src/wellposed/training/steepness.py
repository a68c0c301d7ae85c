"""A penalty on how much a denoiser amplifies its worst small perturbation."""

import math

import torch
from torch import Tensor

from wellposed.arrays import Map, norm, ratio, white_noise

POWER_STEPS = 3
LIMIT = 0.9  # below 1, as so few steps fall short of the worst gain
SIZE = 0.01  # of the perturbation, against the noise


def steepness(denoiser: Map, y: Tensor, noise: float, generator: torch.Generator) -> Tensor:
    """For each item, the squared excess of the gain found, times the noise's variance.

    So it is in the units of a squared error.
    """
    radius = SIZE * noise * math.sqrt(y[0].numel())
    x, e = denoiser(y), white_noise(y, generator)
    for _ in range(POWER_STEPS):
        with torch.enable_grad():
            e = (radius * ratio(e, norm(e))).requires_grad_()
            e = torch.autograd.grad((denoiser(y + e) - x.detach()).square().sum(), e)[0]
    change = denoiser(y + radius * ratio(e, norm(e))) - x
    gain = torch.linalg.vector_norm(change.flatten(1), dim=1) / radius
    return (noise * (gain - LIMIT).relu()).square()
