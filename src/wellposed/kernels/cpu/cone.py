"""The projection of volumes, and FDK's backprojection, with the vector lanes along the axis.

A volume is taken in tiles that stay in the cache while all views pass over them. A tile has its
slices last, and a rim of zeros so that a ray needs no care at its edge. Projections are held as one
line of rows for each ray of the fan.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from wellposed.kernels.cones import BITS, Cone, Heights, Steps
from wellposed.kernels.cpu.bands import Bands, Entries, add_interpolated
from wellposed.kernels.cpu.jit import inlined, prange, serial, thread_count, threaded, uncounted
from wellposed.kernels.cpu.simd import LANES, element, load, splat, store

SIDE, MOST_SLICES = 24, 128  # of a tile
WIDTH = SIDE + 2  # with its rim


class Tile(NamedTuple):
    values: np.ndarray  # (WIDTH, WIDTH, pitch), flat
    top: int
    left: int
    rows: int
    columns: int
    depth: int  # its slices, in whole vectors
    pitch: int  # from pixel to pixel. With a power of 2, all would share a few sets of the cache.
    line: np.ndarray  # room for one line of them


def _thin_parts(slices: int) -> Iterator[slice]:
    count = -(-slices // MOST_SLICES)
    step = -(-slices // (count * LANES)) * LANES
    return (slice(start, min(start + step, slices)) for start in range(0, slices, step))


def _lines(y: Tensor) -> Tensor:
    """Empty lines for projections like y, (views, rows, bins)."""
    return y.new_zeros(len(y), y.shape[2], (-(-y.shape[1] // LANES) + 2) * LANES)


def _as_lines(y: Tensor) -> np.ndarray:
    lines = _lines(y)
    _transpose(y.contiguous().numpy(), lines.numpy()[..., LANES : LANES + y.shape[1]])
    return lines.numpy()


class CpuConeProjector:
    def __init__(self, cone: Cone) -> None:
        self.cone, self.steps = cone, cone.steps()
        self._bands: dict[tuple[np.dtype, bool], list[tuple[slice, Bands]]] = {}

    def _parts(self, dtype: np.dtype, transposed: bool) -> list[tuple[slice, Bands]]:
        if (dtype, transposed) not in self._bands:
            heights, parts = self.cone.heights, []
            places = heights.slices_of_rows()
            for part in _thin_parts(heights.slices):
                entries = Entries.interpolating(places - part.start, part.stop - part.start)
                entries = entries.transposed() if transposed else entries
                parts.append((part, Bands.of(entries, heights.layers, dtype)))
            self._bands[dtype, transposed] = parts
        return self._bands[dtype, transposed]

    def forward(self, x: Tensor) -> Tensor:
        y = x.new_empty(len(x), *self.cone.data_shape)
        for volume, views in zip(x.contiguous().numpy(), y, strict=True):
            lines = _lines(views).numpy()
            for part, bands in self._parts(volume.dtype, False):
                _forward(
                    self.steps, self.cone.pixel_map, bands, volume[part], lines, thread_count()
                )
            _transpose(lines[..., LANES : LANES + views.shape[1]], views.numpy())
        return y

    def adjoint(self, y: Tensor) -> Tensor:
        x = y.new_zeros(len(y), *self.cone.image_shape)
        for volume, views in zip(x.numpy(), y, strict=True):
            lines = _as_lines(views)
            for part, bands in self._parts(volume.dtype, True):
                _adjoint(self.steps, self.cone.pixel_map, bands, lines, volume[part])
        return x


def backproject(pixel_map: np.ndarray, heights: Heights, y: Tensor, x: Tensor) -> None:
    """Add FDK's backprojection of y to x."""
    places, layer_map = heights.rows_of_slices(), heights.layer_map(pixel_map)
    for volume, views in zip(x.numpy(), y, strict=True):
        lines = _as_lines(views)
        for part in _thin_parts(heights.slices):
            entries = Entries.interpolating(places[:, part], heights.rows)
            bands = Bands.of(entries, heights.layers, volume.dtype)
            _backproject(pixel_map, layer_map, bands, lines, volume[part])


@threaded
def _transpose(source: np.ndarray, target: np.ndarray) -> None:
    for view in prange(len(source)):
        for top in range(0, source.shape[1], 16):
            for column in range(source.shape[2]):
                for row in range(top, min(top + 16, source.shape[1])):
                    target[view, column, row] = source[view, row, column]


