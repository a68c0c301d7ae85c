"""The default prior: a convex ridge regularizer (Goujon et al. 2023), with grouped filters."""

import math

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn
from torch.nn.functional import conv2d

from wellposed.arrays import Map, Shape
from wellposed.errors import InputError
from wellposed.operators.fourier import transfer
from wellposed.operators.mirror import mirror
from wellposed.regularizers.base import Regularizer

GROUP = 4
# Training sharpens the potentials for ever smaller gains, and solves slow down with it.
LOWEST_HEIGHT = 0.005


class Ridge(Regularizer):
    """R(x) = Σ a_g·(√(1 + ‖(W_g x)ₚ‖²) − 1) over pixels p and groups g of four zero-mean filters.

    Convex for any parameters, because a_g = exp(log_heights) > 0. Edges are mirrored. Color is
    first turned into brightness and color differences by an orthogonal matrix.
    """

    convex = True

    def __init__(self, count: int = 32, size: int = 5) -> None:
        super().__init__()
        if count < 1 or count % GROUP or size not in range(3, 16, 2):
            raise InputError("a ridge prior has a multiple of 4 filters, of odd size from 3 to 15")
        self.settings = {"count": count, "size": size}
        start = torch.randn(count, size, size, dtype=torch.float32)
        self.taps = nn.Parameter(start * 2 / size)
        self.log_heights = nn.Parameter(torch.full((count // GROUP,), -4.0, dtype=torch.float32))

    def _weights(self, like: Tensor) -> tuple[Tensor, Tensor]:
        taps = self.taps.to(like)
        return taps - taps.mean((1, 2), keepdim=True), self.log_heights.to(like).exp()

    def forward(self, x: Tensor) -> Tensor:
        filters, heights = self._weights(x)
        halo = filters.shape[-1] // 2
        padded = mirror(mix_channels(x), ((halo, halo),) * 2).flatten(0, 1)[:, None]
        squares = conv2d(padded, filters[:, None]).unflatten(1, (-1, GROUP)).square().sum(2)
        return (((1 + squares).sqrt() - 1).sum((2, 3)) @ heights).view(len(x), -1).sum(1)

    @torch.no_grad()
    def constrain(self) -> None:
        self.log_heights.clamp_(min=math.log(LOWEST_HEIGHT))

    def gradient(self, x: Tensor) -> Tensor:
        return self._fused(x) if self._can_fuse(x) else super().gradient(x)

    def hessian(self, x: Tensor) -> Map:
        return (lambda v: self._fused(x, v)) if self._can_fuse(x) else super().hessian(x)

    def _can_fuse(self, x: Tensor) -> bool:
        traced = torch.is_grad_enabled() and (x.requires_grad or self.taps.requires_grad)
        return x.is_cpu and not traced

    @torch.no_grad()
    def _fused(self, *images: Tensor) -> Tensor:
        from wellposed.kernels.cpu import ridge

        bank = ridge.pack(*self._weights(images[0]))
        return mix_channels(
            ridge.derivative(bank, *(mix_channels(x.detach()) for x in images)), back=True
        )

    @torch.no_grad()
    def spectrum(self, grid: Shape) -> Tensor:
        """Σ a_g·W_gᵀW_g, the largest that the Hessian gets."""
        filters, heights = self._weights(torch.zeros(1, dtype=torch.float64))
        bank = (filters * heights.sqrt().repeat_interleave(GROUP)[:, None, None])[None]
        autocorrelation = conv2d(bank, bank, padding=filters.shape[-1] - 1)[0, 0]
        return transfer(autocorrelation, grid).real.clamp_min(0)


def mix_channels(x: Tensor, back: bool = False) -> Tensor:
    """The orthogonal cosine transform across channels."""
    if x.shape[1] == 1:
        return x
    matrix = torch.from_numpy(dct(np.eye(x.shape[1]), axis=0, norm="ortho")).to(x)
    return ((matrix.T if back else matrix) @ x.flatten(2)).view(x.shape)
