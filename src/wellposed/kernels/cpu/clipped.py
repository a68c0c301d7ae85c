"""Vᵀclip(Wx), for the certified network, whose float64 PyTorch convolves slowly."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.kernels.cpu.jit import inlined, prange, serial, threaded
from wellposed.kernels.cpu.simd import LANES, element, load, splat, store

STRIP = 16  # rows to a task: more than a filter has, so that strips two apart never meet


def clipped_back(x: Tensor, analysis: Tensor, synthesis: Tensor) -> Tensor:
    """Of images (..., rows, columns), with the filters (count, size, size) of W and of V.

    Responses are clipped to ±1, and exist only where a filter lies inside the image.
    """
    images = x.reshape(-1, *x.shape[-2:]).contiguous()
    out = torch.zeros_like(images)
    banks = (each.to(x).contiguous().numpy() for each in (analysis, synthesis.transpose(0, 1)))
    _all_strips(images.numpy(), *banks, out.numpy())
    return out.view(x.shape)


@threaded
def _all_strips(x: np.ndarray, W: np.ndarray, V: np.ndarray, out: np.ndarray) -> None:
    rows = x.shape[1] - W.shape[1] + 1
    strips = -(-rows // STRIP)
    for parity in range(2):
        count = (strips + 1 - parity) // 2
        for task in prange(len(x) * count):
            item, index = divmod(np.int64(task), count)
            top = (2 * index + parity) * STRIP
            bottom = min(top + STRIP, rows) + W.shape[1] - 1
            _strip(x[item, top:bottom], W, V, out[item, top:bottom])


@inlined
def _sum(weights: np.ndarray, row: int, source: np.ndarray, at: int, offsets: Any) -> Any:
    """Σₜ weights[row, t]·source[at + offsets[t] + lane]."""
    total = splat(source, 0)
    for t in range(len(offsets)):
        weight = splat(source, element(weights, row * len(offsets) + t))
        total = total + weight * load(source, at + element(offsets, t))
    return total


@serial
def _strip(x: np.ndarray, W: np.ndarray, V: np.ndarray, out: np.ndarray) -> None:
    count, size = W.shape[:2]
    rows, width = x.shape
    stride = width + 3 * LANES
    padded = np.zeros((rows, stride), x.dtype)
    padded[:, :width] = x
    responses = np.zeros((count, stride), x.dtype)  # each after LANES zeros
    line = np.empty(stride, x.dtype)
    window = np.array([r * stride + c for r in range(size) for c in range(size)])
    senders = np.array([k * stride + LANES - c for k in range(count) for c in range(size)])
    image, sent, analysis, synthesis = padded.ravel(), responses.ravel(), W.ravel(), V.ravel()
    for r in range(rows - size + 1):
        for k in range(count):
            for c in range(0, width, LANES):
                store(line, c, _sum(analysis, k, image, r * stride + c, window))
            clipped = responses[k, LANES:]
            for c in range(width - size + 1):
                clipped[c] = min(max(line[c], -1), 1)
        for down in range(size):
            for c in range(0, width, LANES):
                store(line, c, _sum(synthesis, down, sent, c, senders))
            target = out[r + down]
            for c in range(width):
                target[c] += line[c]
