"""Halving an image with the filter (1, 3, 3, 1)/8 and repeated edges, and the transpose."""

import numpy as np
from torch import Tensor

from wellposed.kernels.cpu.jit import serial


def halve(x: Tensor) -> Tensor:
    """(..., rows, columns) -> (..., rows // 2, columns // 2). An odd last line is left out."""
    half = x.new_empty(*x.shape[:-2], x.shape[-2] // 2, x.shape[-1] // 2)
    _halve(x.contiguous().flatten(0, -3).numpy(), half.flatten(0, -3).numpy())
    return half


def add_transposed(half: Tensor, x: Tensor) -> Tensor:
    """x += halveᵀ(half), for a contiguous x."""
    _add_transposed(half.contiguous().flatten(0, -3).numpy(), x.flatten(0, -3).numpy())
    return x


@serial
def _halve(x: np.ndarray, half: np.ndarray) -> None:
    items, rows, columns = half.shape
    padded = np.empty(2 * columns + 2, x.dtype)
    line, three, unit = padded[1:], x.dtype.type(3), x.dtype.type(1 / 64)
    for item in range(items):
        for r in range(rows):
            a, b = x[item, max(2 * r - 1, 0)], x[item, 2 * r]
            c, d = x[item, 2 * r + 1], x[item, min(2 * r + 2, 2 * rows - 1)]
            for k in range(2 * columns):
                line[k] = a[k] + d[k] + three * (b[k] + c[k])
            padded[0], padded[-1] = padded[1], padded[-2]
            out = half[item, r]
            for k in range(columns):
                inner = padded[2 * k + 1] + padded[2 * k + 2]
                out[k] = unit * (padded[2 * k] + padded[2 * k + 3] + three * inner)


@serial
def _add_transposed(half: np.ndarray, x: np.ndarray) -> None:
    items, rows, columns = half.shape
    padded = np.empty(columns + 2, x.dtype)
    line, three, unit = padded[1:], x.dtype.type(3), x.dtype.type(1 / 64)
    for item in range(items):
        for r in range(2 * rows):
            near = half[item, r // 2]
            far = half[item, min(max(r // 2 + 2 * (r % 2) - 1, 0), rows - 1)]
            for k in range(columns):
                line[k] = unit * (far[k] + three * near[k])
            padded[0], padded[-1] = padded[1], padded[-2]
            out = x[item, r]
            for k in range(columns):
                out[2 * k] += padded[k] + three * padded[k + 1]
                out[2 * k + 1] += padded[k + 2] + three * padded[k + 1]
