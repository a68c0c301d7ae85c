"""Interpolation of planes at fixed places, with an exact transpose."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from wellposed.operators.base import Operator


class Resampling(Operator):
    """By cubic convolution (Keys 1981), as straight lines would blur a sharp edge once more.

    `places` is (2, rows, columns). Beyond a plane's edges, its last values go on.
    """

    def __init__(self, shape: Sequence[int], places: np.ndarray) -> None:
        super().__init__(shape)
        self.data_shape = places.shape[1:]
        (rows, down), (columns, across) = map(_neighbors, places.reshape(2, -1), shape, strict=True)
        sources = rows[:, :, None] * shape[1] + columns[:, None]
        shares = down[:, :, None] * across[:, None]
        starts = np.arange(0, sources.size + 1, 16)
        size = len(sources), self.image_space.pixels
        self.matrix = sparse.csr_array((shares.ravel(), sources.ravel(), starts), size)
        self._tables: dict[Any, tuple[Tensor, ...]] = {}

    def _product(self, transposed: bool, planes: Tensor) -> Tensor:
        """Both directions gather, so that they add in the same order on any device."""
        if (key := (transposed, planes.device, planes.dtype)) not in self._tables:
            matrix = self.matrix.T.tocsr() if transposed else self.matrix
            parts = matrix.indices.astype(int), matrix.indptr[:-1].astype(int), matrix.data
            sources, starts, shares = map(torch.from_numpy, parts)
            parts = sources, starts, shares.to(planes.dtype)
            self._tables[key] = tuple(part.to(planes.device) for part in parts)
        sources, starts, shares = self._tables[key]
        by_pixel = planes.flatten(1).T.contiguous()
        sums = embedding_bag(sources, by_pixel, starts, mode="sum", per_sample_weights=shares)
        return sums.T.contiguous()

    def _forward(self, x: Tensor) -> Tensor:
        return self._product(False, x).view(-1, *self.data_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._product(True, y).view(-1, *self.image_shape)

    @cached_property
    def norm_bound(self) -> float:
        """Schur's test."""
        sizes = abs(self.matrix)
        return float(sizes.sum(0).max() * sizes.sum(1).max()) ** 0.5


def _neighbors(places: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The four around each place, and their weights."""
    places = places.clip(0, length - 1)[:, None]
    indices = np.floor(places) + np.arange(-1, 3)
    d = np.abs(places - indices)
    weights = np.where(d <= 1, 1 + d**2 * (1.5 * d - 2.5), -0.5 * (d - 1) * (d - 2) ** 2)
    return indices.clip(0, length - 1).astype(np.int32), weights
