"""Padding by mirror images (d c b a | a b c d | d c b a), of any width, and its transpose."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Shape

Widths = tuple[tuple[int, int], ...]  # (before, after), for each of the last axes


@lru_cache(256)
@torch.inference_mode(False)
def _source(length: int, widths: tuple[int, int], device: torch.device) -> Tensor:
    return torch.from_numpy(np.pad(np.arange(length), widths, "symmetric")).to(device)


def mirror(x: Tensor, widths: Widths) -> Tensor:
    for axis in range(-len(widths), 0):
        index = _source(x.shape[axis], widths[axis], x.device)
        x = x.index_select(axis, index)
    return x


def fold(padded: Tensor, widths: Widths, shape: Shape) -> Tensor:
    """Add each pixel of the padding to the pixel that it mirrors."""
    for axis in range(-len(widths), 0):
        size = list(padded.shape)
        size[axis] = shape[axis]
        index = _source(shape[axis], widths[axis], padded.device)
        padded = padded.new_zeros(size).index_add(axis, index, padded)
    return padded


def pad_widths(widths: Widths) -> list[int]:
    """The same widths as PyTorch's `pad` takes them: flat, from the last axis to the first."""
    return [width for pair in reversed(widths) for width in pair]
