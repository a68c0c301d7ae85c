"""Joseph's model of projection, which every projector computes.

A ray that is closer to vertical than to horizontal crosses row r at column
`intercept + slope·r`, with |slope| ≤ 1. Its integral is the sum, over the rows, of the image
interpolated linearly there (zero outside), times the ray's length within one row. The other
rays do the same in the transposed image.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Bundle:
    """Rays that all cross the rows of an image. Arrays are (views, bins), or flat."""

    image_shape: tuple[int, int]
    intercept: np.ndarray
    slope: np.ndarray


class BundleProjector(Protocol):
    """Sums of interpolated values: (batch, rows, columns) <-> (batch, rays)."""

    def forward(self, x: Tensor) -> Tensor: ...

    def adjoint(self, y: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Rays:
    """Lines through `point` along `direction`, both (row, column) in pixels: (2, views, bins).

    A parallel beam gives `direction` as (2, views, 1), which keeps each view in one bundle.
    """

    image_shape: tuple[int, int]
    point: np.ndarray
    direction: np.ndarray
    pixel_size: float

    def crossings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Whether each ray is nearer to vertical, and its intercept, slope and length a row."""
        extent = np.abs(self.direction)
        vertical = extent[0] >= extent[1]
        (start, offset), (along, across) = (
            np.where(vertical, a, a[::-1]) for a in (self.point, self.direction)
        )
        slope = across / along
        return vertical, offset - slope * start, slope, self.pixel_size * np.hypot(1, slope)


class Projector:
    """Line integrals, (batch, rows, columns) <-> (batch, views, bins), by one kind of kernel."""

    def __init__(
        self,
        rays: Rays,
        kernel: Callable[[Bundle], BundleProjector],
        device: torch.device | str = "cpu",
    ) -> None:
        self.image_shape, self.data_shape = rays.image_shape, rays.point.shape[1:]
        vertical, intercept, slope, length = rays.crossings()
        self.length = cache(lambda dtype: torch.from_numpy(length).to(dtype).to(device))
        if vertical.shape[1] == 1:
            vertical = vertical[:, 0]
        index = np.arange(rays.point[0].size).reshape(self.data_shape)
        self.parts = []
        for along, chosen in enumerate([vertical, ~vertical]):
            if chosen.any():
                shape = (rays.image_shape[along], rays.image_shape[1 - along])
                projector = kernel(Bundle(shape, intercept[chosen], slope[chosen]))
                self.parts.append(
                    (along == 1, torch.from_numpy(index[chosen].ravel()).to(device), projector)
                )

    def forward(self, x: Tensor) -> Tensor:
        y = x.new_empty(len(x), *self.data_shape)
        for transposed, index, projector in self.parts:
            sums = projector.forward(x.mT if transposed else x)
            y.flatten(1).index_copy_(1, index, sums)
        return y * self.length(y.dtype)

    def adjoint(self, y: Tensor) -> Tensor:
        x = y.new_zeros(len(y), *self.image_shape)
        y = (y * self.length(y.dtype)).flatten(1)
        for transposed, index, projector in self.parts:
            part = projector.adjoint(y.gather(1, index.expand(len(y), -1)))
            x += part.mT if transposed else part
        return x
