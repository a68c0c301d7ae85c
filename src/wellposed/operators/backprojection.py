"""Filtered backprojection (Kak and Slaney 1988, chapter 3)."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import pad

from wellposed.arrays import in_precision
from wellposed.operators.pixel_driven import PixelDriven

if TYPE_CHECKING:
    from wellposed.operators.projection import Projection


class FilteredBackprojection:
    """Weight each ray by the angle that it stands for, apply the ramp filter, and backproject.

    For a sample that is wider than the detector, each view fades out over `overhang` more bins.
    """

    def __init__(self, A: Projection, overhang: int) -> None:
        self.interpolation = PixelDriven(A, overhang)
        self.fade = (torch.arange(1, overhang + 1).double() * torch.pi / 2 / (overhang + 1)).cos()
        self.weights = torch.from_numpy(np.deg2rad(_ray_weights(A)))
        self.length = next_fast_len(2 * (A.bins + self.interpolation.margin), real=True)
        # Sampling the ramp in space, not in frequency, keeps the mean level right.
        distance = torch.fft.fftfreq(self.length, 1 / self.length, dtype=torch.float64).round()
        kernel = -(distance % 2) / (torch.pi * distance).square()
        kernel[0] = 1 / 4
        self.ramp = torch.fft.rfft(kernel).real / A.spacing

    def __call__(self, y: Tensor) -> Tensor:
        """Of sinograms with one leading dimension or more."""
        return self.interpolation.adjoint(torch.stack([self.filtered(item) for item in y]))

    def filtered(self, y: Tensor, views: slice = slice(None)) -> Tensor:
        """Of sinograms that hold these views, on the wider detector of `interpolation`."""
        weights, ramp = (
            in_precision(t, y.dtype).to(y.device) for t in (self.weights[views], self.ramp)
        )
        fade, start = self.fade.to(weights), self.interpolation.margin - len(self.fade)
        y = y * weights
        if len(fade):
            y = torch.cat([y[..., :1] * fade.flip(0), y, y[..., -1:] * fade], -1)
        spectrum = torch.fft.rfft(pad(y, (start, self.length - start - y.shape[-1]))) * ramp
        return torch.fft.irfft(spectrum, self.length)[..., : self.interpolation.data_shape[1]]

    @cached_property
    def norm_bound(self) -> float:
        """With W the largest weight of each view, ‖B·ramp·weights‖ ≤ ‖BW‖·‖ramp‖, and for a
        non-negative matrix C, ‖C‖² ≤ max CCᵀ1 (Schur's test)."""
        B, largest = self.interpolation, self.weights.amax(1, keepdim=True)
        ones = torch.ones(B.image_shape, dtype=torch.float64)
        bound = math.sqrt(float(B.adjoint(largest.square() * B.forward(ones)).max()))
        lengthening = math.sqrt(1 + 2 * float(self.fade.square().sum()))
        return bound * float(self.ramp.abs().max()) * lengthening


def _gaps(degrees: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct angles, the gap after each, and which gaps are missing wedges."""
    angles = np.unique(_wrapped(degrees, period))
    gaps = np.diff(angles, append=angles[0] + period)
    others = np.sort(gaps)[-2] if len(gaps) > 1 else period
    return angles, gaps, gaps > max(10, 2.5 * others)


def _wrapped(degrees: np.ndarray, period: float) -> np.ndarray:
    return np.round(degrees % period, 3) % period


def _arcs(degrees: np.ndarray, period: float, fills_wedges: bool = False) -> np.ndarray:
    """Each view's share of the circle: half-way to its neighbors, split among repeats."""
    angles, gaps, missing = _gaps(degrees, period)
    gaps = np.where(missing & (not fills_wedges), np.median(gaps), gaps)
    index = np.searchsorted(angles, _wrapped(degrees, period))
    return ((gaps + np.roll(gaps, 1)) / 2 / np.bincount(index))[index]


def _ray_weights(A: Projection) -> np.ndarray:
    """A ray and its opposite share a weight of 1: smoothly in a short scan (Noo et al. 2002), and
    where the detector reaches further on one side of the axis (Wang 2002)."""
    angles, gaps, missing = _gaps(A.degrees, 360)
    near, far = sorted([A.center, A.bins - 1 - A.center])
    lopsided = gaps.max() < 90 and 0 < near < 0.9 * far
    if math.isinf(A.source_to_axis) and not lopsided:
        return _arcs(A.degrees, 180)[:, None]
    gamma = A.fan_angles
    share = np.array(0.5)
    if lopsided:
        outward = A.offsets / A.bin_width * (1 if A.center == near else -1)
        share = (1 + np.sin(np.pi / 2 * np.clip(outward / near, -1, 1))) / 2
    elif missing.any():
        step, wedge = np.median(gaps), gaps.argmax()
        first, extent = angles[wedge] + gaps[wedge] - step / 2, 360 - gaps[wedge] + step

        def presence(theta: np.ndarray) -> np.ndarray:
            travelled = (theta - first) % 360
            from_end = np.minimum(travelled, extent - travelled)
            return np.sin(np.pi / 2 * np.clip(from_end / max(10, 4 * step), 0, 1)) ** 2

        own = presence(A.degrees[:, None]) + 1e-12
        share = own / (own + presence(A.degrees[:, None] + 180 - 2 * np.rad2deg(gamma)))
    return _arcs(A.degrees, 360, fills_wedges=lopsided)[:, None] * share * np.cos(gamma)
