"""A noise's power at a few frequencies along each axis, with straight lines in between."""

import numpy as np
import torch
from torch import Tensor

KNOTS = (0, 0.05, 0.125, 0.25, 0.375, 0.5)  # cycles a pixel


def hats(frequencies: Tensor) -> Tensor:
    """(knots, frequencies): how much each knot counts at each frequency. Columns sum to 1."""
    sizes = frequencies.abs().double()
    knots = sizes.new_tensor([-1, *KNOTS, 1])[:, None]
    rising = (sizes - knots[:-2]) / (knots[1:-1] - knots[:-2])
    falling = (knots[2:] - sizes) / (knots[2:] - knots[1:-1])
    return torch.minimum(rising, falling).clamp_min(0)


def band_powers(noise: Tensor) -> Tensor:
    """Of samples (..., rows, columns), as (..., knots, knots). White noise gives its variance."""
    down, across = (hats(torch.fft.fftfreq(n)).to(noise) for n in noise.shape[-2:])
    power = torch.fft.fft2(noise, norm="ortho").abs().square()
    return (down @ power @ across.T) / down.sum(1).outer(across.sum(1)).clamp_min(1e-9)


def power_at(bands: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """The power on the grid of these frequencies."""
    return hats(down).to(bands).T @ bands @ hats(across).to(bands)


def through_bands(bands: Tensor) -> Tensor:
    """The powers at the knots whose straight lines have these `band_powers`.

    A band is a mean over its neighbors' frequencies too. Richardson-Lucy steps undo that blur.
    """
    shares = hats(torch.linspace(0, KNOTS[-1], 201)).to(bands)
    blur = shares @ shares.T / shares.sum(1, keepdim=True)
    powers = bands
    for _ in range(20):
        powers = powers * (blur @ (bands / (blur @ powers @ blur.T)) @ blur.T)
    return powers


def total_power(bands: Tensor) -> Tensor:
    """The variance of each value: the mean power over all frequencies."""
    widths = np.trapezoid(np.eye(len(KNOTS)), KNOTS) / KNOTS[-1]
    shares = torch.from_numpy(widths).to(bands)
    return bands @ shares @ shares
