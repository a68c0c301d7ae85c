"""Padding by mirror images (d c b a | a b c d | d c b a), of any width, and its transpose."""

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Shape

Widths = tuple[tuple[int, int], ...]  # (before, after), for rows and for columns


def _source(length: int, widths: tuple[int, int], like: Tensor) -> Tensor:
    return torch.from_numpy(np.pad(np.arange(length), widths, "symmetric")).to(like.device)


def mirror(x: Tensor, widths: Widths) -> Tensor:
    for axis in (-2, -1):
        index = _source(x.shape[axis], widths[axis], x)
        x = x.index_select(axis, index)
    return x


def fold(padded: Tensor, widths: Widths, shape: Shape) -> Tensor:
    """Add each pixel of the padding to the pixel that it mirrors."""
    for axis in (-2, -1):
        size = list(padded.shape)
        size[axis] = shape[axis]
        index = _source(shape[axis], widths[axis], padded)
        padded = padded.new_zeros(size).index_add(axis, index, padded)
    return padded
