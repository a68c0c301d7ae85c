import torch
from torch import Tensor

from wellposed.arrays import Map, Shape, seeded
from wellposed.operators.fourier import transfer


class Regularizer(torch.nn.Module):
    """A penalty R(x), one value an image.

    A smooth subclass needs only `forward`: autograd gives the rest, and overriding it is for
    speed. Certificates rest on `convex`, so set it only where convexity is a theorem.
    """

    convex = False
    quadratic = False  # whether the gradient is linear
    circulant = False  # whether the gradient is exactly the convolution that `spectrum` gives
    strong_convexity = 0.0  # an m for which R(x) − ½m‖x‖² is convex

    def gradient(self, x: Tensor) -> Tensor:
        return torch.func.grad(lambda x: self(x).sum())(x)

    def hessian(self, x: Tensor) -> Map:
        """v -> ∇²R(x)·v."""
        if self.quadratic:
            return self.gradient
        product = torch.func.vjp(lambda x: Regularizer.gradient(self, x), x)[1]
        return lambda v: product(v)[0]

    def spectrum(self, grid: Shape) -> Tensor:
        """A convolution near the Hessian on flat images, as an `rfft2`. It only preconditions."""
        like = next(self.parameters(), torch.zeros(1))
        flat = 1e-3 * torch.randn(1, 1, 33, 33, generator=seeded(0)).to(like)
        impulse = torch.zeros_like(flat)
        impulse[..., 16, 16] = 1
        return transfer(self.hessian(flat)(impulse)[0, 0].detach().cpu(), grid).abs()
