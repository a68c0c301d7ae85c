"""Convolutions with a proved gain, alone or in front of a denoiser."""

import math
from functools import cached_property

import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate, allowed_slack, checked_floor
from wellposed.methods.rounding import by_formula, convolution_roundings
from wellposed.methods.variational import Variational
from wellposed.operators import Blur, Operator
from wellposed.operators.mirror import mirror
from wellposed.regularizers.differences import differences_spectrum
from wellposed.solvers import Callback, Solution
from wellposed.spaces import Space, corner


class LinearFilter(Reconstructor):
    """Convolve the data with `kernel`, then apply `denoiser`, if there is one.

    The data wraps around if A is periodic, and is mirrored otherwise. The two stages' gains
    multiply, and a convex denoiser's is at most 1. `floor` is that of the convolution's rounding,
    to which the denoiser's own adds.
    """

    frame = True

    def __init__(
        self,
        A: Operator,
        kernel: Array,
        denoiser: Variational | None = None,
        *,
        floor: float = math.inf,
    ) -> None:
        if not A.is_local or A.measured_mask is not None:
            raise InputError("a linear filter is for blur and denoising")
        kernel = as_tensor(kernel, "the kernel")
        if kernel.ndim != (rank := A.image_space.rank) or kernel.is_complex():
            raise InputError(f"the kernel must be real and {rank}-D, not {tuple(kernel.shape)}")
        if denoiser and not denoiser.operator.is_isometry:
            raise InputError("the denoiser's operator must be Identity")
        super().__init__(A)
        self.denoiser, self.extended = denoiser, _extended(A)
        self.response = self.extended.transfer(kernel.detach().cpu().double())
        self.floor = checked_floor(floor)

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        roundings = convolution_roundings(self.extended.pixels) * 2 ** (self.extended.rank / 2)
        allowed = allowed_slack(self._norm, self.floor, 1)
        filtered = by_formula(self._convolve, y, roundings, self._norm, allowed, with_slack)
        if self.denoiser is None:
            return filtered
        start = None if start is None else self.view(start)
        solution = self.denoiser.solve(filtered.x, start, callback, with_slack=with_slack)
        if filtered.slack is not None and (proof := self.denoiser.certificate):
            solution = solution.loosened(proof.gain * filtered.slack)
        return solution.within(self.allowed_slack)

    def _convolve(self, y: Tensor) -> Tensor:
        shape = self.operator.data_shape
        widths = tuple((0, m - n) for m, n in zip(self.extended.shape, shape, strict=True))
        return corner(self.extended.filter(self.response, y)(mirror(y, widths)), shape)

    @cached_property
    def _norm(self) -> float:
        """An upper bound on the convolution's."""
        if self.operator.circulant:
            return float(self.response.abs().max())
        # Mirroring multiplies the norm by √2 along each axis. The part that is even along every
        # axis keeps mirrored data mirrored, so cropping takes that factor back.
        even = self.response.real  # which is even along the last axis once it is along the rest
        for axis in self.extended.axes[:-1]:
            even = (even + even.flip(axis).roll(1, axis)) / 2
        mirroring = 2 ** (self.extended.rank / 2)
        return float(even.abs().max() + mirroring * (self.response - even).abs().max())

    @cached_property
    def certificate(self) -> Certificate | None:
        gain, floor = self._norm * self.operator.norm, self.floor
        reason = "the method is a convolution, and this bounds its frequency response"
        if self.denoiser is not None:
            if (proof := self.denoiser.certificate) is None:
                return None
            gain *= proof.gain
            floor += proof.floor / (self._norm or 1)
            reason = (
                "a convolution of at most this gain feeds a convex denoiser, which never amplifies"
            )
        return Certificate(gain, reason, ("every setting stays fixed",), floor=floor)


def _extended(A: Operator) -> Space:
    """One period of the data, as it wraps around or is mirrored."""
    return A.image_space.resized([n if A.circulant else 2 * n for n in A.data_shape])


def filterable(A: Operator) -> Blur | None:
    """A, if it is a blur that acts on the data's own extension: periodic, or mirror-symmetric."""
    if not isinstance(A, Blur):
        return None
    odd = all(k % 2 for k in A.psf.shape)
    symmetric = odd and all(torch.allclose(A.psf, A.psf.flip(k)) for k in A.image_space.axes)
    return A if A.circulant or symmetric else None


def capped_wiener(A: Blur, weight: float, max_gain: float) -> Tensor:
    """The kernel of the Wiener filter for ½‖Dx‖², with its response clipped at `max_gain`."""
    space = _extended(A)
    H = space.transfer(A.psf) / A.norm
    response = H.conj() / (H.abs().square() + weight * differences_spectrum(space) + 1e-30)
    response = response / (response.abs() / (max_gain * (1 - 1e-6))).clamp_min(1)
    return torch.fft.fftshift(space.ifft(response / A.norm))
