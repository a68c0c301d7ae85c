"""Which of many items stands for them all."""

from collections.abc import Iterable

import torch
from torch import Tensor

from wellposed.arrays import in_float64, real_values


def busiest(items: Iterable[Tensor]) -> int:
    """The index of the item that shows the most."""
    spreads = [in_float64(real_values(item)).nan_to_num(0, 0, 0).std() for item in items]
    return int(torch.stack(spreads).argmax())
