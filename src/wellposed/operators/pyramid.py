"""D: halving an image along each of its r axes, with the filter (1, 3, 3, 1)/8 and repeated edges.

‖D‖² = 2⁻ʳ. Images are (batch, channels, ...), and an odd last line is left out.
"""

import torch
from torch import Tensor
from torch.nn.functional import conv_transpose2d, conv_transpose3d

from wellposed.operators.fourier import autocorrelation
from wellposed.spaces import outer


def halve(x: Tensor) -> Tensor:
    for axis in range(2, x.ndim):
        x = halve_along(x, axis)
    return x


def add_transposed(half: Tensor, x: Tensor) -> Tensor:
    """x + Dᵀ·half."""
    for axis in range(2, x.ndim):
        half = transposed_along(half, axis, x.shape[axis])
    return x + half


def halve_along(x: Tensor, axis: int) -> Tensor:
    x = x.movedim(axis, 0)
    even, odd = x[:-1:2], x[1::2]
    before, after = torch.cat([even[:1], odd[:-1]]), torch.cat([even[1:], odd[-1:]])
    return ((before + after + 3 * (even + odd)) / 8).movedim(0, axis)


def transposed_along(half: Tensor, axis: int, length: int) -> Tensor:
    half = half.movedim(axis, 0)
    before, after = torch.cat([half[:1], half[:-1]]), torch.cat([half[1:], half[-1:]])
    pairs = torch.stack([before + 3 * half, 3 * half + after], 1).flatten(0, 1) / 8
    return torch.cat([pairs, torch.zeros_like(half[: length % 2])]).movedim(0, axis)


def at_full_size(kernel: Tensor) -> Tensor:
    """The convolution nearest to Dᵀ·kernel·D."""
    taps = torch.tensor([1, 3, 3, 1]).to(kernel) / 8
    there_and_back = autocorrelation(outer([taps] * kernel.ndim)[None])
    spread = conv_transpose2d if kernel.ndim == 2 else conv_transpose3d
    return spread(kernel[None], there_and_back[None, None], stride=2)[0] / 2**kernel.ndim
