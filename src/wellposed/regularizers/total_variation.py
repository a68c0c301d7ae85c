import torch
from torch import Tensor

from wellposed.regularizers.base import SumOfNorms
from wellposed.regularizers.differences import OfDifferences
from wellposed.regularizers.ridge import Ridge


class TotalVariation(OfDifferences):
    """R(x) = Σ ‖(Dx)ₚ‖ over pixels p: isotropic, and joint over the channels. Not smooth."""

    convex = True

    def forward(self, x: Tensor) -> Tensor:
        return self.split.value(x)

    @property
    def split(self) -> SumOfNorms:
        return SumOfNorms(self.D, self.DT, self.shading)


@torch.inference_mode(False)
def rounded_total_variation() -> Ridge:
    """Σ √(1 + ‖Dx‖²) − 1 over a volume. It is smooth, so its solver needs far less memory."""
    with torch.random.fork_rng([]):
        ridge = Ridge(4, 3, rank=3).requires_grad_(False)
    ridge.log_heights.zero_()
    ridge.taps.zero_()
    for axis, neighbor in enumerate([(2, 1, 1), (1, 2, 1), (1, 1, 2)]):
        ridge.taps[axis][neighbor], ridge.taps[axis][1, 1, 1] = 1, -1
    return ridge