@serial
def _tile_count(x: np.ndarray) -> int:
    return -(-x.shape[1] // SIDE) * -(-x.shape[2] // SIDE)


@serial
def _empty_tile(x: np.ndarray, number: int) -> Tile:
    down, across = divmod(number, -(-x.shape[2] // SIDE))
    top, left, depth = down * SIDE, across * SIDE, -(-len(x) // LANES) * LANES
    rows, columns = min(SIDE, x.shape[1] - top), min(SIDE, x.shape[2] - left)
    pitch = depth | 16
    values, line = _aligned(WIDTH * WIDTH * pitch, x), _aligned(depth + 2 * LANES, x)
    return Tile(values, top, left, rows, columns, depth, pitch, line)


@serial
def _aligned(count: int, like: np.ndarray) -> np.ndarray:
    """Zeros that begin a line of the cache."""
    values = np.zeros(count + 16, like.dtype)
    start = -np.int64(values.ctypes.data) % 64 // values.itemsize
    return values[start : start + count]


@uncounted
def _exchange(tile: Tile, x: np.ndarray, outward: bool) -> None:
    """Copy the volume's values into the tile, or add the tile's to the volume."""
    for z in range(len(x)):
        for row in range(tile.rows):
            line = x[z, tile.top + row, tile.left : tile.left + tile.columns]
            at = ((row + 1) * WIDTH + 1) * tile.pitch + z
            for column in range(len(line)):
                if outward:
                    line[column] += tile.values[np.uint64(at + column * tile.pitch)]
                else:
                    tile.values[np.uint64(at + column * tile.pitch)] = line[column]


@uncounted
def _span(tile: Tile, view: np.ndarray, count: int) -> tuple[int, int]:
    """The range of a view's map over the tile and its rim, within `count`."""
    low, high = np.inf, -np.inf
    for row in (tile.top - 1, tile.top + tile.rows):
        for column in (tile.left - 1, tile.left + tile.columns):
            value = view[0] * row + view[1] * column + view[2]
            value /= max(view[3] * row + view[4] * column + view[5], 1e-6)
            low, high = min(low, value), max(high, value)
    return int(min(max(low, 0), count - 1)), int(min(max(high + 1, 1), count))


@threaded
def _forward(
    steps: Steps, pixel_map: np.ndarray, bands: Bands, x: np.ndarray, y: np.ndarray, threads: int
) -> None:
    for thread in prange(threads):
        for number in range(_tile_count(x)):
            tile = _empty_tile(x, number)
            _exchange(tile, x, False)
            views = len(y) * np.int64(thread) // threads, len(y) * (np.int64(thread) + 1) // threads
            _trace(steps, pixel_map, bands, tile, y, views, False)


@threaded
def _adjoint(
    steps: Steps, pixel_map: np.ndarray, bands: Bands, y: np.ndarray, x: np.ndarray
) -> None:
    for number in prange(_tile_count(x)):
        tile = _empty_tile(x, np.int64(number))
        _trace(steps, pixel_map, bands, tile, y, (0, len(y)), True)
        _exchange(tile, x, True)


@uncounted
def _trace(
    steps: Steps,
    pixel_map: np.ndarray,
    bands: Bands,
    tile: Tile,
    y: np.ndarray,
    views: tuple[int, int],
    backward: bool,
) -> None:
    """Follow each ray of the fan through the tile. `line` holds what its present layer adds to
    the ray, or going `backward`, what it gets from it."""
    values, depth, line, last_layer = tile.values, tile.depth, tile.line, len(bands.first) - 1
    for view in range(*views):
        for ray in range(*_span(tile, pixel_map[view], y.shape[1])):
            first, count, side, width = tile.top, tile.rows, tile.left, tile.columns
            along, across = WIDTH * tile.pitch, tile.pitch
            if not steps.vertical[view, ray]:
                first, count, side, width, along, across = side, width, first, count, across, along
            step, layer_step = steps.step[view, ray], steps.layer_step[view, ray]
            place = steps.start[view, ray] + first * step - ((side - 1) << BITS)
            level = steps.first_layer[view, ray] + first * layer_step
            length, own = steps.length[view, ray], (view * y.shape[1] + ray) * y.shape[2] + LANES
            present = -1
            for k in range(count):
                cell = (place + k * step) >> BITS
                if not 0 <= cell <= width:
                    continue
                layer = min(max((level + k * layer_step) >> BITS, 0), last_layer)
                if layer != present:
                    if present >= 0 and not backward:
                        add_interpolated(bands, present, line, LANES, y, own)
                    _clear(line, LANES, depth)
                    if backward:
                        add_interpolated(bands, layer, y, own, line, LANES)
                    present = layer
                share = length * ((place + k * step) - (cell << BITS)) / (1 << BITS)
                near, far = splat(values, length - share), splat(values, share)
                at = (k + 1) * along + cell * across
                if backward:
                    for z in range(0, depth, LANES):
                        given = load(line, LANES + z)
                        store(values, at + z, load(values, at + z) + near * given)
                        store(values, at + across + z, load(values, at + across + z) + far * given)
                else:
                    _add_blend(near, far, values, at, at + across, line, LANES, depth)
            if present >= 0 and not backward:
                add_interpolated(bands, present, line, LANES, y, own)


@inlined
def _clear(values: np.ndarray, at: int, count: int) -> None:
    for z in range(0, count, LANES):
        store(values, at + z, splat(values, 0))


@inlined
def _add_blend(near, far, source, one, other, target, to, count):  # type: ignore[no-untyped-def]
    """Of two lines of the source, with the vectors `near` and `far` as their weights."""
    for z in range(0, count, LANES):
        total = load(target, to + z) + near * load(source, one + z)
        store(target, to + z, total + far * load(source, other + z))


@threaded
def _backproject(
    pixel_map: np.ndarray, layer_map: np.ndarray, bands: Bands, y: np.ndarray, x: np.ndarray
) -> None:
    for number in prange(_tile_count(x)):
        tile = _empty_tile(x, np.int64(number))
        _backproject_tile(pixel_map, layer_map, bands, y, tile)
        _exchange(tile, x, True)


class Shadow(NamedTuple):
    """Where a tile's pixels lie in one view."""

    cell: np.ndarray  # each one's left bin
    layer: np.ndarray
    near: np.ndarray  # the weight of that bin
    far: np.ndarray  # and of the next
    ends: np.ndarray  # (layers, 2): the first and the last bin that a layer's pixels need
    origin: np.ndarray  # for each layer, where the line of bin 0 would be kept


@serial
def _backproject_tile(
    pixel_map: np.ndarray, layer_map: np.ndarray, bands: Bands, y: np.ndarray, tile: Tile
) -> None:
    pixels, layers = tile.rows * tile.columns, len(bands.first)
    cell, layer = np.empty(pixels, np.int32), np.empty(pixels, np.int32)
    near, far = np.empty(pixels, y.dtype), np.empty(pixels, y.dtype)
    shadow = Shadow(
        cell, layer, near, far, np.empty((layers, 2), np.int64), np.empty(layers, np.int64)
    )
    kept = _aligned(tile.depth, y)
    for view in range(len(y)):
        first, last, lines = _cast(shadow, tile, pixel_map[view], layer_map[view], y.shape[1])
        if lines * tile.depth > len(kept):
            kept = _aligned(2 * lines * tile.depth, y)
        _add_view(shadow, tile, bands, y[view], kept, first, last)


@uncounted
def _cast(
    shadow: Shadow, tile: Tile, view: np.ndarray, to_layer: np.ndarray, bins: int
) -> tuple[int, int, int]:
    """Fill in the shadow. Returns its first and last layer, and how many lines it needs."""
    (a, b, c, d, e, f), (g, h, i) = view, to_layer
    cell, layer, near, far, ends, origin = shadow
    for down in range(tile.rows):
        row, at = tile.top + down, np.uint64(down * tile.columns)
        for k in range(np.uint64(tile.columns)):
            column = np.int32(tile.left) + np.int32(k)
            inverse = 1 / (d * row + e * column + f)
            place = min(max((a * row + b * column + c) * inverse, 0.0), bins - 2.0)
            share = (place - np.floor(place)) * inverse * inverse
            cell[at + k] = np.int32(place)
            near[at + k], far[at + k] = inverse * inverse - share, share
            layer[at + k] = np.int32(min(max(g * row + h * column + i, 0.0), len(origin) - 1.0))
    first, last, lines = len(origin), 0, 0
    for k in range(len(layer)):
        first, last = min(first, layer[k]), max(last, layer[k])
    for own in range(first, last + 1):
        ends[own, 0], ends[own, 1] = bins, -1
    for k in range(len(cell)):
        its = np.uint32(layer[k])
        ends[its, 0], ends[its, 1] = min(ends[its, 0], cell[k]), max(ends[its, 1], cell[k] + 1)
    for own in range(first, last + 1):
        origin[own] = (lines - ends[own, 0]) * tile.depth
        lines += max(0, ends[own, 1] + 1 - ends[own, 0])
    return first, last, lines


@uncounted
def _add_view(
    shadow: Shadow, tile: Tile, bands: Bands, y: np.ndarray, kept: np.ndarray, first: int, last: int
) -> None:
    """A bin's line is interpolated once for each layer, and `kept` for the pixels that share it."""
    (cell, layer, near, far, ends, origin), values, depth = shadow, tile.values, tile.depth
    for own in range(first, last + 1):
        for ray in range(ends[own, 0], ends[own, 1] + 1):
            _clear(kept, origin[own] + ray * depth, depth)
            add_interpolated(
                bands, own, y, ray * y.shape[1] + LANES, kept, origin[own] + ray * depth
            )
    for row in range(tile.rows):
        for column in range(tile.columns):
            k, at = row * tile.columns + column, ((row + 1) * WIDTH + column + 1) * tile.pitch
            line = element(origin, element(layer, k)) + element(cell, k) * depth
            left, right = splat(values, element(near, k)), splat(values, element(far, k))
            _add_blend(left, right, kept, line, line + depth, values, at, depth)
