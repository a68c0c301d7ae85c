"""FBP's backprojection and its transpose, as `kernels/cpu/backproject.py` defines them."""

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from wellposed.kernels.gpu.layout import any_sizes, batch_last, blocks, locate


def backproject(views: np.ndarray, y: Tensor, shape: tuple[int, ...]) -> Tensor:
    x = y.new_empty(shape[0] * shape[1], len(y))
    grid, sizes = blocks(*x.shape)
    interpolate[grid](
        batch_last(y),
        x,
        torch.tensor(views, device=y.device),
        len(y),
        *shape,
        *y.shape[1:],
        False,
        **sizes,
    )
    return x.T.reshape(-1, *shape).contiguous()


def spread(views: np.ndarray, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    y = x.new_zeros(shape[0] * shape[1], len(x))
    grid, sizes = blocks(x[0].numel(), len(x))
    interpolate[grid](
        y,
        batch_last(x),
        torch.tensor(views, device=x.device),
        len(x),
        *x.shape[1:],
        *shape,
        True,
        **sizes,
    )
    return y.T.reshape(-1, *shape).contiguous()


@any_sizes("rows", "columns", "views", "bins")
def interpolate(
    y,
    x,
    pixel_map,
    batch,
    rows,
    columns,
    views,
    bins,
    TRANSPOSE: tl.constexpr,
    BLOCK: tl.constexpr,
    ITEMS: tl.constexpr,
):
    pixel = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    item = tl.program_id(1) * ITEMS + tl.arange(0, ITEMS)[None, :]
    live = (pixel < rows * columns) & (item < batch)
    row, column = (
        tl.minimum(pixel // columns, rows - 1).to(tl.float64),
        (pixel % columns).to(tl.float64),
    )
    values = tl.zeros((BLOCK, ITEMS), x.dtype.element_ty)
    if TRANSPOSE:
        values = tl.load(x + pixel * batch + item, live, 0)
    for view in range(views):
        position, inverse = locate(pixel_map + 6 * view, row, column)
        position = tl.minimum(tl.maximum(position, 0.0), bins - 2.0)
        cell = position.to(tl.int64)
        far = ((position - cell) * inverse * inverse).to(values.dtype)
        near, at = (
            (inverse * inverse).to(values.dtype) - far,
            y + (view * bins + cell) * batch + item,
        )
        if TRANSPOSE:
            tl.atomic_add(at, near * values, live, sem="relaxed")
            tl.atomic_add(at + batch, far * values, live, sem="relaxed")
        else:
            values += near * tl.load(at, live, 0) + far * tl.load(at + batch, live, 0)
    if not TRANSPOSE:
        tl.store(x + pixel * batch + item, values, live)
