"""What is too dense to measure, such as metal. It is put back into the image afterward."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wellposed.operators import Operator

SHADOWED = 0.97  # of the rays through a pixel


class Blocked(NamedTuple):
    starved: np.ndarray  # the rays that hardly came through
    excess: np.ndarray  # what each ray reads, above the rays beside the shadow


def obstacle(A: Operator, shadow: Blocked) -> Tensor | None:
    """An image of the pixels that block the beam from every side, with the density that would add
    the excess to the starved rays. The true density is higher."""
    starved, excess = shadow
    rays = torch.from_numpy(starved).float()
    blocked, seen = A.adjoint(torch.stack([rays, torch.ones_like(rays)]))
    inside = (blocked > SHADOWED * seen).float()
    chords = A.forward(inside) * rays
    if not chords.any():
        return None
    density = float((chords * torch.from_numpy(excess)).sum() / chords.square().sum())
    return inside * density if density > 0 else None
