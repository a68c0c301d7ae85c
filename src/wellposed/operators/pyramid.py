"""D: halving an image with the filter (1, 3, 3, 1)/8 and repeated edges. ‖D‖ = ½."""

import torch
from torch import Tensor
from torch.nn.functional import conv_transpose2d, interpolate, pad

from wellposed.operators.fourier import autocorrelation


def halve(x: Tensor) -> Tensor:
    """Of (batch, channels, rows, columns). An odd last line is left out."""
    x = pad(x[..., : x.shape[-2] // 2 * 2, : x.shape[-1] // 2 * 2], (1, 1, 1, 1), "replicate")
    for _ in range(2):
        x = (x[..., :-2:2] + x[..., 3::2] + 3 * (x[..., 1:-1:2] + x[..., 2::2])).mT
    return x / 64


def add_transposed(half: Tensor, x: Tensor) -> Tensor:
    """x + Dᵀ·half."""
    doubled = interpolate(half, scale_factor=2, mode="bilinear")
    return x + pad(doubled, (0, x.shape[-1] % 2, 0, x.shape[-2] % 2)) / 4


def at_full_size(kernel: Tensor) -> Tensor:
    """The convolution nearest to Dᵀ·kernel·D."""
    taps = torch.tensor([1, 3, 3, 1]).to(kernel) / 8
    there_and_back = autocorrelation(taps.outer(taps)[None])
    return conv_transpose2d(kernel[None], there_and_back[None, None], stride=2)[0] / 4
