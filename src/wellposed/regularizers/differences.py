"""D: the differences between neighboring pixels, with none across the image's edge."""

import torch
from torch import Tensor

from wellposed.arrays import Shape


def differences(x: Tensor) -> Tensor:
    """(batch, channels, ...) -> (batch, 2·channels, ...): down, then across."""
    d = x.new_zeros(len(x), 2, *x.shape[1:])
    d[:, 0, :, :-1] = x.diff(dim=-2)
    d[:, 1, :, :, :-1] = x.diff(dim=-1)
    return d.flatten(1, 2)


def differences_adjoint(d: Tensor) -> Tensor:
    down, across = d.chunk(2, 1)
    x = torch.zeros_like(down)
    x[..., 1:, :] += down[..., :-1, :]
    x[..., :-1, :] -= down[..., :-1, :]
    x[..., 1:] += across[..., :-1]
    x[..., :-1] -= across[..., :-1]
    return x


def differences_spectrum(grid: Shape, part: tuple[slice, ...] = (slice(None),) * 2) -> Tensor:
    """The `rfft2` of the periodic DᵀD, which bounds ours from above."""
    down = torch.fft.fftfreq(grid[0], dtype=torch.float64)[part[0], None]
    across = torch.fft.rfftfreq(grid[1], dtype=torch.float64)[part[1]]
    return 4 * (torch.pi * down).sin().square() + 4 * (torch.pi * across).sin().square()
