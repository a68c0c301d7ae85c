"""Backprojection that interpolates the detector at each pixel, for FBP, and its transpose.

In a view with coefficients (a, b, c, d, e, f), pixel (row, column) has depth
U = d·row + e·column + f and lies over bin (a·row + b·column + c)/U. Its weight is 1/U².
"""

import numpy as np
from torch import Tensor

from wellposed.kernels.cpu.jit import prange, serial, threaded
from wellposed.kernels.cpu.simd import LANES, element, load, splat, store

FEWEST_IN_LANES = 4  # slices
TILE_ROWS, TILE_COLUMNS = 8, 48


def backproject(views: np.ndarray, y: Tensor, shape: tuple[int, ...]) -> Tensor:
    x = y.new_zeros(len(y), *shape, device="cpu")
    for part, result in zip(y.cpu().split(LANES), x.split(LANES), strict=True):
        if len(part) < FEWEST_IN_LANES:
            _backproject(views, part.contiguous().numpy(), result.numpy())
        else:
            lanes = part.new_zeros(*part.shape[1:], LANES)
            lanes[..., : len(part)] = part.permute(1, 2, 0)
            _backproject_lanes(views, lanes.flatten(1).numpy(), result.numpy())
    return x.to(y.device)


def spread(views: np.ndarray, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    y = x.new_zeros(len(x), *shape, device="cpu")
    _spread(views, x.cpu().contiguous().numpy(), y.numpy())
    return y.to(x.device)


@serial
def _locate(
    view: np.ndarray, row: int, first: int, bins: int, cell: np.ndarray, weights: np.ndarray
) -> None:
    """For a row of pixels from column `first`, each one's left bin, and two bins' weights."""
    a, b, c, d, e, f = view
    left, right, offset, depth = (
        weights[0],
        weights[1],
        a * row + b * first + c,
        d * row + e * first + f,
    )
    for column in range(len(cell)):
        inverse = 1 / (depth + e * np.int32(column))
        position = min(max((offset + b * np.int32(column)) * inverse, 0.0), bins - 2.0)
        cell[column] = np.int32(position)
        right[column] = (position - np.floor(position)) * inverse * inverse
        left[column] = inverse * inverse - right[column]


@threaded
def _backproject(views: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
    for row in prange(x.shape[1]):
        cell, weights = np.empty(x.shape[2], np.int32), np.empty((2, x.shape[2]), x.dtype)
        for view in range(len(views)):
            _locate(views[view], np.int64(row), 0, y.shape[2], cell, weights)
            for item in range(len(x)):
                _gather(y[item, view], cell, weights, x[item, row])


@serial
def _gather(y: np.ndarray, cell: np.ndarray, weights: np.ndarray, x: np.ndarray) -> None:
    for column in range(len(x)):
        i = cell[column]
        x[column] += weights[0, column] * element(y, i) + weights[1, column] * element(y, i + 1)


@threaded
def _backproject_lanes(views: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
    across = -(-x.shape[2] // TILE_COLUMNS)
    for tile in prange(-(-x.shape[1] // TILE_ROWS) * across):
        down, right = divmod(np.int64(tile), across)
        _backproject_tile(views, y, x, down * TILE_ROWS, right * TILE_COLUMNS)


@serial
def _backproject_tile(views: np.ndarray, y: np.ndarray, x: np.ndarray, top: int, left: int) -> None:
    """One slice to a lane, so that nothing is gathered. The sums stay in the L1 cache."""
    rows, columns = min(TILE_ROWS, x.shape[1] - top), min(TILE_COLUMNS, x.shape[2] - left)
    sums = np.zeros(rows * columns * LANES, x.dtype)
    cell, weights = np.empty(columns, np.int32), np.empty((2, columns), x.dtype)
    near, far = weights[0], weights[1]
    for view in range(len(views)):
        line, coefficients = y[view], views[view]
        for r in range(rows):
            _locate(coefficients, top + r, left, len(line) // LANES, cell, weights)
            for c in range(columns):
                at, i = (r * columns + c) * LANES, element(cell, c) * LANES
                total = load(sums, at) + splat(x, element(near, c)) * load(line, i)
                store(sums, at, total + splat(x, element(far, c)) * load(line, i + LANES))
    for item in range(len(x)):
        for r in range(rows):
            for c in range(columns):
                x[item, top + r, left + c] = element(sums, (r * columns + c) * LANES + item)


@threaded
def _spread(views: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for view in prange(len(views)):
        cell, weights = np.empty(x.shape[2], np.int32), np.empty((2, x.shape[2]), x.dtype)
        for row in range(x.shape[1]):
            _locate(views[view], row, 0, y.shape[2], cell, weights)
            for item in range(len(x)):
                for column in range(len(cell)):
                    value, i = x[item, row, column], np.uint32(cell[column])
                    y[item, view, i] += weights[0, column] * value
                    y[item, view, i + np.uint32(1)] += weights[1, column] * value
