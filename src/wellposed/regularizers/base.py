import math
from typing import Any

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
    tolerance, iterations = 3e-4, 3000  # where a solver stops, unless it is told
    settings: dict[str, Any]  # the constructor's arguments, if it can be saved
    smooth = False  # whether the gradient has no jumps, so that L-BFGS can follow it
    quadratic = False  # whether the gradient is linear
    circulant = False  # whether the gradient is exactly the convolution that `spectrum` gives
    strong_convexity = 0.0  # an m for which R(x) − ½m‖x‖² is convex

    def weak_convexity(self, shape: Shape) -> float:
        """A proved ρ for which R(x) + ½ρ‖x‖² is convex on images of this shape."""
        return 0 if self.convex else math.inf

    def prepared(self, like: Tensor) -> "Regularizer":
        """The same penalty, made ready for many calls on such images with fixed parameters."""
        return self

    def gradient(self, x: Tensor) -> Tensor:
        return torch.func.grad(lambda x: self(x).sum())(x)

    def hessian(self, x: Tensor) -> Map:
        """v -> ∇²R(x)·v."""
        if self.quadratic:
            return self.gradient
        product = torch.func.vjp(lambda x: Regularizer.gradient(self, x), x)[1]
        return lambda v: product(v)[0]

    @torch.no_grad()
    def spectrum(self, grid: Shape) -> Tensor:
        """A convolution near the Hessian on nearly flat images, as an `rfft2`, to precondition.

        This default regresses the gradient on faint noise, which works at corners too.
        """
        like, size = next(self.parameters(), torch.zeros(1)), self.probe_size
        noise = 0.02 * torch.randn(max(1, 256 // size), 1, size, size, generator=seeded(0)).to(like)
        response = self.gradient(0.3 + noise) - self.gradient(0.3 - noise)
        probe = torch.fft.rfft2(2 * noise)
        kernel = torch.fft.irfft2(
            (torch.fft.rfft2(response) / probe.sgn()).mean((0, 1)) / probe.abs().mean((0, 1))
        )
        taper = 1 - torch.arange(-7, 8).abs() / 8
        near = kernel.roll((7, 7), (0, 1))[:15, :15].cpu().double() * taper * taper[:, None]
        return transfer(near, grid).abs()

    @property
    def probe_size(self) -> int:
        return 64

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        """For an optimizer: the parameters, each with a step size to suit its scale."""
        return [{"params": list(self.parameters()), "lr": rate}]

    def constrain(self) -> None:
        """Bring the parameters back into their range after a training step."""


def planes(x: Tensor) -> Tensor:
    """Each channel as an image of its own, laid out for fast convolution."""
    return x.flatten(0, 1)[:, None].contiguous(memory_format=torch.channels_last)
