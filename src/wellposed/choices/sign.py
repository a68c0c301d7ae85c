"""Whether the data allows a non-negative image."""

import math

from torch import Tensor
from torch.nn.functional import avg_pool1d, avg_pool2d, avg_pool3d

from wellposed.arrays import magnitude
from wellposed.operators import Operator

BLOCK = 64  # values
ADDED_LIGHT = 0.001  # the share of a picture's light that the constraint may add in denoising


def allows_nonnegative(A: Operator, y: Tensor, noise: float, drift: float) -> bool:
    """Whether hardly any measurement, nor any average of a block, is negative beyond the noise.

    The data's zero may be off by the share `drift` of its peak.
    """
    if not A.keeps_sign:
        return False
    rank = min(len(A.data_shape), 3)
    shape, side = y.shape[-rank:], round(BLOCK ** (1 / rank))
    pool = (avg_pool1d, avg_pool2d, avg_pool3d)[rank - 1]
    blocks = pool(y.reshape(-1, 1, *shape), [min(side, n) for n in shape])
    allowance = drift * float(y.max()) + 1e-6 * float(magnitude(y).max())  # the last for rounding
    if A.is_isometry and blocks.clamp_max(0).sum() < -ADDED_LIGHT * blocks.sum():
        return False
    block_noise = noise * math.sqrt(blocks.numel() / y.numel())
    has_outliers = (y < -5 * noise - allowance).sum() > 1e-4 * y.numel()
    return not (has_outliers or (blocks < -5 * block_noise - allowance).any())
