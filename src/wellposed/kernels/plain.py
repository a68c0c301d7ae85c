"""Projection in plain PyTorch: runs on any device, and is the oracle for the tuned kernels."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.arrays import has_float64
from wellposed.kernels.rays import Bundle


class PlainProjector:
    def __init__(self, bundle: Bundle) -> None:
        self.rows, self.columns = bundle.image_shape
        self.intercept = torch.tensor(bundle.intercept.ravel())
        self.slope = torch.tensor(np.broadcast_to(bundle.slope, bundle.intercept.shape).ravel())

    def _crossings(self, like: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """For each row, every ray's left neighbor in the zero-padded row, and its distance."""
        precise = torch.float64 if has_float64(like.device) else torch.float32
        intercept, slope = (a.to(like.device, precise) for a in (self.intercept, self.slope))
        for row in range(self.rows):
            position = (intercept + slope * row + 1).clamp(0, self.columns + 1)
            yield row, position.long(), position.frac().to(like.dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = pad(x, (1, 2))
        y = x.new_zeros(len(x), len(self.slope))
        for row, left, fraction in self._crossings(x):
            y += torch.lerp(x[:, row, left], x[:, row, left + 1], fraction)
        return y

    def adjoint(self, y: Tensor) -> Tensor:
        x = y.new_zeros(len(y), self.rows, self.columns + 3)
        for row, left, fraction in self._crossings(y):
            x[:, row].index_add_(1, left, y * (1 - fraction))
            x[:, row].index_add_(1, left + 1, y * fraction)
        return x[..., 1:-2]
