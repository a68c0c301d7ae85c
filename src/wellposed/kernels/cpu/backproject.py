"""Backprojection that interpolates the detector at each pixel, for FBP, and its transpose.

In a view with coefficients (a, b, c, d, e, f), pixel (row, column) has depth
U = d·row + e·column + f and lies over bin (a·row + b·column + c)/U. Its weight is 1/U².
"""

import numpy as np

from wellposed.kernels.cpu.jit import prange, serial, threaded
from wellposed.kernels.cpu.simd import element


@serial
def _locate(view: np.ndarray, row: int, bins: int, cell: np.ndarray, weights: np.ndarray) -> None:
    """For one row of pixels, the bin on the left and the weights of it and of the next."""
    a, b, c, d, e, f = view
    left, right, offset, depth = weights[0], weights[1], a * row + c, d * row + f
    for column in range(len(cell)):
        inverse = 1 / (depth + e * np.int32(column))
        position = min(max((offset + b * np.int32(column)) * inverse, 0.0), bins - 2.0)
        cell[column] = np.int32(position)
        right[column] = (position - np.floor(position)) * inverse * inverse
        left[column] = inverse * inverse - right[column]


@threaded
def backproject(views: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
    for row in prange(x.shape[1]):
        cell, weights = np.empty(x.shape[2], np.int32), np.empty((2, x.shape[2]), x.dtype)
        for view in range(len(views)):
            _locate(views[view], np.int64(row), y.shape[2], cell, weights)
            for item in range(len(x)):
                _gather(y[item, view], cell, weights, x[item, row])


@serial
def _gather(y: np.ndarray, cell: np.ndarray, weights: np.ndarray, x: np.ndarray) -> None:
    for column in range(len(x)):
        i = cell[column]
        x[column] += weights[0, column] * element(y, i) + weights[1, column] * element(y, i + 1)


@threaded
def spread(views: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for view in prange(len(views)):
        cell, weights = np.empty(x.shape[2], np.int32), np.empty((2, x.shape[2]), x.dtype)
        for row in range(x.shape[1]):
            _locate(views[view], row, y.shape[2], cell, weights)
            for item in range(len(x)):
                for column in range(len(cell)):
                    value, i = x[item, row, column], np.uint32(cell[column])
                    y[item, view, i] += weights[0, column] * value
                    y[item, view, i + np.uint32(1)] += weights[1, column] * value
