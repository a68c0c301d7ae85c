from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.arrays import Array, as_tensor, in_precision
from wellposed.errors import InputError
from wellposed.operators.base import Operator
from wellposed.operators.fourier import convolve, fast_shape, transfer
from wellposed.operators.mirror import fold, mirror

LARGEST_PSF = 8193  # pixels along a side
BOUNDARIES = ("open", "reflect", "periodic")


class Blur(Operator):
    """True convolution with `psf`, as it is given. The PSF's origin is index k // 2.

    Beyond its edges the image wraps around ("periodic"), is mirrored ("reflect") or is unknown
    ("open"). An open image is the scene, larger than the data by psf.shape − 1.
    """

    def __init__(self, psf: Array, image_shape: Sequence[int], boundary: str) -> None:
        super().__init__(image_shape)
        if boundary not in BOUNDARIES:
            raise InputError(f"the boundary is one of {', '.join(BOUNDARIES)}, not {boundary!r}")
        self.psf, self.boundary = checked_psf(psf), boundary
        self.keeps_sign = bool((self.psf >= 0).all())
        self.circulant = boundary == "periodic"
        self.margins = tuple((k - 1 - k // 2, k // 2) for k in self.psf.shape)
        sizes = list(zip(self.image_shape, self.psf.shape, strict=True))
        self.data_shape = tuple(n - (k - 1) * (boundary == "open") for n, k in sizes)
        if min(self.data_shape) < 1:
            raise InputError(
                f"the PSF, {tuple(self.psf.shape)}, is larger than the scene, {self.image_shape}"
            )
        scene = tuple(n + (k - 1) * (boundary == "reflect") for n, k in sizes)
        self._grid = scene if self.circulant else fast_shape(scene)
        self._transfers: dict[Any, Tensor] = {}

    def frame(self, x: Tensor) -> Tensor:
        """The part of an image that lies over the data."""
        if self.boundary != "open":
            return x
        (top, _), (left, _) = self.margins
        return x[..., top : top + self.data_shape[0], left : left + self.data_shape[1]]

    def embed(self, y: Tensor) -> Tensor:
        """The transpose of `frame`."""
        return pad(y, self.margins[1] + self.margins[0]) if self.boundary == "open" else y

    def scene(self, frame: Tensor) -> Tensor:
        """An image with this frame, mirrored into the margins."""
        return mirror(frame, self.margins) if self.boundary == "open" else frame

    def _transfer(self, like: Tensor) -> Tensor:
        if (key := (like.dtype, like.device)) not in self._transfers:
            # With the origin at the PSF's last index, the valid part starts at index 0.
            origin = None if self.circulant else tuple(k - 1 for k in self.psf.shape)
            response = transfer(self.psf, self._grid, origin)
            self._transfers[key] = in_precision(response, like.dtype).to(like.device)
        return self._transfers[key]

    def _forward(self, x: Tensor) -> Tensor:
        if self.boundary == "reflect":
            x = mirror(x, self.margins)
        rows, columns = self.data_shape
        return convolve(x, self._transfer(x), self._grid)[..., :rows, :columns]

    def _adjoint(self, y: Tensor) -> Tensor:
        x = convolve(y, self._transfer(y).conj(), self._grid)
        if self.circulant:
            return x
        rows, columns = (n + k - 1 for n, k in zip(self.data_shape, self.psf.shape, strict=True))
        x = x[..., :rows, :columns]
        return fold(x, self.margins, self.image_shape) if self.boundary == "reflect" else x

    @cached_property
    def norm(self) -> float:
        if self.circulant:
            return float(transfer(self.psf, self.grid).abs().max())
        return super().norm

    @cached_property
    def norm_bound(self) -> float:
        if self.boundary == "open":  # a crop of a periodic convolution
            return float(transfer(self.psf, self._grid).abs().max())
        return super().norm_bound

    @cached_property
    def spectrum(self) -> Tensor:
        return (transfer(self.psf, self.grid).abs() / self.norm).square()

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"boundary": self.boundary, "psf": self.psf.tolist()}


def checked_psf(psf: Array) -> Tensor:
    """A float64 copy of a 2-D PSF."""
    psf = as_tensor(psf, "the PSF")
    if psf.ndim != 2 or psf.is_complex():
        hint = ": 3-D deconvolution is not offered" * (psf.ndim > 2)
        raise InputError(f"the PSF must be one real 2-D image, not {tuple(psf.shape)}{hint}")
    if max(psf.shape) > LARGEST_PSF:
        raise InputError(f"the PSF, {tuple(psf.shape)}, is past the limit of {LARGEST_PSF} a side")
    return psf.detach().to("cpu", torch.float64, copy=True)


def unit_psf(psf: Array) -> Tensor:
    """The PSF scaled to sum to 1, so that blurring keeps brightness."""
    psf = checked_psf(psf)
    if psf.sum() <= 1e-6 * psf.abs().sum():
        raise InputError("the PSF sums to zero or less: a blur must let light through")
    return psf / psf.sum()
