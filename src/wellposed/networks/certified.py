"""An unrolled network whose gain is proved for any parameters (docs/guarantees.md)."""

import math

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, hardtanh

from wellposed.errors import InputError, positive
from wellposed.operators import Operator
from wellposed.operators.fourier import squared_norm_bound


class Nonexpansive(nn.Module):
    """x − (2/B)·Wᵀclip(Wx), with B ≥ ‖W‖²: a gradient step on a convex function, which is
    1-Lipschitz (Meunier et al. 2022). W starts as the cosine basis, less its constant."""

    def __init__(self, size: int) -> None:
        super().__init__()
        cosines = dct(np.eye(size), axis=0, norm="ortho")
        basis = np.einsum("ai,bj->abij", cosines, cosines).reshape(-1, size, size)[1:]
        self.taps = nn.Parameter(torch.tensor(basis, dtype=torch.float32))
        self.log_limits = nn.Parameter(torch.full((len(basis), 1, 1), -1.8))

    def forward(self, x: Tensor) -> Tensor:
        filters = self.taps - self.taps.mean((1, 2), keepdim=True)
        limits, step = (4 * self.log_limits).exp(), 2 / squared_norm_bound(filters.double())
        if min(x.shape[-2:]) < filters.shape[-1]:
            return x
        analysis, synthesis = (filters / limits).to(x), (step * filters * limits).to(x)
        if x.is_cpu and not (x.requires_grad or analysis.requires_grad):
            from wellposed.kernels.cpu.clipped import clipped_back

            return x - clipped_back(x, analysis, synthesis)
        return x - conv_transpose2d(hardtanh(conv2d(x, analysis[:, None])), synthesis[:, None])


class Certified(nn.Module):
    """x ← Dₖ((I + τₖM)⁻¹(x + τₖAᵀy)), from a start whose gain is at most `max_gain`.

    M is AᵀA, raised where the cap needs it, and each Dₖ is 1-Lipschitz. The inverse must be
    exact, which an FFT makes it for a periodic blur. For any other operator, the start stands in
    for y, and the identity for A.
    """

    def __init__(self, max_gain: float, iterations: int = 6, size: int = 5) -> None:
        super().__init__()
        if iterations < 1 or size not in range(2, 16):
            raise InputError("a certified network has iterations, and filters of size 2 to 15")
        self.max_gain = positive(max_gain, "the maximum gain")
        self.settings = {"max_gain": max_gain, "iterations": iterations, "size": size}
        self.layers = nn.ModuleList(Nonexpansive(size) for _ in range(iterations))
        self.log_steps = nn.Parameter(torch.zeros(iterations - 1))

    @staticmethod
    def applies(A: Operator) -> bool:
        """Whether `forward` uses A and y."""
        return A.wraps_around

    def forward(self, start: Tensor, y: Tensor | None = None, A: Operator | None = None) -> Tensor:
        if start.is_cuda and not self.training:  # in float32, convolutions may round to TF32
            start, y = start.double(), None if y is None else y.double()
        if A is not None and y is not None:
            target, h = A.adjoint(y) / A.norm**2, A.spectrum.to(start)
            M = torch.maximum(h, (h + 1 / self.max_gain**2) / 2)
        x = self.layers[0](start)
        for layer, tau in zip(self.layers[1:], (self.log_steps * math.e).exp(), strict=True):
            if A is None:
                x = layer((x + tau * start) / (1 + tau))
            else:
                x = layer(A.grid_space.convolve(x + tau * target, 1 / (1 + tau * M)))
        return x
