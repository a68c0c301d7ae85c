from torch import Tensor

from wellposed.arrays import Shape
from wellposed.regularizers.base import Regularizer
from wellposed.regularizers.differences import differences, differences_spectrum


class TotalVariation(Regularizer):
    """R(x) = Σ ‖(Dx)ₚ‖ over pixels p: isotropic, and joint over the channels. Not smooth."""

    convex = True

    def forward(self, x: Tensor) -> Tensor:
        return differences(x).norm(dim=1).flatten(1).sum(1)

    def spectrum(self, grid: Shape) -> Tensor:
        return differences_spectrum(grid)
