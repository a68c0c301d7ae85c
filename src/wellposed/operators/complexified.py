import torch
from torch import Tensor

from wellposed.operators.base import Operator


class Complexified(Operator):
    """An operator from real images to complex data, extended as A(u + iv) = Au + i·Av."""

    complex_data = True

    def __init__(self, A: Operator) -> None:
        super().__init__(A.image_shape, spacing=A.image_space.spacing, complex=True)
        self.A, self.data_shape = A, A.data_shape
        self.norm = A.norm  # so that a regularization weight means the same for both

    def _forward(self, x: Tensor) -> Tensor:
        return self.A.forward(x.real) + 1j * self.A.forward(x.imag)

    def _adjoint(self, y: Tensor) -> Tensor:
        return torch.complex(self.A.adjoint(y), self.A.adjoint(-1j * y))

    def weigh(self, y: Tensor) -> Tensor:
        return self.A.weigh(y)

    @property
    def measured_mask(self) -> Tensor | None:
        return self.A.measured_mask
