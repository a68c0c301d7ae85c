"""Stand-ins for the values of a sinogram that were not measured."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Map

WIDEST = 3  # neighboring bins that may be faulty together


@dataclass(frozen=True)
class Bridging:
    """A linear map that interpolates along the detector. A view with no value at all gets zeros.

    Indices count a sinogram's values.
    """

    holes: Tensor
    ends: Tensor  # (holes, 2): the nearest measured value on each side
    shares: Tensor  # of those

    @classmethod
    def of(cls, gaps: np.ndarray) -> Bridging:
        bins = gaps.shape[1]
        view, place = gaps.nonzero()
        holes, known = view * bins + place, np.flatnonzero(~gaps)
        known = np.concatenate([[-1], known, [gaps.size]])
        following = np.searchsorted(known, holes)
        ends = np.stack([known[following - 1], known[following]], 1)
        closeness = (ends // bins == view[:, None]) / np.abs(ends - holes[:, None])
        shares = closeness / closeness.sum(1, keepdims=True).clip(1e-30)
        return cls(*map(torch.from_numpy, (holes, ends.clip(0, gaps.size - 1), shares)))

    def __call__(self, sinograms: Tensor) -> Tensor:
        holes, ends = self.holes.to(sinograms.device), self.ends.to(sinograms.device)
        values = sinograms.flatten(-2).index_fill(-1, holes, 0)  # a hole may hold NaN
        means = (values[..., ends] * self.shares.to(values)).sum(-1)
        return values.index_copy(-1, holes, means).view(sinograms.shape)


def bridged(sinogram: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    return Bridging.of(gaps)(torch.tensor(sinogram)).numpy() if gaps.any() else sinogram


@dataclass(frozen=True)
class LayerFillings:
    """A linear map that fills the holes of some layers of a volume, each by its own map."""

    fillings: Mapping[int, Map]
    axis: int  # along which the layers are counted

    def __call__(self, volumes: Tensor) -> Tensor:
        volumes = volumes.clone()
        for index, fill in self.fillings.items():
            layer = volumes.select(self.axis, index)
            layer.copy_(fill(layer))
        return volumes
