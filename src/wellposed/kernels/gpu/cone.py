"""The projection of volumes. As in `project.py`, both directions gather, and take their weights
from the same fixed-point numbers. A block of threads runs along the axis."""

from functools import cache

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from wellposed.kernels import cones
from wellposed.kernels.gpu.layout import any_sizes, blocks, locate

BITS = tl.constexpr(cones.BITS)
ONE = tl.constexpr(2**cones.BITS)


class GpuConeProjector:
    def __init__(self, cone: cones.Cone, footprint: float, device: torch.device) -> None:
        self.image_shape, self.data_shape = cone.image_shape, cone.data_shape
        steps, heights = cone.steps(), cone.heights
        self.steps = torch.tensor(np.stack(steps[:5], -1), device=device)
        self.length = cache(lambda dtype: torch.tensor(steps.length, dtype=dtype, device=device))
        # In each layer, row v meets the slice first + slope·v.
        lines = np.stack([heights.slices_of_rows()[:, 0], heights.slopes], 1)
        self.lines = torch.tensor(np.rint(lines * 2.0**cones.BITS).astype(np.int64), device=device)
        self.map = torch.tensor(cone.pixel_map, dtype=torch.float32, device=device)
        self.reach = int(footprint + 0.05) + 1  # with room for the rounding of the map
        self.row_reach = int(1 / heights.slopes.min() + 0.05) + 1

    def forward(self, x: Tensor) -> Tensor:
        views, rows, bins = self.data_shape
        y = x.new_empty(len(x), views, bins, rows)
        grid, sizes = blocks(views * bins, rows)
        for volume, lines in zip(x.movedim(1, 3).contiguous(), y, strict=True):
            tables = self.steps, self.lines, len(self.lines)
            project[grid](volume, lines, *tables, views * bins, rows, *self.image_shape, **sizes)
        return (y * self.length(x.dtype)[..., None]).mT.contiguous()

    def adjoint(self, y: Tensor) -> Tensor:
        slices, rows, columns = self.image_shape
        x = y.new_empty(len(y), rows, columns, slices)
        grid, sizes = blocks(rows * columns, slices)
        weighted = (y.mT * self.length(y.dtype)[..., None]).contiguous()
        shapes = (*self.data_shape, *self.image_shape, self.reach, self.row_reach)
        for lines, volume in zip(weighted, x, strict=True):
            tables = self.steps, self.lines, len(self.lines), self.map
            smear[grid](lines, volume, *tables, *shapes, **sizes)
        return x.movedim(3, 1).contiguous()


@triton.jit
def crossing(ray, seen, line, lines, layers):
    """Where a ray of the fan is in this row or column, and the first slice and the slope there."""
    place = tl.load(ray + 1, seen, 0) + tl.load(ray + 2, seen, 0) * line
    layer = (tl.load(ray + 3, seen, 0) + tl.load(ray + 4, seen, 0) * line) >> BITS
    own = lines + 2 * tl.minimum(tl.maximum(layer, 0), layers - 1)
    return place, tl.load(own), tl.load(own + 1)


@triton.jit
def tent(place, index, like):
    return tl.maximum(ONE - tl.abs(place - (index << BITS)), 0).to(like.dtype) / ONE


@any_sizes("layers", "rays", "rows", "slices", "height", "width")
def project(
    x,
    y,
    steps,
    lines,
    layers,
    rays,
    rows,
    slices,
    height,
    width,
    BLOCK: tl.constexpr,
    ITEMS: tl.constexpr,
):
    ray = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    row = tl.program_id(1).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)[None, :]
    vertical = tl.load(steps + 5 * ray, ray < rays, 0) != 0
    count, across = tl.where(vertical, height, width), tl.where(vertical, width, height)
    total = tl.zeros((BLOCK, ITEMS), x.dtype.element_ty)
    for line in range(tl.maximum(height, width)):
        place, first, slope = crossing(steps + 5 * ray, ray < rays, line, lines, layers)
        level = first + slope * row
        for k in tl.static_range(4):
            cell, z = (place >> BITS) + k // 2, (level >> BITS) + k % 2
            inside = (line < count) & (cell >= 0) & (cell < across) & (z >= 0) & (z < slices)
            pixel = tl.where(vertical, line * width + cell, cell * width + line)
            value = tl.load(x + pixel * slices + z, inside, 0)
            total += tent(place, cell, total) * tent(level, z, total) * value
    tl.store(y + ray * rows + row, total, (ray < rays) & (row < rows))


@any_sizes("layers", "views", "rows", "bins", "slices", "height", "width")
def smear(
    y,
    x,
    steps,
    lines,
    layers,
    pixel_map,
    views,
    rows,
    bins,
    slices,
    height,
    width,
    REACH: tl.constexpr,
    ROW_REACH: tl.constexpr,
    BLOCK: tl.constexpr,
    ITEMS: tl.constexpr,
):
    """Each voxel looks at the few bins and rows of each view that can pass within a voxel of it."""
    pixel = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    z = tl.program_id(1).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)[None, :]
    down, across = tl.minimum(pixel // width, height - 1), pixel % width
    total = tl.zeros((BLOCK, ITEMS), y.dtype.element_ty)
    for view in range(views):
        center, _ = locate(pixel_map + 6 * view, down.to(tl.float32), across.to(tl.float32))
        for k in range(2 * REACH):
            column = tl.floor(center).to(tl.int64) + 1 - REACH + k
            seen, ray = (column >= 0) & (column < bins), view * bins + column
            vertical = tl.load(steps + 5 * ray, seen, 0) != 0
            line = tl.where(vertical, down, across)
            place, first, slope = crossing(steps + 5 * ray, seen, line, lines, layers)
            weight = tent(place, tl.where(vertical, across, down), total)
            nearest = tl.floor(((z << BITS) - first).to(tl.float32) / slope.to(tl.float32))
            for j in tl.static_range(2 * ROW_REACH):
                row = nearest.to(tl.int64) + 1 - ROW_REACH + j
                counts = seen & (weight > 0) & (row >= 0) & (row < rows)
                value = tl.load(y + ray * rows + row, counts, 0)
                total += weight * tent(first + slope * row, z, total) * value
    tl.store(x + pixel * slices + z, total, (pixel < height * width) & (z < slices))
