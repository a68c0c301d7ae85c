"""Stand-ins for missing values, from the values around them."""

import numpy as np
from scipy import ndimage

NEIGHBORS = np.array([(r, c) for r in (-1, 0, 1) for c in (-1, 0, 1) if r or c])
_CLOSENESS = 1 / np.square(NEIGHBORS).sum(1) ** 2


def around(
    array: np.ndarray, places: tuple[np.ndarray, ...], offsets: np.ndarray, mirrors: bool = True
) -> np.ndarray:
    """(..., places, offsets): the values at these offsets from each place.

    Beyond its edges, the array is mirrored, or else repeated.
    """
    indices = []
    for place, steps, length in zip(places, offsets.T, array.shape[-2:], strict=True):
        index = place[:, None] + steps
        if mirrors:
            index = length - 1 - np.abs(length - 1 - np.abs(index))
        indices.append(index.clip(0, length - 1))
    return array[..., indices[0], indices[1]]


def is_thin(holes: np.ndarray) -> bool:
    """Whether each hole has at least as many measured neighbors as missing ones."""
    return bool((around(holes, holes.nonzero(), NEIGHBORS).sum(1) <= 4).all())


def filled(values: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """(channels, rows, columns), with no `holes`.

    A thin hole gets its neighbors' mean. A wide one gets the mirror image of what lies beside it,
    so that the picture keeps its statistics.
    """
    if not holes.any():
        return values
    values, places = np.where(holes, 0, values), holes.nonzero()
    weights = ~around(holes, places, NEIGHBORS) * _CLOSENESS
    totals = weights.sum(1)
    means = (around(values, places, NEIGHBORS) * weights).sum(2) / totals.clip(1e-9)
    values[:, holes] = means
    if totals.all():
        return values
    deep = np.array(places)[:, totals == 0]
    nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
    nearest = nearest[:, *deep]
    mirrored = (2 * nearest - deep).clip(0, np.array(holes.shape)[:, None] - 1)
    values[:, *deep] = values[:, *np.where(holes[*mirrored], nearest, mirrored)]
    return values
