"""Where images live: a shape, a spacing, real or complex values, and the FFT that suits them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from wellposed.arrays import Map, Shape, in_precision
from wellposed.errors import InputError, positive

LARGEST_IMAGE = 2**28  # pixels
HIGHEST_RANK = 3
SLAB = 2**19  # values of a volume that are transformed at once, so that they stay in the cache


@dataclass(frozen=True)
class Space:
    """Images of one shape, which are the last `rank` dimensions of a tensor.

    A spectrum is laid out as `rfftn` lays it out if the values are real, and as `fftn` does if they
    are complex. Either way, the inner product is real: a complex value counts as two numbers.
    """

    shape: Shape
    spacing: tuple[float, ...] | None = None  # from pixel to pixel along each axis; None if equal
    complex: bool = False

    @classmethod
    def checked(
        cls, shape: Sequence[int], spacing: Sequence[float] | None = None, complex: bool = False
    ) -> Space:
        """From a user's arguments."""
        rank = len(shape) if np.ndim(shape) == 1 else 0
        if not 1 <= rank <= HIGHEST_RANK or any(n < 1 or n != int(n) for n in shape):
            raise InputError(f"an image's shape is a tuple of one to three sizes, not {shape}")
        shape = tuple(int(n) for n in shape)
        if math.prod(shape) > LARGEST_IMAGE:
            raise InputError(f"an image of {shape} is past the limit of 16384² pixels")
        if spacing is None:
            return cls(shape, None, complex)
        if np.shape(spacing) != (rank,):
            raise InputError(f"the spacing is one length for each of {rank} axes, not {spacing}")
        steps = tuple(positive(step, "the spacing") for step in spacing)
        if max(steps) > 1e6 * min(steps):
            raise InputError(f"the spacing, {steps}, is too uneven: give all of it in one unit")
        return cls(shape, steps, complex)

    @cached_property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(-self.rank, 0))

    @property
    def pixels(self) -> int:
        return math.prod(self.shape)

    @property
    def unknowns(self) -> int:
        """How many real numbers an image holds."""
        return 2 * self.pixels if self.complex else self.pixels

    @property
    def closeness(self) -> tuple[float, ...]:
        """For each axis, the finest spacing over its own: 1 where neighbors are closest."""
        spacing = self.spacing or (1.0,) * self.rank
        return tuple(min(spacing) / step for step in spacing)

    @property
    def is_real_plane(self) -> bool:
        return self.rank == 2 and not self.complex

    def __str__(self) -> str:
        return f"{'complex' if self.complex else 'real'} images of shape {self.shape}"

    def resized(self, shape: Sequence[int]) -> Space:
        return replace(self, shape=tuple(shape))

    def dtype(self, precision: torch.dtype) -> torch.dtype:
        """The type of an image's values, at the precision of any float or complex type."""
        return precision.to_complex() if self.complex else precision.to_real()

    def ones(self, like: Tensor) -> Tensor:
        """A batch of one constant image, with the precision and the device of `like`."""
        return torch.ones(1, 1, *self.shape, dtype=self.dtype(like.dtype), device=like.device)

    def random(self, count: int, generator: torch.Generator, precision: torch.dtype) -> Tensor:
        return torch.randn(count, *self.shape, generator=generator, dtype=self.dtype(precision))

    @property
    def spectrum_shape(self) -> Shape:
        return self.shape if self.complex else (*self.shape[:-1], self.shape[-1] // 2 + 1)

    def frequencies(self) -> list[Tensor]:
        """Along each axis of a spectrum, in cycles a pixel."""
        return [
            torch.fft.fftfreq(n, dtype=torch.float64)[:kept]
            for n, kept in zip(self.shape, self.spectrum_shape, strict=True)
        ]

    def fft(self, x: Tensor) -> Tensor:
        """The spectrum of x, which is first padded with zeros to this shape."""
        transform = torch.fft.fftn if self.complex else torch.fft.rfftn
        return transform(x, self.shape, self.axes)

    def ifft(self, spectrum: Tensor) -> Tensor:
        transform = torch.fft.ifftn if self.complex else torch.fft.irfftn
        return transform(spectrum, self.shape, self.axes)

    def from_real(self, spectrum: Tensor) -> Tensor:
        """The spectrum of a real and even kernel, from its `rfftn`."""
        if not self.complex:
            return spectrum
        return self.fft(torch.fft.irfftn(spectrum, self.shape, self.axes)).real.clamp_min(0)

    def transfer(self, kernel: Tensor, origin: Shape | None = None) -> Tensor:
        """The spectrum of kernels wrapped onto this shape. By default, their origin is k // 2."""
        origin = origin or tuple(k // 2 for k in kernel.shape[-self.rank :])
        if self._takes_slabs(kernel) and kernel.ndim == 3:
            return self._transfer_in_slabs(kernel, origin)
        for axis in self.axes:
            kernel = _wrapped(kernel, axis, origin[axis], self.shape[axis])
        return self.fft(kernel)

    def _takes_slabs(self, x: Tensor) -> bool:
        return self.rank == 3 and x.is_cpu and self.pixels > 2 * SLAB

    def _transfer_in_slabs(self, kernel: Tensor, origin: Shape) -> Tensor:
        plane, depth = Space(self.shape[1:], None, self.complex), self.shape[0]
        spectra = kernel.new_zeros(self.spectrum_shape, dtype=kernel.dtype.to_complex())
        for k, values in enumerate(kernel):
            spectra[(k - origin[0]) % depth] += plane.transfer(values, origin[1:])
        for rows in _slabs(self.shape[1], depth * self.shape[2]):
            spectra[:, rows] = torch.fft.fft(spectra[:, rows], dim=0)
        return spectra

    def convolve(self, x: Tensor, response: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """Pad x with zeros to this shape, multiply its spectrum by `response`, and keep the corner
        that has `shape`."""
        shape = shape or self.shape
        if self._takes_slabs(x):
            return self._convolve_in_slabs(x, response, shape)
        return corner(self.ifft(self.fft(x) * response), shape)

    def _convolve_in_slabs(self, x: Tensor, response: Tensor, shape: Sequence[int]) -> Tensor:
        """Within planes and then across them, which also skips the planes that are only padding."""
        plane, depth, given = Space(self.shape[1:], None, self.complex), self.shape[0], x.shape[-3]
        size = (*x.shape[:-3], max(given, shape[0]), *plane.spectrum_shape)
        spectra = x.new_empty(size, dtype=x.dtype.to_complex())
        for planes in _slabs(given, plane.pixels):
            spectra[..., planes, :, :] = plane.fft(x[..., planes, :, :])
        for rows in _slabs(self.shape[1], depth * self.shape[2]):
            lines = torch.fft.fft(spectra[..., :given, rows, :], depth, -3) * response[..., rows, :]
            spectra[..., : shape[0], rows, :] = torch.fft.ifft(lines, dim=-3).narrow(
                -3, 0, shape[0]
            )
        result = x.new_empty(*x.shape[:-3], *shape, dtype=self.dtype(x.dtype))
        for planes in _slabs(shape[0], plane.pixels):
            result[..., planes, :, :] = corner(plane.ifft(spectra[..., planes, :, :]), shape[1:])
        return result

    def filter(self, response: Tensor, like: Tensor) -> Map:
        """The map that convolves here and crops back. It is symmetric if `response` is real."""
        response = in_precision(response, like.dtype).to(like.device)
        return lambda x: self.convolve(x, response, x.shape[-self.rank :])


def _wrapped(kernel: Tensor, axis: int, origin: int, length: int) -> Tensor:
    """Onto a circle of this length, with the origin at index 0."""
    index = (torch.arange(kernel.shape[axis], device=kernel.device) - origin) % length
    size = list(kernel.shape)
    size[axis] = length
    return kernel.new_zeros(size).index_add_(axis, index, kernel)


def _slabs(count: int, size: int) -> list[slice]:
    """Spans that cover `count` layers of `size` values each."""
    step = max(1, SLAB // size)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def fast_shape(shape: Shape) -> Shape:
    """The nearest sizes from `shape` up whose FFTs are quick. Padding costs a volume so much
    that it takes even sizes with the factors 7 and 11 too."""
    if len(shape) == 3:
        return tuple(min(next_fast_len(n, real=True), 2 * next_fast_len(-(-n // 2))) for n in shape)
    return tuple(next_fast_len(n, real=True) for n in shape)


def cut(x: Tensor, window: Iterable[slice]) -> Tensor:
    """A view of the same part of each image."""
    index: tuple[Any, ...] = (..., *window)
    return x[index]


def spread_spans(length: int, side: int, count: int) -> list[slice]:
    """Spans of `side` indices, in the middles of `count` equal parts of an axis."""
    starts = ((2 * k + 1) * length // (2 * count) - side // 2 for k in range(count))
    return [slice(start, start + side) for start in starts]


def middle(whole: Sequence[int], part: Sequence[int]) -> tuple[slice, ...]:
    """The window of the shape `part` in the middle of the shape `whole`."""
    return tuple(slice((n - m) // 2, (n + m) // 2) for n, m in zip(whole, part, strict=True))


def corner(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The part of each image that has this shape and starts at index 0."""
    return x if x.shape[-len(shape) :] == tuple(shape) else cut(x, map(slice, shape))


def along_axes(vectors: Sequence[Tensor]) -> list[Tensor]:
    """One vector for each axis, shaped to broadcast along that axis."""
    return [v.view(-1, *[1] * (len(vectors) - 1 - axis)) for axis, v in enumerate(vectors)]


def outer(vectors: Sequence[Tensor]) -> Tensor:
    """The product of one vector along each axis."""
    first, *rest = along_axes(vectors)
    return math.prod(rest, start=first)  # type: ignore[return-value]
