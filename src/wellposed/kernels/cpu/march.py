"""Projection along arbitrary rays, for the fan beam.

Each ray steps through the flattened image in fixed point, `PAIRS` rows to a vector. Wide zero
margins make bounds checks needless, and bands of rows keep neighboring rays in the L1 cache.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from wellposed.kernels.cpu.jit import prange, serial, thread_count, threaded
from wellposed.kernels.cpu.simd import (
    FRACTION_BITS,
    PAIRS,
    add_to_pairs,
    load_pairs,
    pair_weights,
    splat,
    total,
)
from wellposed.kernels.rays import Bundle

MARGIN = PAIRS + 3  # columns that a ray can stray outside the image within one vector
BAND = 128  # rows
BLOCK = 2048  # rays that a thread takes through all bands


class March(NamedTuple):
    """For each ray: it is at start + step·row, and meets the image in rows first to last."""

    start: np.ndarray
    step: np.ndarray
    first: np.ndarray
    last: np.ndarray


class MarchProjector:
    def __init__(self, bundle: Bundle) -> None:
        self.rows, self.columns = bundle.image_shape
        self.height = -(-self.rows // PAIRS) * PAIRS
        self.stride = (self.columns + 2 * MARGIN + 15) // 32 * 32 + 16  # an odd count of lines
        intercept = bundle.intercept.ravel()
        slope = np.broadcast_to(bundle.slope, bundle.intercept.shape).ravel()
        edges = np.array([[-1], [self.columns]]) - intercept
        crossings = edges / np.where(np.abs(slope) < 1e-12, 1e-12, slope)
        enter, leave = np.ceil(np.sort(crossings, 0).clip(0, self.rows)).astype(np.int32)
        first = np.where(enter < leave, enter // PAIRS * PAIRS, leave)
        start, step = (
            np.rint(a * 2.0**FRACTION_BITS).astype(np.int64)
            for a in (intercept + MARGIN, slope + self.stride)
        )
        self.march = March(start, step, first, leave)

    def forward(self, x: Tensor) -> Tensor:
        x = pad(x, (MARGIN, self.stride - MARGIN - self.columns, 0, self.height - self.rows))
        y = x.new_zeros(len(x), len(self.march.start))
        _forward(self.march, x.contiguous().flatten(1).numpy(), y.numpy(), self.height)
        return y

    def adjoint(self, y: Tensor) -> Tensor:
        threads = thread_count()
        bands = -(-self.height // (BAND * threads)) * threads
        band = -(-self.height // (bands * PAIRS)) * PAIRS
        x = y.new_zeros(len(y), self.height, self.stride)
        _adjoint(self.march, y.contiguous().numpy(), x.flatten(1).numpy(), bands, band)
        return x[:, : self.rows, MARGIN : MARGIN + self.columns]


@threaded
def _forward(march: March, x: np.ndarray, y: np.ndarray, height: int) -> None:
    blocks = -(-y.shape[1] // BLOCK)
    for task in prange(len(x) * blocks):
        item, block = divmod(np.int64(task), blocks)
        for top in range(0, height, BAND):
            _project_band(march, x[item], y[item], top, block * BLOCK)


@threaded
def _adjoint(march: March, y: np.ndarray, x: np.ndarray, bands: int, band: int) -> None:
    for task in prange(len(x) * bands):
        item, index = divmod(np.int64(task), bands)
        _smear_band(march, y[item], x[item], index * band, (index + 1) * band)


@serial
def _project_band(march: March, x: np.ndarray, y: np.ndarray, top: int, first_ray: int) -> None:
    for ray in range(first_ray, min(first_ray + BLOCK, len(y))):
        step, sums = march.step[ray], splat(x, 0)
        row, bottom = max(top, march.first[ray]), min(top + BAND, march.last[ray])
        while row < bottom:
            position = march.start[ray] + row * step
            sums = sums + pair_weights(x, position, step) * load_pairs(x, position, step)
            row += PAIRS
        y[ray] += total(sums)


@serial
def _smear_band(march: March, y: np.ndarray, x: np.ndarray, top: int, bottom: int) -> None:
    for ray in range(len(y)):
        start, step, value = march.start[ray], march.step[ray], splat(x, y[ray])
        row, last = max(top, march.first[ray]), min(bottom, march.last[ray])
        while row < last:
            position = start + row * step
            add_to_pairs(x, position, step, value * pair_weights(x, position, step))
            row += PAIRS
