from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.arrays import Array, Shape, as_tensor, in_precision
from wellposed.errors import InputError
from wellposed.immutable import Immutable
from wellposed.operators.base import Operator
from wellposed.operators.mirror import Widths, fold, mirror, pad_widths
from wellposed.spaces import Space, cut, fast_shape

LARGEST_PSF = 8193  # pixels along a side
LARGE_TRANSFER = 2**23  # values, above which it is held in one precision at a time
MINIATURE = 40  # pixels along a side
BOUNDARIES = ("open", "reflect", "periodic")


class Blur(Operator, Immutable):
    """True convolution with `psf`, as it is given. The PSF's origin is index k // 2.

    Beyond its edges the image wraps around ("periodic"), is mirrored ("reflect") or is unknown
    ("open"). An open image is the scene, larger than the data by psf.shape − 1. With `margin` it
    reaches at most so many pixels beyond each end of each axis, and all further out is dark. The
    PSF has as many dimensions as the image.
    """

    is_local = True

    def __init__(
        self,
        psf: Array,
        image_shape: Sequence[int],
        boundary: str,
        *,
        spacing: Sequence[float] | None = None,
        margin: Sequence[int] | None = None,
    ) -> None:
        super().__init__(image_shape, spacing=spacing)
        if boundary not in BOUNDARIES:
            raise InputError(f"the boundary is one of {', '.join(BOUNDARIES)}, not {boundary!r}")
        self.psf, self.boundary = checked_psf(psf, self.image_space.rank), boundary
        self.keeps_sign, self.psf_width = bool((self.psf >= 0).all()), max(self.psf.shape)
        self.circulant = boundary == "periodic"
        self.can_be_tempered = self.psf.ndim == 3
        self.has_margin = boundary == "open"
        self.spectrum_leaks = boundary == "reflect"
        self.margin_limit = _checked_margin(margin, self.psf.ndim, boundary)
        self.margins = margins_of(self.psf.shape, self.margin_limit)
        shrunk = tuple(n - sum(m) for n, m in zip(self.image_shape, self.margins, strict=True))
        self.data_shape = shrunk if self.has_margin else self.image_shape
        if min(self.data_shape) < 1:
            raise InputError(
                f"the PSF, {tuple(self.psf.shape)}, is larger than the scene, {self.image_shape}"
            )
        self._scene_shape = scene_shape(self.data_shape, self.psf.shape, self.margin_limit)
        self._kernel, self._origin, unwrapped = self._acting_part()
        self._padded = Space(self.image_shape if self.circulant else fast_shape(unwrapped))
        self._transfers: dict[Any, Tensor] = {}

    def _acting_part(self) -> tuple[Tensor, Shape, Shape]:
        """The part of the PSF that links the scene to the data, the origin that puts the first
        value of the data at index 0, and the least size of an FFT that wraps nothing into it."""
        if self.circulant:
            return self.psf, tuple(k // 2 for k in self.psf.shape), self.image_shape
        spans, origin, sizes = [], [], []
        axes = zip(self.psf.shape, self.data_shape, self.margins, strict=True)
        for k, n, (before, after) in axes:
            back, forth = min(k // 2, n + after - 1), min(k - 1 - k // 2, n + before - 1)
            spans.append(slice(k // 2 - back, k // 2 + forth + 1))
            origin.append(back + before)
            sizes.append(n + max(back + before, forth + after))
        return cut(self.psf, spans), tuple(origin), tuple(sizes)

    @property
    def reach(self) -> tuple[tuple[int, int], ...]:
        return self.margins

    def frame(self, x: Tensor) -> Tensor:
        if not self.has_margin or self._is_frame(x):
            return x
        starts = (before for before, _ in self.margins)
        return cut(x, (slice(k, k + n) for k, n in zip(starts, self.data_shape, strict=True)))

    def embed(self, y: Tensor) -> Tensor:
        """The transpose of `frame`."""
        return pad(y, pad_widths(self.margins)) if self.has_margin else y

    def scene(self, x: Tensor) -> Tensor:
        return mirror(x, self.margins) if self.has_margin and self._is_frame(x) else x

    def _is_frame(self, x: Tensor) -> bool:
        return tuple(x.shape[-self.psf.ndim :]) == self.data_shape

    def _window(self, shape: Shape) -> Blur:
        scene = scene_shape(shape, self.psf.shape, self.margin_limit)
        return Blur(
            self.psf, scene, "open", spacing=self.image_space.spacing, margin=self.margin_limit
        )

    def _transfer(self, like: Tensor) -> Tensor:
        if (response := self._transfers.get(key := (like.dtype, like.device))) is None:
            if self._padded.pixels > LARGE_TRANSFER:
                self._transfers.clear()
            response = self._padded.transfer(self._kernel, self._origin)
            self._transfers[key] = response = in_precision(response, like.dtype).to(like.device)
        return response

    def _forward(self, x: Tensor) -> Tensor:
        if self.boundary == "reflect":
            x = mirror(x, self.margins)
        return self._padded.convolve(x, self._transfer(x), self.data_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        shape = self.image_shape if self.circulant else self._scene_shape
        x = self._padded.convolve(y, self._transfer(y).conj(), shape)
        return fold(x, self.margins, self.image_shape) if self.boundary == "reflect" else x

    def _parameters(self) -> dict[str, Any]:
        margin = {"margin": list(self.margin_limit)} if self.margin_limit else {}
        return {"boundary": self.boundary, "psf": self.psf.tolist()} | margin

    @cached_property
    def norm(self) -> float:
        """With a `margin` it is the upper bound, so that it takes no iteration over a volume."""
        return self.norm_bound if self.circulant or self.margin_limit else super().norm

    @cached_property
    def norm_bound(self) -> float:
        if self.boundary == "reflect":
            return super().norm_bound
        if self.margin_limit and self.keeps_sign:
            return float(self.psf.sum())
        # An open blur is a crop of a periodic convolution.
        return float(self._padded.transfer(self._kernel).abs().max())

    def curvature_of_cosines(self) -> Tensor:
        """In a volume's planes. It is greatest where the scene does not change along z."""
        rows, columns = self.data_shape[1:]
        response = Space((2 * rows, 2 * columns)).transfer(self.psf.sum(0) / self.norm)
        return response[:rows, :columns].abs().square()

    @cached_property
    def miniature(self) -> Blur:
        """A small periodic blur, whose spectrum is a sample of this one's."""
        small = self.image_space.resized([MINIATURE] * self.psf.ndim)
        wrapped = torch.fft.fftshift(small.ifft(small.transfer(self.psf)))
        return Blur(wrapped, small.shape, "periodic", spacing=small.spacing)

    @cached_property
    def least_singular_value(self) -> float:  # type: ignore[override]
        return float(self.spectrum.min().sqrt()) if self.circulant else 0

    @cached_property
    def spectrum(self) -> Tensor:
        return (self.grid_space.transfer(self.psf).abs() / self.norm).square()


def margins_of(psf_shape: Sequence[int], most: Sequence[int] | None = None) -> Widths:
    """How far the scene reaches before and after the frame, along each axis."""
    limits = zip(psf_shape, most or psf_shape, strict=True)
    return tuple((min(k - 1 - k // 2, limit), min(k // 2, limit)) for k, limit in limits)


def scene_shape(
    data_shape: Sequence[int], psf_shape: Sequence[int], margin: Sequence[int] | None = None
) -> Shape:
    """The shape of all that sends light into a frame."""
    margins = margins_of(psf_shape, margin)
    return tuple(n + sum(both) for n, both in zip(data_shape, margins, strict=True))


def _checked_margin(margin: Sequence[int] | None, rank: int, boundary: str) -> Shape | None:
    if margin is None:
        return None
    if boundary != "open" or np.shape(margin) != (rank,) or any(n < 0 or n % 1 for n in margin):
        raise InputError(f"a margin is {rank} whole numbers, for an open boundary, not {margin}")
    return tuple(int(n) for n in margin)


def checked_psf(psf: Array, rank: int = 2) -> Tensor:
    """A float64 copy of a PSF."""
    psf = as_tensor(psf, "the PSF")
    if psf.is_complex():
        raise InputError("the PSF must be real")
    if psf.ndim != rank:
        raise InputError(
            f"the PSF is {psf.ndim}-D, of shape {tuple(psf.shape)}: it must be {rank}-D"
        )
    if max(psf.shape) > LARGEST_PSF:
        raise InputError(f"the PSF, {tuple(psf.shape)}, is past the limit of {LARGEST_PSF} a side")
    return psf.detach().to("cpu", torch.float64, copy=True)


def unit_psf(psf: Array, rank: int = 2) -> Tensor:
    """The PSF scaled to sum to 1, so that blurring keeps brightness."""
    psf = checked_psf(psf, rank)
    if psf.sum() <= 1e-6 * psf.abs().sum():
        raise InputError("the PSF sums to zero or less: a blur must let light through")
    return psf / psf.sum()
