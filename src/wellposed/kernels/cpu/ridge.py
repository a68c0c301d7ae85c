"""The ridge prior's gradient and Hessian product, fused so that no response leaves the cache.

For groups of four filter responses z = Wx, with mirrored edges and r = 1/√(1 + g·‖z‖²):

    ∇R = Wᵀ(s·z)  and  ∇²R·v = Wᵀ(s·d − (a·r³ + 2b·r⁴)·g·⟨z, d⟩·z),  s = a·r + b·r²,  d = Wv.

The gain g is 1 unless each pixel has its own. If the planes are `paired`, as real and imaginary
parts, ‖z‖² and ⟨z, d⟩ sum over both of a pair.
A plane is a volume of one slice. Both W and Wᵀ run on one register-blocked product, `_four_sums`.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.kernels.cpu.jit import inlined, prange, serial, threaded
from wellposed.kernels.cpu.simd import LANES, element, load, splat, sqrt, store

GROUP = 4
STRIP = 16  # rows to a task
LARGEST_FILTER = STRIP - 1  # so that strips two apart never write to the same row


class Bank(NamedTuple):
    depth: int
    size: int
    analysis: np.ndarray  # (groups, taps, 4 filters), flat
    synthesis: np.ndarray  # (blocks of taps, filters, 4 taps), flat
    heights: np.ndarray  # (groups, a and b), flat
    gains: np.ndarray  # (batch or 1 or 0, slices, rows, columns)
    paired: bool


def pack(filters: Tensor, heights: Tensor, gains: Tensor | None, paired: bool) -> Bank:
    """Lay out filters (count, [depth,] size, size) and each group's (a, b) in the order of use."""
    taps, depth = filters.flatten(1), filters[0, ..., 0, 0].numel()
    synthesis = pad(taps, (0, -taps.shape[1] % 4))
    return Bank(
        depth,
        filters.shape[-1],
        taps.view(-1, GROUP, taps.shape[1]).mT.flatten().numpy(),
        synthesis.view(len(taps), -1, 4).transpose(0, 1).flatten().numpy(),
        heights.flatten().numpy(),
        _volumes(filters.new_empty(0, 1, 1, 1, 1) if gains is None else gains).numpy(),
        paired,
    )


def derivative(bank: Bank, x: Tensor, direction: Tensor | None = None) -> Tensor:
    """∇R(x), or ∇²R(x)·direction, for images (batch, channels, [slices,] rows, columns)."""
    images = _volumes(x)
    v = images[:0] if direction is None else _volumes(direction)
    out = torch.zeros_like(images)
    _all_strips(bank, images.numpy(), v.numpy(), out.numpy())
    return out.view(x.shape)


def _volumes(x: Tensor) -> Tensor:
    x = x.flatten(0, 1).contiguous()
    return x if x.ndim == 4 else x[:, None]


