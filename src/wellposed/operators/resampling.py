"""Bilinear interpolation of planes at fixed places, with an exact transpose."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from wellposed.operators.base import Operator


class Resampling(Operator):
    """`places` is (2, rows, columns). Beyond a plane's edges, its last values go on."""

    keeps_sign = True

    def __init__(self, shape: Sequence[int], places: np.ndarray) -> None:
        super().__init__(shape)
        self.data_shape = places.shape[1:]
        last = np.array(shape)[:, None] - 1
        inside = places.reshape(2, -1).clip(0, last)
        neighbors, shares = [], []
        for step in np.ndindex(2, 2):
            corner = np.floor(inside) + np.array(step)[:, None]
            shares.append((1 - np.abs(inside - corner)).prod(0))
            neighbors.append(np.ravel_multi_index(tuple(corner.astype(int)), shape, "clip"))
        targets = np.tile(np.arange(inside.shape[1]), 4)
        entries = np.concatenate(shares), (targets, np.concatenate(neighbors))
        self.matrix = sparse.csr_array(entries, (inside.shape[1], self.image_space.pixels))
        self._tables: dict[Any, tuple[Tensor, Tensor]] = {}

    def _product(self, transposed: bool, planes: Tensor) -> Tensor:
        """Both directions gather, so that they add in the same order on any device."""
        if (key := (transposed, planes.device, planes.dtype)) not in self._tables:
            sources, shares = _by_row(self.matrix.T.tocsr() if transposed else self.matrix)
            self._tables[key] = sources.to(planes.device), shares.to(planes.dtype).to(planes.device)
        sources, shares = self._tables[key]
        flat = planes.flatten(1)
        total = flat.new_zeros(len(flat), sources.shape[1])
        for source, share in zip(sources, shares, strict=True):
            total.addcmul_(flat.gather(1, source.expand(len(flat), -1)), share)
        return total

    def _forward(self, x: Tensor) -> Tensor:
        return self._product(False, x).view(-1, *self.data_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._product(True, y).view(-1, *self.image_shape)

    @cached_property
    def norm_bound(self) -> float:
        """Schur's test, where each row sums to 1."""
        return float(self.matrix.sum(0).max()) ** 0.5


def _by_row(matrix: sparse.csr_array) -> tuple[Tensor, Tensor]:
    """The columns and the values of each row's entries, as (most entries, rows)."""
    counts = np.diff(matrix.indptr)
    order = np.arange(counts.max())[:, None]
    entries = (matrix.indptr[:-1] + order).clip(max=matrix.nnz - 1)
    values = matrix.data[entries] * (order < counts)
    return torch.from_numpy(matrix.indices[entries]).long(), torch.from_numpy(values)
