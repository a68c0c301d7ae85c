"""Convolution by FFT, for blur and for preconditioners."""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import conv2d

from wellposed.arrays import Map, Shape, in_precision


def fast_shape(shape: Shape) -> Shape:
    return tuple(next_fast_len(n, real=True) for n in shape)


def transfer(kernel: Tensor, grid: Shape, origin: Shape | None = None) -> Tensor:
    """The `rfft2` of kernels wrapped onto `grid`. Their origin is index k // 2 by default."""
    shape = kernel.shape[-2:]
    origin = origin or (shape[0] // 2, shape[1] // 2)
    for axis in (-2, -1):
        index = (torch.arange(shape[axis], device=kernel.device) - origin[axis]) % grid[axis]
        size = list(kernel.shape)
        size[axis] = grid[axis]
        kernel = kernel.new_zeros(size).index_add_(axis, index, kernel)
    return torch.fft.rfft2(kernel)


def convolve(x: Tensor, response: Tensor, grid: Shape) -> Tensor:
    """Pad x with zeros to `grid` and multiply its spectrum by `response`."""
    return torch.fft.irfft2(torch.fft.rfft2(x, grid) * response, grid)


def fourier_filter(response: Tensor, grid: Shape, like: Tensor) -> Map:
    """The map that convolves on `grid` and crops: symmetric if `response` is real."""
    response = in_precision(response, like.dtype).to(like.device)
    return lambda x: convolve(x, response, grid)[..., : x.shape[-2], : x.shape[-1]]


def autocorrelation(filters: Tensor) -> Tensor:
    """The kernel of WᵀW, for a bank of square filters (count, size, size)."""
    return conv2d(filters[None], filters[None], padding=filters.shape[-1] - 1)[0, 0]


def squared_norm_bound(filters: Tensor, samples: int = 128) -> Tensor:
    """A true upper bound on ‖W‖², on an image of any size that is cropped or wraps around.

    Between N even samples, a trigonometric polynomial of degree n rises by at most a factor of
    1/cos(πn/N) along each axis (Ehlich and Zeller 1964).
    """
    sampled = transfer(autocorrelation(filters), (samples, samples)).real.max()
    return sampled / math.cos(math.pi * (filters.shape[-1] - 1) / samples) ** 2
