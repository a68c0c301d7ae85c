from torch import Tensor

from wellposed.regularizers.base import SumOfNorms
from wellposed.regularizers.differences import OfDifferences


class TotalVariation(OfDifferences):
    """R(x) = Σ ‖(Dx)ₚ‖ over pixels p: isotropic, and joint over the channels. Not smooth."""

    convex = True

    def forward(self, x: Tensor) -> Tensor:
        return self.split.value(x)

    @property
    def split(self) -> SumOfNorms:
        return SumOfNorms(self.D, self.DT, self.shading)
