import math

import numpy as np
from torch import Tensor

from wellposed.operators.base import Operator
from wellposed.operators.fan import FanBeam
from wellposed.operators.projection import Projection


class PixelDriven(Operator):
    """The operator whose adjoint is FBP's backprojection, on a detector widened by `margin`.

    A's own adjoint would leave moiré wherever bins are wider than pixels. The wider detector
    covers the whole image, whose corners need the filtered projections' tails.
    """

    keeps_sign = True

    def __init__(self, A: Projection) -> None:
        super().__init__(A.image_shape)
        source = A.source_to_axis if isinstance(A, FanBeam) else math.inf
        radius = math.hypot(*A.image_shape) / 2 * A.pixel_size
        reach = radius / (1 - radius / source) / A.spacing + max(-A.center, A.center - A.bins)
        self.margin = int(min(max(reach, 0), 4 * A.bins)) + 3
        self.data_shape = (len(A.degrees), A.bins + 2 * self.margin)

        sin, cos = np.sin(np.deg2rad(A.degrees)), np.cos(np.deg2rad(A.degrees))
        r0, c0 = ((n - 1) / 2 for n in A.image_shape)
        along = A.pixel_size * np.stack([-sin, cos, r0 * sin - c0 * cos], 1)
        toward = A.pixel_size * np.stack([cos, sin, -r0 * cos - c0 * sin], 1)
        depth = [0, 0, 1] - toward / source
        self.views = np.hstack([along / A.spacing + (A.center + self.margin) * depth, depth])

    def _forward(self, x: Tensor) -> Tensor:
        from wellposed.kernels.cpu.backproject import spread

        return self._run(spread, x, self.data_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        from wellposed.kernels.cpu.backproject import backproject

        return self._run(backproject, y, self.image_shape)

    def _run(self, kernel: object, source: Tensor, shape: tuple[int, ...]) -> Tensor:
        from wellposed.kernels.cpu.jit import use_torch_threads

        use_torch_threads()
        result = source.new_zeros(len(source), *shape, device="cpu")
        kernel(self.views, source.cpu().contiguous().numpy(), result.numpy())  # type: ignore[operator]
        return result.to(source.device)
