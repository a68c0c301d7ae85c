"""The frequency response of a bank of filters."""

import math

from torch import Tensor
from torch.nn.functional import conv1d, conv2d, conv3d

from wellposed.spaces import Space


def autocorrelation(filters: Tensor) -> Tensor:
    """The kernel of WᵀW, for a bank of filters (count, size, ...) with equal sides."""
    convolution = (conv1d, conv2d, conv3d)[filters.ndim - 2]
    return convolution(filters[None], filters[None], padding=filters.shape[-1] - 1)[0, 0]


def squared_norm_bound(filters: Tensor, samples: int = 128) -> Tensor:
    """A true upper bound on ‖W‖², on an image of any size that is cropped or wraps around.

    Between N even samples, a trigonometric polynomial of degree n rises by at most a factor of
    1/cos(πn/N) along each axis (Ehlich and Zeller 1964).
    """
    rank, degree = filters.ndim - 1, filters.shape[-1] - 1
    sampled = Space((samples,) * rank).transfer(autocorrelation(filters)).real.max()
    return sampled / math.cos(math.pi * degree / samples) ** rank
