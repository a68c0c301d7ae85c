"""Which of many slices stands for them all."""

from collections.abc import Iterable

import torch
from torch import Tensor

from wellposed.arrays import real_values

SAMPLED_SLICES = 9  # settings are chosen on the most detailed of these


def sampled_slices(count: int) -> slice:
    """A few slices that are spread over a volume."""
    step = -(-count // SAMPLED_SLICES)
    return slice((count - 1) % step // 2, None, step)


def typical_slice(slices: Tensor) -> int:
    """The index of the sampled slice that shows the most."""
    sampled = sampled_slices(len(slices))
    return range(len(slices))[sampled][busiest(slices[sampled])]


def busiest(items: Iterable[Tensor]) -> int:
    """The index of the item that shows the most."""
    spreads = [real_values(item).double().nan_to_num(0, 0, 0).std() for item in items]
    return int(torch.stack(spreads).argmax())
