"""The filtered backprojection of a cone beam (Feldkamp, Davis and Kress 1984)."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from wellposed.kernels import plain_cones
from wellposed.operators.linear import Linear
from wellposed.operators.resampling import Resampling
from wellposed.operators.volume_beam import VolumeBeam

PART = 2**24  # values of the projections that are filtered, and then backprojected


class FDK:
    """Turn each view upright, and treat each row as a fan whose rays are a little too long.

    A voxel that projects beyond the detector's rows reads the last one.
    """

    def __init__(self, A: VolumeBeam, overhang: int) -> None:
        self.image_shape, self.data_shape = A.image_shape, A.data_shape
        self.fan = A.plane.filtered_backprojection(overhang)
        self.length, self.heights = self.fan.length, A.heights(range(A.rows))
        self.cosines, self.turning = A.cosines(range(A.rows), A.plane), None
        if A.tilt:
            rows, bins = np.indices(A.data_shape[1:])
            places = A.turned(rows, bins, back=True)
            self.turning = Resampling(A.data_shape[1:], places)

    def __call__(self, y: Tensor) -> Tensor:
        """Of projections with one leading dimension or more."""
        items = y.reshape(-1, *self.data_shape)
        x = Linear.apply(items, self._forward, self._transposed)
        return x.view(*y.shape[:-3], *self.image_shape)

    def _forward(self, y: Tensor) -> Tensor:
        return self.of_views(lambda views: y[:, views])

    def of_views(self, read: Callable[[slice], Tensor]) -> Tensor:
        """`read` gives a few views at a time, as (batch, views, rows, bins)."""
        count, rows, bins = self.data_shape
        step, x = max(1, PART // (rows * bins)), None
        for views in (slice(k, min(k + step, count)) for k in range(0, count, step)):
            y = self._filtered(read(views), views)
            x = y.new_zeros(len(y), *self.image_shape) if x is None else x
            if y.is_cpu:
                from wellposed.kernels.cpu.cone import backproject
            else:
                backproject = plain_cones.backproject
            backproject(self.fan.interpolation.views[views], self.heights, y, x)
        assert x is not None
        return x

    def _filtered(self, y: Tensor, views: slice) -> Tensor:
        cosines, step = self.cosines.to(y.dtype).to(y.device), max(1, 2**18 // y[0, 0].numel())
        result = y.new_empty(*y.shape[:-1], self.fan.interpolation.data_shape[1])
        for k in range(0, y.shape[1], step):  # so few that they stay in the cache
            part = y[:, k : k + step]
            upright = part if self.turning is None else self.turning.forward(part)
            own = slice(views.start + k, views.start + k + part.shape[1])
            filtered = self.fan.filtered((upright * cosines).transpose(1, 2), own)
            result[:, k : k + step] = filtered.transpose(1, 2)
        return result

    def _transposed(self, x: Tensor) -> Tensor:
        pixel_map, bins = self.fan.interpolation.views, self.fan.interpolation.data_shape[1]
        spread = plain_cones.spread(pixel_map, self.heights, x, bins)
        with torch.enable_grad():
            y = x.new_zeros(len(x), *self.data_shape, requires_grad=True)
            return torch.autograd.grad(self._filtered(y, slice(0, y.shape[1])), y, spread)[0]

    @cached_property
    def norm_bound(self) -> float:
        """The fan's, times the root of the most that all slices take of one row."""
        places, most = self.heights.rows_of_slices(), 0.0
        for layer in places:
            below, share = layer.astype(int), layer % 1
            taken = np.bincount(np.append(below, below + 1), np.append(1 - share, share))
            most = max(most, taken.max())
        turning = 1 if self.turning is None else self.turning.norm_bound
        return self.fan.norm_bound * most**0.5 * turning
