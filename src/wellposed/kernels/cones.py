"""The model of a volume's projection, which every projector of volumes computes.

Seen from above, the rays of one detector column are one ray of a fan, and follow Joseph's model
(`rays.py`). At each of its steps, that gives a line of values along the axis. A row's ray meets the
line at a height that grows with the depth, which is the distance from the source over the axis's.
Depths are rounded to thin layers, so the steps within a layer share one interpolation of the line.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wellposed.kernels.rays import Rays

BITS = 32  # of a fixed-point number's fraction
MOST_ERROR = 0.25  # slices, by which the layers may move a ray


@dataclass(frozen=True)
class Heights:
    """At the depth U, row v meets slice `center_slice` + (v − `center_row`)·`step`·U."""

    slices: int
    rows: int
    center_slice: float
    center_row: float
    step: float
    reach: float  # no voxel's depth differs from 1 by more

    @cached_property
    def layers(self) -> int:
        """How many there are. The middle one has the depth 1."""
        highest = self.step * max(self.center_row, self.rows - 1 - self.center_row)
        return 2 * math.floor((highest * self.reach / MOST_ERROR + 1) / 2) + 1

    @property
    def slopes(self) -> np.ndarray:
        """The slices for each row, in each layer."""
        places = (2 * np.arange(self.layers) + 1) / self.layers - 1
        return self.step * (1 + self.reach * places)

    def layer_map(self, pixel_map: np.ndarray) -> np.ndarray:
        """(a, b, c) for each view: a pixel's layer is the whole part of a·row + b·column + c."""
        density = self.layers / (2 * self.reach) if self.reach else 0
        return (pixel_map[:, 3:] - [0, 0, 1]) * density + [0, 0, self.layers / 2]

    def slices_of_rows(self) -> np.ndarray:
        """(layers, rows)."""
        return self.center_slice + np.outer(self.slopes, np.arange(self.rows) - self.center_row)

    def rows_of_slices(self) -> np.ndarray:
        """(layers, slices). What lies beyond the detector gets its last row."""
        heights = np.arange(self.slices) - self.center_slice
        return (self.center_row + np.outer(1 / self.slopes, heights)).clip(0, self.rows - 1)


class Steps(NamedTuple):
    """For each ray of the fan, (views, bins). In row k of the image, or in column k if it is not
    `vertical`, it is at start + step·k, and in the layer first_layer + layer_step·k. Those four
    are fixed-point numbers."""

    vertical: np.ndarray
    start: np.ndarray
    step: np.ndarray
    first_layer: np.ndarray
    layer_step: np.ndarray
    length: np.ndarray  # of one step, seen from above

    @classmethod
    def of(cls, rays: Rays, layer_map: np.ndarray) -> Steps:
        vertical, start, step, length = np.broadcast_arrays(*rays.crossings())
        by_row, by_column, constant = layer_map.T[..., None]
        along = np.where(vertical, by_row, by_column)
        across = np.where(vertical, by_column, by_row)
        numbers = np.stack([start, step, constant + across * start, along + across * step])
        fixed = np.rint(numbers.clip(-(2**28), 2**28) * 2.0**BITS).astype(np.int64)
        return cls(vertical.astype(np.int8), fixed[0], fixed[1], fixed[2], fixed[3], length.copy())


class Cone(NamedTuple):
    """All that a projector needs, for a detector whose columns run along the axis."""

    rays: Rays
    pixel_map: np.ndarray  # see `Projection.pixel_map`
    heights: Heights

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.heights.slices, *self.rays.image_shape

    @property
    def data_shape(self) -> tuple[int, int, int]:
        views, bins = self.rays.point.shape[1:]
        return views, self.heights.rows, bins

    def steps(self) -> Steps:
        return Steps.of(self.rays, self.heights.layer_map(self.pixel_map))
