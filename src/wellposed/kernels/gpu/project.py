"""Joseph's model for any beam. Both directions gather, so there are no atomics, and both take
their weights from the same fixed-point positions, so the adjoint is exact."""

from functools import cache

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from wellposed.kernels.gpu.layout import any_sizes, batch_last, blocks, locate
from wellposed.kernels.rays import Rays

BITS = tl.constexpr(30)  # of a position's fraction
ONE = tl.constexpr(2**30)


class GpuProjector:
    def __init__(
        self, rays: Rays, pixel_map: np.ndarray, footprint: float, device: torch.device
    ) -> None:
        self.image_shape, self.data_shape = rays.image_shape, rays.point.shape[1:]
        vertical, intercept, slope, length = np.broadcast_arrays(*rays.crossings())
        fixed = np.rint(np.stack([intercept.clip(-(2**28), 2**28), slope]) * ONE.value).astype(
            np.int64
        )
        self.tables = [
            torch.tensor(a.ravel(), device=device) for a in (vertical.astype(np.int8), *fixed)
        ]
        self.length = cache(lambda dtype: torch.tensor(length, dtype=dtype, device=device))
        self.map = torch.tensor(pixel_map, dtype=torch.float32, device=device)
        self.reach = int(footprint + 0.05) + 1  # with room for the rounding of the map

    def forward(self, x: Tensor) -> Tensor:
        y = x.new_empty(len(self.tables[0]), len(x))
        grid, sizes = blocks(*y.shape)
        project[grid](batch_last(x), y, *self.tables, len(x), len(y), *self.image_shape, **sizes)
        return y.T.reshape(-1, *self.data_shape) * self.length(x.dtype)

    def adjoint(self, y: Tensor) -> Tensor:
        x = y.new_empty(self.image_shape[0] * self.image_shape[1], len(y))
        grid, sizes = blocks(*x.shape)
        weighted, shapes = (
            batch_last(y * self.length(y.dtype)),
            (*self.image_shape, *self.data_shape),
        )
        smear[grid](weighted, x, *self.tables, self.map, len(y), *shapes, self.reach, **sizes)
        return x.T.reshape(-1, *self.image_shape).contiguous()


@any_sizes("rays", "rows", "columns")
def project(
    x,
    y,
    verticals,
    starts,
    steps,
    batch,
    rays,
    rows,
    columns,
    BLOCK: tl.constexpr,
    ITEMS: tl.constexpr,
):
    ray = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    item = tl.program_id(1) * ITEMS + tl.arange(0, ITEMS)[None, :]
    live = (ray < rays) & (item < batch)
    vertical = tl.load(verticals + ray, ray < rays, 0) != 0
    position, step = tl.load(starts + ray, ray < rays, 0), tl.load(steps + ray, ray < rays, 0)
    lines, width = tl.where(vertical, rows, columns), tl.where(vertical, columns, rows)
    along, across = tl.where(vertical, columns, 1), tl.where(vertical, 1, columns)
    total = tl.zeros((BLOCK, ITEMS), x.dtype.element_ty)
    for line in range(tl.maximum(rows, columns)):
        left, fraction = position >> BITS, (position & (ONE - 1)).to(total.dtype) / ONE
        at, inside = (line * along + left * across) * batch + item, live & (line < lines)
        near = tl.load(x + at, inside & (left >= 0) & (left < width), 0)
        far = tl.load(x + at + across * batch, inside & (left >= -1) & (left < width - 1), 0)
        total += near + fraction * (far - near)
        position += step
    tl.store(y + ray * batch + item, total, live)


@any_sizes("rows", "columns", "views", "bins")
def smear(
    y,
    x,
    verticals,
    starts,
    steps,
    pixel_map,
    batch,
    rows,
    columns,
    views,
    bins,
    REACH: tl.constexpr,
    BLOCK: tl.constexpr,
    ITEMS: tl.constexpr,
):
    """Each pixel looks at the few rays of each view that can pass within a pixel of it."""
    pixel = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    item = tl.program_id(1) * ITEMS + tl.arange(0, ITEMS)[None, :]
    row, column = tl.minimum(pixel // columns, rows - 1), pixel % columns
    total = tl.zeros((BLOCK, ITEMS), y.dtype.element_ty)
    for view in range(views):
        center, _ = locate(pixel_map + 6 * view, row.to(tl.float32), column.to(tl.float32))
        first = tl.floor(center).to(tl.int64) + 1 - REACH
        for k in range(2 * REACH):
            seen, ray = (first + k >= 0) & (first + k < bins), view * bins + first + k
            vertical = tl.load(verticals + ray, seen, 0) != 0
            position = tl.load(starts + ray, seen, 0) + tl.load(steps + ray, seen, 0) * tl.where(
                vertical, row, column
            )
            weight = ONE - tl.abs(position - (tl.where(vertical, column, row) << BITS))
            value = tl.load(y + ray * batch + item, seen & (weight > 0) & (item < batch), 0)
            total += weight.to(total.dtype) / ONE * value
    tl.store(x + pixel * batch + item, total, (pixel < rows * columns) & (item < batch))