@threaded
def _all_strips(bank: Bank, x: np.ndarray, v: np.ndarray, out: np.ndarray) -> None:
    strips = -(-x.shape[2] // STRIP)
    for parity in range(2):  # neighboring strips overlap, so they take turns
        count = (strips + 1 - parity) // 2
        for task in prange(len(x) * count):
            item, index = divmod(np.int64(task), count)
            for level in range(x.shape[1]):
                _strip(bank, x, v, out, item, level, (2 * index + parity) * STRIP)


@inlined
def _four_sums(weights: np.ndarray, block: int, source: np.ndarray, at: int, offsets: Any) -> Any:
    """Σₜ weights[block, t, k]·source[at + offsets[t] + lane], for k = 0 to 3."""
    a = b = c = d = splat(source, 0)
    for t in range(len(offsets)):
        value, k = load(source, at + element(offsets, t)), 4 * (block * len(offsets) + t)
        a = a + splat(source, element(weights, k)) * value
        b = b + splat(source, element(weights, k + 1)) * value
        c = c + splat(source, element(weights, k + 2)) * value
        d = d + splat(source, element(weights, k + 3)) * value
    return a, b, c, d


@inlined
def _mirror(index: int, length: int) -> int:
    index %= 2 * length
    return min(index, 2 * length - 1 - index)


@serial
def _read(volume: np.ndarray, first: int, top: int, halo: int, shape: Any) -> np.ndarray:
    """Slices from `first` and rows from `top`, with a mirrored halo all round, flat."""
    slices, height, width = volume.shape
    strip = np.zeros(shape, volume.dtype)
    for s in range(shape[0]):
        image = volume[_mirror(first + s, slices)]
        for r in range(shape[1]):
            source, target = image[_mirror(top + r - halo, height)], strip[s, r, halo:]
            for c in range(width):
                target[c] = source[c]
            for c in range(halo):
                strip[s, r, c] = source[_mirror(c - halo, width)]
                target[width + c] = source[_mirror(width + c, width)]
    return strip.ravel()


@serial
def _add_back(strip: np.ndarray, volume: np.ndarray, first: int, top: int, halo: int) -> None:
    """The transpose of `_read`."""
    slices, height, width = volume.shape
    for s in range(strip.shape[0]):
        image = volume[_mirror(first + s, slices)]
        for r in range(strip.shape[1]):
            target, source = image[_mirror(top + r - halo, height)], strip[s, r, halo:]
            for c in range(width):
                target[c] += source[c]
            for c in range(halo):
                target[_mirror(c - halo, width)] += strip[s, r, c]
                target[_mirror(width + c, width)] += source[width + c]


@serial
def _strip(
    bank: Bank, x: np.ndarray, v: np.ndarray, out: np.ndarray, item: int, level: int, top: int
) -> None:
    """Of the slice at `level`."""
    depth, size, analysis, synthesis, heights, gains, paired = bank
    groups = len(heights) // 2
    halo, rows, width = size // 2, min(STRIP, x.shape[2] - top), x.shape[3]
    stride = (-(-width // LANES) + 1) * LANES
    first, shape = level - depth // 2, (depth, rows + 2 * halo, stride)
    image = _read(x[item], first, top, halo, shape)
    direction = _read(v[item], first, top, halo, shape) if len(v) else image
    partner = _read(x[item ^ 1], first, top, halo, shape) if paired else image
    partner_direction = _read(v[item ^ 1], first, top, halo, shape) if paired and len(v) else image
    result = np.zeros_like(image)
    lines = np.array([(s * shape[1] + r) * stride for s in range(depth) for r in range(size)])
    window = np.array([line + c for line in lines for c in range(size)])
    stack = np.arange(GROUP * groups) * LANES
    responses = np.empty(GROUP * groups * LANES, x.dtype)
    # What each tap sends back, for two vectors of pixels: the one before and this one.
    blocks = -(-len(window) // 4)
    sent = np.zeros(4 * blocks * 2 * LANES, x.dtype)
    inside = np.zeros(stride, x.dtype)
    inside[:width] = 1
    one, row_gains = splat(image, 1), np.ones(stride, x.dtype)
    for r in range(rows):
        if len(gains):
            row_gains[:width] = gains[item * len(gains) // len(x), level, top + r]
        for c in range(0, stride, LANES):
            at, gain = r * stride + c, load(row_gains, c)
            for g in range(groups if c < width else 0):
                z0, z1, z2, z3 = _four_sums(analysis, g, image, at, window)
                squares = z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3
                shared = splat(image, 0)  # the partner's part of ⟨z, d⟩
                if paired:
                    p0, p1, p2, p3 = _four_sums(analysis, g, partner, at, window)
                    squares = squares + p0 * p0 + p1 * p1 + p2 * p2 + p3 * p3
                    if len(v):
                        q0, q1, q2, q3 = _four_sums(analysis, g, partner_direction, at, window)
                        shared = p0 * q0 + p1 * q1 + p2 * q2 + p3 * q3
                root = load(inside, c) / sqrt(one + gain * squares)
                bend = splat(image, element(heights, 2 * g + 1)) * root * root
                s = splat(image, element(heights, 2 * g)) * root + bend
                if len(v):
                    d0, d1, d2, d3 = _four_sums(analysis, g, direction, at, window)
                    along = gain * (z0 * d0 + z1 * d1 + z2 * d2 + z3 * d3 + shared)
                    k = along * (s + bend) * root * root
                    z0, z1 = s * d0 - k * z0, s * d1 - k * z1
                    z2, z3 = s * d2 - k * z2, s * d3 - k * z3
                else:
                    z0, z1, z2, z3 = s * z0, s * z1, s * z2, s * z3
                store(responses, (4 * g) * LANES, z0)
                store(responses, (4 * g + 1) * LANES, z1)
                store(responses, (4 * g + 2) * LANES, z2)
                store(responses, (4 * g + 3) * LANES, z3)
            for b in range(blocks):
                t0 = t1 = t2 = t3 = splat(image, 0)
                if c < width:
                    t0, t1, t2, t3 = _four_sums(synthesis, b, responses, 0, stack)
                _shift_in(sent, 4 * b, t0)
                _shift_in(sent, 4 * b + 1, t1)
                _shift_in(sent, 4 * b + 2, t2)
                _shift_in(sent, 4 * b + 3, t3)
            for line in range(len(lines)):
                sums = load(result, at + element(lines, line))
                for dc in range(size):
                    sums = sums + load(sent, (2 * (line * size + dc) + 1) * LANES - dc)
                store(result, at + element(lines, line), sums)
    _add_back(result.reshape(shape), out[item], first, top, halo)


@inlined
def _shift_in(sent: np.ndarray, tap: int, vector: Any) -> None:
    store(sent, 2 * tap * LANES, load(sent, (2 * tap + 1) * LANES))
    store(sent, (2 * tap + 1) * LANES, vector)
