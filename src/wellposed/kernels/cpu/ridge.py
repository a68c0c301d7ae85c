"""The ridge prior's gradient and Hessian product, fused so that no response leaves the cache.

For groups of four filter responses z = Wx, with mirrored edges and r = 1/√(1 + g·‖z‖²):

    ∇R = Wᵀ(s·z)  and  ∇²R·v = Wᵀ(s·d − (a·r³ + 2b·r⁴)·g·⟨z, d⟩·z),  s = a·r + b·r²,  d = Wv.

The gain g is 1 unless each pixel has its own. If the planes are `paired`, as real and imaginary
parts, ‖z‖² and ⟨z, d⟩ sum over both of a pair.
Both W and Wᵀ run on one register-blocked product, `_four_sums`.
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
    size: int
    analysis: np.ndarray  # (groups, taps, 4 filters), flat
    synthesis: np.ndarray  # (blocks of taps, filters, 4 taps), flat
    heights: np.ndarray  # (groups, a and b), flat
    gains: np.ndarray  # (batch or 1 or 0, rows, columns)
    paired: bool


def pack(filters: Tensor, heights: Tensor, gains: Tensor | None, paired: bool) -> Bank:
    """Lay out filters (count, size, size) and each group's (a, b) in the order of use."""
    count, size = filters.shape[:2]
    taps = filters.flatten(1)
    synthesis = pad(taps, (0, -size * size % 4))
    return Bank(
        size,
        taps.view(-1, GROUP, size * size).mT.flatten().numpy(),
        synthesis.view(count, -1, 4).transpose(0, 1).flatten().numpy(),
        heights.flatten().numpy(),
        (filters[:0] if gains is None else gains[:, 0]).contiguous().numpy(),
        paired,
    )


def derivative(bank: Bank, x: Tensor, direction: Tensor | None = None) -> Tensor:
    """∇R(x), or ∇²R(x)·direction, for images (..., rows, columns)."""
    images = x.reshape(-1, *x.shape[-2:]).contiguous()
    v = images[:0] if direction is None else direction.reshape(images.shape).contiguous()
    out = torch.zeros_like(images)
    _all_strips(bank, images.numpy(), v.numpy(), out.numpy())
    return out.view(x.shape)


@threaded
def _all_strips(bank: Bank, x: np.ndarray, v: np.ndarray, out: np.ndarray) -> None:
    strips = -(-x.shape[1] // STRIP)
    for parity in range(2):  # neighboring strips overlap, so they take turns
        count = (strips + 1 - parity) // 2
        for task in prange(len(x) * count):
            item, index = divmod(np.int64(task), count)
            _strip(bank, x, v, out, item, (2 * index + parity) * STRIP)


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
def _read(image: np.ndarray, top: int, rows: int, halo: int, stride: int) -> np.ndarray:
    """Rows from `top`, with a mirrored halo all round, flat."""
    height, width = image.shape
    strip = np.zeros((rows + 2 * halo, stride), image.dtype)
    for r in range(rows + 2 * halo):
        source, target = image[_mirror(top + r - halo, height)], strip[r, halo:]
        for c in range(width):
            target[c] = source[c]
        for c in range(halo):
            strip[r, c] = source[_mirror(c - halo, width)]
            target[width + c] = source[_mirror(width + c, width)]
    return strip.ravel()


@serial
def _add_back(strip: np.ndarray, image: np.ndarray, top: int, halo: int) -> None:
    """The transpose of `_read`."""
    height, width = image.shape
    for r in range(len(strip)):
        target, source = image[_mirror(top + r - halo, height)], strip[r, halo:]
        for c in range(width):
            target[c] += source[c]
        for c in range(halo):
            target[_mirror(c - halo, width)] += strip[r, c]
            target[_mirror(width + c, width)] += source[width + c]


@serial
def _strip(bank: Bank, x: np.ndarray, v: np.ndarray, out: np.ndarray, item: int, top: int) -> None:
    size, analysis, synthesis, heights, gains, paired = bank
    groups = len(heights) // 2
    halo, rows, width = size // 2, min(STRIP, x.shape[1] - top), x.shape[2]
    stride = (-(-width // LANES) + 1) * LANES
    image = _read(x[item], top, rows, halo, stride)
    direction = _read(v[item], top, rows, halo, stride) if len(v) else image
    partner = _read(x[item ^ 1], top, rows, halo, stride) if paired else image
    partner_direction = _read(v[item ^ 1], top, rows, halo, stride) if paired and len(v) else image
    result = np.zeros_like(image)
    window = np.array([r * stride + c for r in range(size) for c in range(size)])
    stack = np.arange(GROUP * groups) * LANES
    responses = np.empty(GROUP * groups * LANES, x.dtype)
    # What each tap sends back, for two vectors of pixels: the one before and this one.
    blocks = -(-size * size // 4)
    sent = np.zeros(4 * blocks * 2 * LANES, x.dtype)
    inside = np.zeros(stride, x.dtype)
    inside[:width] = 1
    one, row_gains = splat(image, 1), np.ones(stride, x.dtype)
    for r in range(rows):
        if len(gains):
            row_gains[:width] = gains[item * len(gains) // len(x), top + r]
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
            for dr in range(size):
                sums = load(result, at + dr * stride)
                for dc in range(size):
                    sums = sums + load(sent, (2 * (dr * size + dc) + 1) * LANES - dc)
                store(result, at + dr * stride, sums)
    _add_back(result.reshape(-1, stride), out[item], top, halo)


@inlined
def _shift_in(sent: np.ndarray, tap: int, vector: Any) -> None:
    store(sent, 2 * tap * LANES, load(sent, (2 * tap + 1) * LANES))
    store(sent, (2 * tap + 1) * LANES, vector)
