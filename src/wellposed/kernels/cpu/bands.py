"""Interpolation between a line of slices and a line of rows, with no gathers.

The two have about the same spacing. So a vector of results needs only a few shifted vectors of the
source, each with its own weights: the diagonals of a banded matrix. Lines have `LANES` zeros before
and after them.
"""

from typing import NamedTuple

import numpy as np

from wellposed.kernels.cpu.jit import inlined
from wellposed.kernels.cpu.simd import LANES, element, load, store


class Entries(NamedTuple):
    """Those of one sparse matrix for each layer."""

    layer: np.ndarray
    target: np.ndarray
    source: np.ndarray
    weight: np.ndarray

    @classmethod
    def interpolating(cls, places: np.ndarray, count: int) -> Entries:
        """At `places`, (layers, targets), in a line of `count` values with zeros beyond it."""
        layer, target = np.nonzero((places > -1) & (places < count))
        source = np.floor(places[layer, target]).astype(int) + np.arange(2)[:, None]
        weight = 1 - np.abs(places[layer, target] - source)
        counts = (source >= 0) & (source < count) & (weight > 0)
        return cls(*(each[counts] for each in np.broadcast_arrays(layer, target, source, weight)))

    def transposed(self) -> Entries:
        return self._replace(target=self.source, source=self.target)


class Bands(NamedTuple):
    """In a layer, `blocks` vectors of targets, from `first` on, each take `diagonals` vectors of
    the source. Those begin at `starts`, which like the `weights` are flat."""

    first: np.ndarray
    blocks: np.ndarray
    diagonals: np.ndarray
    starts: np.ndarray
    weights: np.ndarray
    most_blocks: int
    most_diagonals: int

    @classmethod
    def of(cls, entries: Entries, layers: int, dtype: np.dtype) -> Bands:
        layer, target, source, weight = entries
        first = np.full(layers, target.max(initial=0) // LANES * LANES)
        np.minimum.at(first, layer, target // LANES * LANES)
        block, lane = np.divmod(target - first[layer], LANES)
        blocks, diagonals = np.zeros((2, layers), int)
        np.maximum.at(blocks, layer, block + 1)
        starts = np.full((layers, blocks.max()), source.max(initial=0))
        np.minimum.at(starts, (layer, block), source - lane)
        diagonal = source - lane - starts[layer, block]
        np.maximum.at(diagonals, layer, diagonal + 1)
        # A block near the end may have fewer diagonals than its layer, and must not read beyond.
        starts_within = np.minimum(starts, source.max(initial=0) + 1 - diagonals[:, None])
        diagonal += (starts - starts_within)[layer, block]
        weights = np.zeros((layers, blocks.max(), diagonals.max(), LANES), dtype)
        weights[layer, block, diagonal, lane] = weight
        sizes = int(blocks.max()), int(diagonals.max())
        return cls(first, blocks, diagonals, starts_within.ravel(), weights.ravel(), *sizes)


@inlined
def add_interpolated(
    bands: Bands, layer: int, source: np.ndarray, at: int, target: np.ndarray, to: int
) -> None:
    """From the line that begins `at` that index of `source`, `to` the one in `target`."""
    to += element(bands.first, layer)
    diagonals = element(bands.diagonals, layer)
    for block in range(element(bands.blocks, layer)):
        index = layer * bands.most_blocks + block
        start, weights = at + element(bands.starts, index), index * bands.most_diagonals * LANES
        total = load(target, to + block * LANES)
        for k in range(diagonals):
            total = total + load(bands.weights, weights + k * LANES) * load(source, start + k)
        store(target, to + block * LANES, total)
