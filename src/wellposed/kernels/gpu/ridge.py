"""One level of the ridge prior's gradient or Hessian product: see `kernels/cpu/ridge.py`.

One kernel takes patches to responses and back, as two matrix products in full float32. A second
adds up the patches that overlap each pixel.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

SMALLEST_PRODUCT = 16  # along each side, for `tl.dot`


class Bank(NamedTuple):
    depth: int
    size: int
    filters: Tensor  # (taps, filters), both padded with zeros to powers of two
    heights: Tensor  # (groups, a and b), padded alike
    gains: Tensor | None  # (batch or 1, 1, [slices,] rows, columns)


def pack(filters: Tensor, heights: Tensor, gains: Tensor | None) -> Bank:
    matrix = filters.flatten(1).T
    taps, count = (max(SMALLEST_PRODUCT, triton.next_power_of_2(n)) for n in matrix.shape)
    matrix = pad(matrix, (0, count - len(filters), 0, taps - len(matrix))).contiguous()
    heights = pad(heights, (0, 0, 0, count // 4 - len(heights))).contiguous()
    gains = None if gains is None else gains.contiguous()
    return Bank(filters[0, ..., 0, 0].numel(), filters.shape[-1], matrix, heights, gains)


def derivative(bank: Bank, x: Tensor, direction: Tensor | None = None) -> Tensor:
    """Of images that are padded by half a filter all round, and with respect to those."""
    x, depth, size = x.contiguous(), bank.depth, bank.size
    planes, (rows, columns) = x.shape[0] * x.shape[1], (n - size + 1 for n in x.shape[-2:])
    slices = x[0, 0, ..., 0, 0].numel() - depth + 1
    pixels = slices * rows * columns
    patches, out = x.new_empty(planes, depth * size * size, pixels), x.new_empty(x.shape)
    v, block = (
        x if direction is None else direction.contiguous(),
        max(16, 4096 // len(bank.filters)),
    )
    respond[triton.cdiv(pixels, block), planes](
        x,
        v,
        bank.filters,
        bank.heights,
        x if bank.gains is None else bank.gains,
        patches,
        slices,
        rows,
        columns,
        planes if bank.gains is None else planes // len(bank.gains),
        depth,
        size,
        *bank.filters.shape,
        direction is not None,
        bank.gains is not None,
        block,
    )
    overlap[triton.cdiv(x[0, 0].numel(), 256), planes](
        patches, out, slices, rows, columns, depth, size, 256
    )
    return out


@triton.jit
def respond(
    x,
    v,
    filters,
    heights,
    gains,
    patches,
    slices,
    rows,
    columns,
    sharing,  # so many planes have the same gains
    DEPTH: tl.constexpr,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
    COUNT: tl.constexpr,
    HESSIAN: tl.constexpr,
    SHADED: tl.constexpr,
    BLOCK: tl.constexpr,
):
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    plane, tap = tl.program_id(1).to(tl.int64), tl.arange(0, TAPS)[None, :]
    pixels, taps = slices * rows * columns, DEPTH * SIZE * SIZE
    live = (pixel < pixels) & (tap < taps)
    level = plane * (slices + DEPTH - 1) + pixel // (rows * columns) + tap // (SIZE * SIZE)
    row = level * (rows + SIZE - 1) + pixel // columns % rows + tap // SIZE % SIZE
    at = row * (columns + SIZE - 1) + pixel % columns + tap % SIZE
    W = tl.load(filters + tl.arange(0, TAPS)[:, None] * COUNT + tl.arange(0, COUNT)[None, :])
    group = tl.arange(0, COUNT // 4)[None, :, None]
    a, b = tl.load(heights + 2 * group), tl.load(heights + 2 * group + 1)

    z = tl.reshape(
        tl.dot(tl.load(x + at, live, 0), W, input_precision="ieee"), (BLOCK, COUNT // 4, 4)
    )
    gain = 1.0
    if SHADED:
        own = gains + plane // sharing * pixels + pixel
        gain = tl.load(own, pixel < pixels, 1)[:, :, None]
    r = 1 / tl.sqrt(1 + gain * tl.sum(z * z, 2, keep_dims=True))
    if HESSIAN:
        d = tl.reshape(
            tl.dot(tl.load(v + at, live, 0), W, input_precision="ieee"), (BLOCK, COUNT // 4, 4)
        )
        along = gain * tl.sum(z * d, 2, keep_dims=True)
        z = (a + b * r) * r * d - (a + 2 * b * r) * r * r * r * along * z
    else:
        z = (a + b * r) * r * z
    sent = tl.dot(tl.reshape(z, (BLOCK, COUNT)), tl.trans(W), input_precision="ieee")
    tl.store(patches + (plane * taps + tap) * pixels + pixel, sent, live)


@triton.jit
def overlap(
    patches,
    out,
    slices,
    rows,
    columns,
    DEPTH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    pixel, plane = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1).to(tl.int64)
    height, width = rows + SIZE - 1, columns + SIZE - 1
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(DEPTH * SIZE * SIZE):
        level = pixel // (height * width) - tap // (SIZE * SIZE)
        row, column = pixel // width % height - tap // SIZE % SIZE, pixel % width - tap % SIZE
        inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        inside = inside & (level >= 0) & (level < slices)
        sender = (plane * DEPTH * SIZE * SIZE + tap) * slices + level
        total += tl.load(patches + (sender * rows + row) * columns + column, inside, 0)
    padded = (slices + DEPTH - 1) * height * width
    tl.store(out + plane * padded + pixel, total, pixel < padded)
