"""Learned primal-dual (Adler and Öktem 2018), as Mukherjee et al. 2021 use it."""

import math

import torch
from torch import Tensor, nn

from wellposed.operators import Operator


def _update(inputs: int, channels: int, size: int) -> nn.Sequential:
    last = nn.Conv2d(channels, 1, size, padding="same")
    for parameter in last.parameters():
        nn.init.zeros_(parameter)  # the untrained network returns its start
    return nn.Sequential(
        nn.Conv2d(inputs, channels, size, padding="same"),
        nn.PReLU(),
        nn.Conv2d(channels, channels, size, padding="same"),
        nn.PReLU(),
        last,
    )


class LearnedPrimalDual(nn.Module):
    """Untied steps h += Γ(h, σ·Ax, y) and x += Λ(x, τ·Aᵀh), with A and y scaled to ‖A‖ = 1."""

    def __init__(self, iterations: int = 20, channels: int = 32, size: int = 5) -> None:
        super().__init__()
        self.settings = {"iterations": iterations, "channels": channels, "size": size}
        self.dual = nn.ModuleList(_update(3, channels, size) for _ in range(iterations))
        self.primal = nn.ModuleList(_update(2, channels, size) for _ in range(iterations))
        self.steps = nn.Parameter(torch.ones(iterations, 2))

    def forward(self, x: Tensor, y: Tensor, A: Operator) -> Tensor:
        target = _as_plane(y / A.norm)
        h = torch.zeros_like(target)
        for dual, primal, (sigma, tau) in zip(self.dual, self.primal, self.steps, strict=True):
            h = h + dual(_stacked(h, sigma * _as_plane(A.forward(x) / A.norm), target))
            x = x + primal(_stacked(x, tau * A.adjoint(_as_data(h, y)) / A.norm))
        return x


def _stacked(*parts: Tensor) -> Tensor:
    return torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)


def _as_plane(y: Tensor) -> Tensor:
    """Any data as one real plane, with imaginary parts below the real ones."""
    y = y.reshape(len(y), 1, math.prod(y.shape[2:-1]), y.shape[-1])
    return torch.cat([y.real, y.imag], 2) if y.is_complex() else y


def _as_data(plane: Tensor, like: Tensor) -> Tensor:
    return (torch.complex(*plane.chunk(2, 2)) if like.is_complex() else plane).reshape(like.shape)
