from typing import TYPE_CHECKING

from torch import Tensor

from wellposed.kernels import backprojector, launched
from wellposed.operators.base import Operator

if TYPE_CHECKING:
    from wellposed.operators.projection import Projection


class PixelDriven(Operator):
    """The operator whose adjoint is FBP's backprojection, on a detector widened by `margin`.

    A's own adjoint would leave moiré wherever bins are wider than pixels. The wider detector
    covers the whole image, whose corners need the filtered projections' tails.
    """

    keeps_sign = True

    def __init__(self, A: Projection, least_margin: int = 0) -> None:
        super().__init__(A.image_shape)
        reach = A.radius / (1 - A.radius / A.source_to_axis) / A.spacing
        reach += max(-A.center, A.center - A.bins)
        self.margin = int(max(min(reach, 4 * A.bins), least_margin)) + 3
        self.data_shape = (len(A.degrees), A.bins + 2 * self.margin)

        self.views = A.pixel_map(self.margin)

    def _forward(self, x: Tensor) -> Tensor:
        return launched(lambda: backprojector(x).spread(self.views, x, self.data_shape), x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return launched(lambda: backprojector(y).backproject(self.views, y, self.image_shape), y)
