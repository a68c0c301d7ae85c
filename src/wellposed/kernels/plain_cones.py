"""Volumes in plain PyTorch: this runs on any device, and is the oracle for the tuned kernels.

Volumes are (batch, slices, rows, columns), and projections (batch, views, rows, bins). Both
projection and FDK's backprojection read between four neighbors of a zero-padded plane.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.kernels.cones import BITS, Cone, Heights


class Reading:
    """Bilinear interpolation at the places (down, across), in planes of this shape."""

    def __init__(self, down: np.ndarray, across: np.ndarray, shape: tuple[int, ...], like: Tensor):
        self.shape, self.result_shape = (shape[0] + 3, shape[1] + 3), down.shape
        down, across = (down + 1).clip(0, shape[0] + 1), (across + 1).clip(0, shape[1] + 1)
        corner = down.astype(int) * self.shape[1] + across.astype(int)
        self.corner = torch.from_numpy(corner.ravel()).to(like.device)
        self.down, self.across = (
            torch.tensor(np.broadcast_to(each % 1, down.shape).ravel(), dtype=like.dtype).to(like)
            for each in (down, across)
        )

    def _neighbors(self) -> Iterator[tuple[Tensor, Tensor]]:
        for offset, share in ((0, 1 - self.down), (self.shape[1], self.down)):
            yield self.corner + offset, share * (1 - self.across)
            yield self.corner + offset + 1, share * self.across

    def of(self, planes: Tensor) -> Tensor:
        flat = pad(planes, (1, 2, 1, 2)).flatten(1)
        values = torch.stack([flat[:, index] * share for index, share in self._neighbors()])
        return values.sum(0).view(len(planes), *self.result_shape)

    def transposed(self, values: Tensor) -> Tensor:
        flat = values.new_zeros(len(values), self.shape[0] * self.shape[1])
        for index, share in self._neighbors():
            flat.index_add_(1, index, values.flatten(1) * share)
        return flat.view(len(values), *self.shape)[:, 1:-2, 1:-2]


class PlainConeProjector:
    def __init__(self, cone: Cone) -> None:
        self.cone, self.steps = cone, cone.steps()

    def _readings(self, like: Tensor) -> Iterator[tuple[int, int, Tensor, Reading]]:
        """For each plane that rays cross: its axis and its index, the rays' lengths within it,
        and where they cross it."""
        steps, shape, heights = self.steps, self.cone.image_shape, self.cone.heights
        for axis, crosses in ((1, steps.vertical), (2, 1 - steps.vertical)):
            lengths = torch.tensor((steps.length * crosses)[:, None], dtype=like.dtype).to(like)
            for k in range(shape[axis]):
                layer = ((steps.first_layer + k * steps.layer_step) >> BITS).clip(
                    0, heights.layers - 1
                )
                down = heights.slices_of_rows()[layer].swapaxes(1, 2)
                across = (steps.start + k * steps.step)[:, None] / 2**BITS
                yield axis, k, lengths, Reading(down, across, (shape[0], shape[3 - axis]), like)

    def forward(self, x: Tensor) -> Tensor:
        y = x.new_zeros(len(x), *self.cone.data_shape)
        for axis, k, lengths, reading in self._readings(x):
            y += lengths * reading.of(x.select(1 + axis, k))
        return y

    def adjoint(self, y: Tensor) -> Tensor:
        x = y.new_zeros(len(y), *self.cone.image_shape)
        for axis, k, lengths, reading in self._readings(y):
            x.select(1 + axis, k).add_(reading.transposed(lengths * y))
        return x


def _views(
    pixel_map: np.ndarray, heights: Heights, plane: tuple[int, ...], bins: int, like: Tensor
) -> Iterator[tuple[Tensor, Reading]]:
    """For each view, the voxels' weights in FDK, and where they lie on the detector."""
    pixels = np.concatenate([np.indices(plane), np.ones((1, *plane))])
    rows = heights.rows_of_slices()
    for view, to_layer in zip(pixel_map, heights.layer_map(pixel_map), strict=True):
        place, depth, layer = np.tensordot([view[:3], view[3:], to_layer], pixels, 1)
        down = np.moveaxis(rows[layer.astype(int).clip(0, heights.layers - 1)], 2, 0)
        weights = torch.tensor(depth**-2, dtype=like.dtype).to(like)
        across = (place / depth).clip(0, bins - 2)
        yield weights, Reading(down, across, (heights.rows, bins), like)


def backproject(pixel_map: np.ndarray, heights: Heights, y: Tensor, x: Tensor) -> None:
    """Add FDK's backprojection of y to x."""
    for k, (weights, reading) in enumerate(_views(pixel_map, heights, x.shape[2:], y.shape[3], y)):
        x += weights * reading.of(y[:, k])


def spread(pixel_map: np.ndarray, heights: Heights, x: Tensor, bins: int) -> Tensor:
    """Its transpose."""
    views = _views(pixel_map, heights, x.shape[2:], bins, x)
    return torch.stack([reading.transposed(weights * x) for weights, reading in views], 1)
