"""Convolutions with a proved gain, alone or in front of a denoiser."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.methods.variational import Variational
from wellposed.operators import Blur, Identity, Operator
from wellposed.operators.fourier import fourier_filter, transfer
from wellposed.operators.mirror import mirror
from wellposed.regularizers.differences import differences_spectrum
from wellposed.solvers import Solution


class LinearFilter(Reconstructor):
    """Convolve the data with `kernel`, then apply `denoiser`, if there is one.

    The data wraps around if A is periodic, and is mirrored otherwise. The two stages' gains
    multiply, and a convex denoiser's is at most 1.
    """

    def __init__(self, A: Operator, kernel: Array, denoiser: Variational | None = None) -> None:
        if not isinstance(A, Blur | Identity):
            raise InputError("a linear filter is for blur and denoising")
        kernel = as_tensor(kernel, "the kernel")
        if kernel.ndim != 2 or kernel.is_complex():
            raise InputError(f"the kernel must be real and 2-D, not of shape {tuple(kernel.shape)}")
        if denoiser and not isinstance(denoiser.operator, Identity):
            raise InputError("the denoiser's operator must be Identity")
        super().__init__(A)
        self.denoiser, self.grid = denoiser, _grid(A)
        self.response = transfer(kernel.detach().double().cpu(), self.grid)

    def _filter(self, y: Tensor) -> Tensor:
        rows, columns = self.operator.data_shape
        extended = mirror(y, ((0, self.grid[0] - rows), (0, self.grid[1] - columns)))
        return fourier_filter(self.response, self.grid, y)(extended)[..., :rows, :columns]

    def _as_scene(self, solution: Solution) -> Solution:
        A = self.operator
        return replace(solution, x=A.scene(solution.x)) if isinstance(A, Blur) else solution

    def view(self, x: Tensor) -> Tensor:
        return self.operator.frame(x) if isinstance(self.operator, Blur) else x

    def solve(self, y: Tensor) -> Solution:
        x = self._filter(y)
        return self._as_scene(self.denoiser.solve(x) if self.denoiser else Solution.exact(x))

    def solve_with_slack(self, y: Tensor) -> tuple[Solution, Tensor]:
        if self.denoiser is None:
            return super().solve_with_slack(y)
        solution, slack = self.denoiser.solve_with_slack(self._filter(y))
        return self._as_scene(solution), slack

    @cached_property
    def certificate(self) -> Certificate | None:
        gain = float(self.response.abs().max())
        if not self.operator.circulant:
            # The part that is even in both axes keeps mirrored data mirrored, so cropping takes
            # back the factor 2 that mirroring adds to the norm. The rest keeps that factor.
            real = self.response.real
            even = (real + real.flip(0).roll(1, 0)) / 2
            gain = float(even.abs().max() + 2 * (self.response - even).abs().max())
        reason = "the method is a convolution, and this bounds its frequency response"
        if self.denoiser is not None:
            if self.denoiser.certificate is None:
                return None
            gain *= self.denoiser.certificate.gain
            reason = (
                "a convolution of at most this gain feeds a convex denoiser, which never amplifies"
            )
        return Certificate(gain * self.operator.norm, reason, ("every setting stays fixed",))


def _grid(A: Operator) -> tuple[int, ...]:
    return tuple(n if A.circulant else 2 * n for n in A.data_shape)


def can_filter(A: Operator) -> bool:
    """Whether A is a convolution on the data's own extension: periodic, or mirror-symmetric."""
    if not isinstance(A, Blur):
        return False
    odd = all(k % 2 for k in A.psf.shape)
    return A.circulant or (odd and all(torch.allclose(A.psf, A.psf.flip(k)) for k in (0, 1)))


def capped_wiener(A: Blur, weight: float, max_gain: float) -> Tensor:
    """The kernel of the Wiener filter for ½‖Dx‖², with its response clipped at `max_gain`."""
    grid = _grid(A)
    H = transfer(A.psf, grid) / A.norm
    response = H.conj() / (H.abs().square() + weight * differences_spectrum(grid) + 1e-30)
    response = response / (response.abs() / (max_gain * (1 - 1e-6))).clamp_min(1)
    return torch.fft.fftshift(torch.fft.irfft2(response / A.norm, grid))
