"""Parallel-beam projection with no gathers, for any angles and any center.

The rays of one view share a slope. Write slope·r = shift + phase for each row r, and
intercept = i + f for each ray, with phase and f in [0, 1). With v the row moved left by its
shift, the ray's sample of that row is exactly

    v[i] + (f + phase)·(v[i+1] − v[i]) + max(0, f + phase − 1)·(v[i] − 2v[i+1] + v[i+2]).

Summed over rows, this needs only Σv and Σphase·v: over all rows for the first two terms, and
over the rows with phase > 1 − f for the third. So we add whole rows, in order of falling phase,
to two running sums, and each ray reads its third term as the sweep passes 1 − f.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.kernels.cpu.jit import prange, serial, thread_count, threaded
from wellposed.kernels.cpu.simd import LANES, load, splat, store
from wellposed.kernels.rays import Bundle


class Sweep(NamedTuple):
    """The order of work in each view."""

    width: int  # of a row, rounded up to whole vectors
    span: int  # length of the running sums
    # (views, rows), by falling phase:
    row: np.ndarray
    start: np.ndarray  # where the row's column 0 lies in the running sums
    phase: np.ndarray
    due: np.ndarray  # how many rays have read the sums before this row is added
    # (views, bins), by rising fraction:
    ray: np.ndarray
    cell: np.ndarray  # i, in the running sums
    fraction: np.ndarray


class SweepProjector:
    def __init__(self, bundle: Bundle) -> None:
        self.rows, self.columns = bundle.image_shape
        width = -(-self.columns // LANES) * LANES
        span = width + self.rows + 3 * LANES
        shift, phase = np.divmod(bundle.slope * np.arange(self.rows), 1)
        cell, fraction = np.divmod(bundle.intercept, 1)
        origin = shift.max(1, keepdims=True) + LANES
        cell = (cell + origin).clip(0, span - 3)  # rays that miss the image read the zero margins
        row, ray = np.argsort(-phase), np.argsort(fraction)
        phase, start = (np.take_along_axis(a, row, 1) for a in (phase, origin - shift))
        fraction, cell = (np.take_along_axis(a, ray, 1) for a in (fraction, cell))
        due = np.array([np.searchsorted(f, 1 - p) for f, p in zip(fraction, phase, strict=True)])
        rows, starts, dues, rays, cells = (a.astype(np.int32) for a in (row, start, due, ray, cell))
        self.sweep = Sweep(width, span, rows, starts, phase, dues, rays, cells, fraction)

    def forward(self, x: Tensor) -> Tensor:
        x = pad(x, (LANES, self.sweep.width + LANES - self.columns)).contiguous()
        y = x.new_zeros(len(x), *self.sweep.ray.shape)
        _forward(self.sweep, x.flatten(1).numpy(), y.numpy(), thread_count())
        return y.flatten(1)

    def adjoint(self, y: Tensor) -> Tensor:
        shares = -(-thread_count() // len(y))  # threads on one slice need a copy each
        x = y.new_zeros(len(y), shares, self.rows, self.sweep.width)
        y = y.reshape(len(y), *self.sweep.ray.shape).contiguous()
        _adjoint(self.sweep, y.numpy(), x.flatten(2).numpy())
        return torch.sum(x, 1)[..., : self.columns]


@threaded
def _forward(sweep: Sweep, x: np.ndarray, y: np.ndarray, shares: int) -> None:
    for task in prange(len(x) * shares):
        item, share = divmod(np.int64(task), shares)
        for view in range(share, y.shape[1], shares):
            _project_view(sweep, view, x[item], y[item, view])


@threaded
def _adjoint(sweep: Sweep, y: np.ndarray, x: np.ndarray) -> None:
    shares = x.shape[1]
    for task in prange(len(x) * shares):
        item, share = divmod(np.int64(task), shares)
        for view in range(share, y.shape[1], shares):
            _smear_view(sweep, view, y[item, view], x[item, share])


@serial
def _project_view(sweep: Sweep, view: int, x: np.ndarray, y: np.ndarray) -> None:
    plain, phased = np.zeros(sweep.span, x.dtype), np.zeros(sweep.span, x.dtype)  # Σv, Σphase·v
    ray, cell, fraction = sweep.ray[view], sweep.cell[view], sweep.fraction[view]
    rows, done = sweep.row.shape[1], 0
    for k in range(rows + 1):
        due = sweep.due[view, k] if k < rows else len(ray)
        for n in range(done, due):
            i = cell[n]
            kink = (fraction[n] - 1) * (plain[i] - 2 * plain[i + 1] + plain[i + 2])
            y[ray[n]] = kink + (phased[i] - 2 * phased[i + 1] + phased[i + 2])
        done = due
        if k < rows:
            start, phase = sweep.start[view, k], splat(x, sweep.phase[view, k])
            source = sweep.row[view, k] * (sweep.width + 2 * LANES) + LANES - start
            for j in range(start // LANES * LANES, start + sweep.width, LANES):  # aligned stores
                v = load(x, source + j)
                store(plain, j, load(plain, j) + v)
                store(phased, j, load(phased, j) + phase * v)
    for n in range(len(ray)):
        i = cell[n]
        rise = fraction[n] * (plain[i + 1] - plain[i]) + (phased[i + 1] - phased[i])
        y[ray[n]] += plain[i] + rise


@serial
def _smear_view(sweep: Sweep, view: int, y: np.ndarray, x: np.ndarray) -> None:
    """The transpose of `_project_view`: the same steps backwards."""
    plain, phased = np.zeros(sweep.span, x.dtype), np.zeros(sweep.span, x.dtype)
    ray, cell, fraction = sweep.ray[view], sweep.cell[view], sweep.fraction[view]
    for n in range(len(ray)):
        i, value = cell[n], y[ray[n]]
        plain[i] += (1 - fraction[n]) * value
        plain[i + 1] += fraction[n] * value
        phased[i] -= value
        phased[i + 1] += value
    done = len(ray)
    for k in range(sweep.row.shape[1] - 1, -1, -1):
        due = sweep.due[view, k]
        for n in range(due, done):
            i, value = cell[n], y[ray[n]]
            kink = (fraction[n] - 1) * value
            plain[i] += kink
            plain[i + 1] -= 2 * kink
            plain[i + 2] += kink
            phased[i] += value
            phased[i + 1] -= 2 * value
            phased[i + 2] += value
        done = due
        start, phase = sweep.start[view, k], splat(x, sweep.phase[view, k])
        target = sweep.row[view, k] * sweep.width
        for j in range(0, sweep.width, LANES):
            v = load(plain, start + j) + phase * load(phased, start + j)
            store(x, target + j, load(x, target + j) + v)
