"""What the projectors share: the batch as the last axis, and each pixel's place on the detector."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

VALUES = 1024  # that one program holds


def any_sizes(*names: str) -> Callable[..., Any]:
    """A kernel that is compiled once for all values of these arguments."""
    return triton.jit(do_not_specialize=names)


def batch_last(x: Tensor) -> Tensor:
    return x.flatten(1).T.contiguous()


def blocks(count: int, batch: int) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid of programs over `count` pixels or rays, and the size of each one's block."""
    items = min(32, triton.next_power_of_2(batch))
    block = min(VALUES // items, 256)
    return (triton.cdiv(count, block), triton.cdiv(batch, items)), {"BLOCK": block, "ITEMS": items}


@triton.jit
def locate(view, row, column):
    """A pixel's bin, and 1/U: see `Projection.pixel_map`."""
    inverse = 1 / (tl.load(view + 3) * row + tl.load(view + 4) * column + tl.load(view + 5))
    return (tl.load(view) * row + tl.load(view + 1) * column + tl.load(view + 2)) * inverse, inverse
