"""Stand-ins for missing values, from the values around them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from wellposed.arrays import Map, Shape

NEIGHBORS = np.array([(r, c) for r in (-1, 0, 1) for c in (-1, 0, 1) if r or c])
_CLOSENESS = 1 / np.square(NEIGHBORS).sum(1) ** 2
REACH = 2  # pixels, from which a hole's rim is filled


def around(
    array: np.ndarray, places: tuple[np.ndarray, ...], offsets: np.ndarray, mirrors: bool = True
) -> np.ndarray:
    """(..., places, offsets): the values at these offsets from each place.

    Beyond its edges, the array is mirrored, or else repeated.
    """
    rows, columns = _offset(places, offsets, array.shape[-2:], mirrors)
    return array[..., rows, columns]


def _offset(
    places: tuple[np.ndarray, ...], offsets: np.ndarray, shape: Shape, mirrors: bool = True
) -> tuple[np.ndarray, ...]:
    indices = []
    for place, steps, length in zip(places, offsets.T, shape, strict=True):
        index = place[:, None] + steps
        if mirrors:
            index = length - 1 - np.abs(length - 1 - np.abs(index))
        indices.append(index.clip(0, length - 1))
    return tuple(indices)


def is_thin(holes: np.ndarray) -> bool:
    """Whether each hole has at least as many measured neighbors as missing ones."""
    return bool((around(holes, holes.nonzero(), NEIGHBORS).sum(1) <= 4).all())


@dataclass(frozen=True)
class Filling:
    """A linear map that fills the same holes in any planes, (..., rows, columns).

    A pixel at a hole's rim gets a mean of the nearest known ones in eight directions. One deep
    inside gets the mirror image of what lies beside the hole, so that the picture keeps its
    statistics. Indices count a plane's pixels.
    """

    rim: Tensor
    neighbors: Tensor  # (rim, 8)
    shares: Tensor  # of those
    deep: Tensor
    mirrors: Tensor

    @classmethod
    def of(cls, holes: np.ndarray, scene: np.ndarray | None = None) -> Filling:
        """A guess at the `scene`, in units of the noise, keeps each mean on one side of an edge."""
        is_deep = ndimage.binary_erosion(holes, np.ones((3, 3)), border_value=1)
        rim, deep = (holes & ~is_deep).nonzero(), np.array(is_deep.nonzero())
        neighbors, weights = np.zeros((len(rim[0]), 8), int), np.zeros((len(rim[0]), 8))
        for steps in range(REACH, 0, -1):  # the nearest in each direction comes last, and stays
            places = np.ravel_multi_index(_offset(rim, steps * NEIGHBORS, holes.shape), holes.shape)
            is_known = ~holes.ravel()[places]
            neighbors = np.where(is_known, places, neighbors)
            weights = np.where(is_known, _CLOSENESS / steps, weights)
        if scene is not None:
            weights /= 1 + np.square(scene.ravel()[neighbors] - scene[rim][:, None])
        mirrors = deep
        if deep.size:
            nearest = ndimage.distance_transform_edt(holes, None, False, return_indices=True)
            nearest = nearest[:, *deep]
            mirrored = (2 * nearest - deep).clip(0, np.array(holes.shape)[:, None] - 1)
            mirrors = np.where(holes[*mirrored], nearest, mirrored)
        rim, deep, mirrors = (np.ravel_multi_index(p, holes.shape) for p in (rim, deep, mirrors))
        shares = weights / weights.sum(1, keepdims=True)
        return cls(*map(torch.from_numpy, (rim, neighbors, shares, deep, mirrors)))

    def __call__(self, planes: Tensor) -> Tensor:
        rim, neighbors, deep, mirrors = (
            each.to(planes.device) for each in (self.rim, self.neighbors, self.deep, self.mirrors)
        )
        values = planes.flatten(-2).index_fill(-1, torch.cat([rim, deep]), 0)  # a hole may hold NaN
        means = (values[..., neighbors] * self.shares.to(values)).sum(-1)
        values = values.index_copy(-1, deep, values[..., mirrors]).index_copy(-1, rim, means)
        return values.view(planes.shape)


def filling_by_channel(holes: np.ndarray, scene: np.ndarray) -> Map | None:
    """For pictures (batch, channels, rows, columns), whose channels have holes of their own."""
    if not holes.any():
        return None
    if (holes == holes[0]).all():
        return Filling.of(holes[0], scene)
    return partial(_each_channel, [Filling.of(each, scene) for each in holes])


def _each_channel(fillings: list[Filling], y: Tensor) -> Tensor:
    return torch.stack([fill(y[:, k]) for k, fill in enumerate(fillings)], 1)


def filled(values: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """(channels, rows, columns), with no `holes`."""
    return Filling.of(holes)(torch.from_numpy(values)).numpy() if holes.any() else values
