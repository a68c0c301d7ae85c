import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wellposed.arrays import Map, Shape, seeded
from wellposed.regularizers.checks import check_phase, check_shortcuts
from wellposed.spaces import Space, corner, outer

REACH = 7  # pixels, of the convolution that stands in for a Hessian


@dataclass(frozen=True)
class SumOfNorms:
    """The penalty Σ ‖(Kx)ₚ‖ over pixels p, where the norm runs across the channels of Kx."""

    K: Map
    KT: Map
    weights: Tensor | None = None  # of the pixels, if they differ: (1, 1, ...)

    def value(self, x: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(self.K(x), dim=1, keepdim=True)
        return self.weigh(norms).flatten(1).sum(1)

    def weigh(self, values: Tensor) -> Tensor:
        return values if self.weights is None else values * self.weights.to(values)


class Regularizer(torch.nn.Module):
    """A penalty R(x), one value an image, on tensors (batch, channels, ...).

    A smooth subclass needs only `forward`: autograd gives the rest, and overriding it is for
    speed. Certificates rest on `convex`, so set it only where convexity is a theorem. One that
    takes only planes says `rank = 2`, and then serves volumes too.
    """

    convex = False
    rank: int | None = None  # of the images that `forward` takes; None for any
    tolerance, iterations = 3e-4, 3000  # where a solver stops, unless it is told
    settings: dict[str, Any]  # the constructor's arguments, if it can be saved
    smooth = False  # whether the gradient has no jumps, so that L-BFGS can follow it
    quadratic = False  # whether the gradient is linear
    circulant = False  # whether the gradient is exactly the convolution that `spectrum` gives
    strong_convexity = 0.0  # an m for which R(x) − ½m‖x‖² is convex
    scale_follows_noise = False  # whether it acts on small steps, and not on the image's levels
    descent: tuple[float, int] | None = None  # a step and a count, if it must not be minimized
    colors: Tensor | None = None  # if `spectrum` has one for each plane: from channels to planes

    def on(self, space: Space) -> Regularizer:
        """This penalty for the images of a space. It shares the parameters."""
        from wellposed.regularizers.over_planes import OverPlanes

        probe_shape = (self.probe_size,) * 2 if self.rank == 2 else (5,) * space.rank
        check_shortcuts(self, Regularizer, probe_shape)
        if space.complex:
            check_phase(self, probe_shape if self.rank else space.shape)
        return OverPlanes(self, space) if self.rank == 2 and space.rank != 2 else self

    def shaded(self, shading: Tensor) -> Regularizer:
        """This penalty for noise that is so many times its usual size at each place.

        `shading` is (1, planes, rows, columns), where one plane may stand for all. A penalty that
        cannot follow it stays as it is.
        """
        return self

    @property
    def split(self) -> SumOfNorms | None:
        """The same penalty in a form that needs no gradient. Its `spectrum` is then that of KᵀK."""
        return None

    def weak_convexity(self, shape: Shape) -> float:
        """A proved ρ for which R(x) + ½ρ‖x‖² is convex on images of this shape."""
        return 0 if self.convex else math.inf

    def prepared(self, like: Tensor) -> Regularizer:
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
        """A convolution near the Hessian on nearly flat images, as an `rfftn`, to precondition.

        This default regresses the gradient on faint noise, which works at corners too.
        """
        like, rank = next(self.parameters(), torch.zeros(1)), len(grid)
        size = self.probe_size if rank < 3 else 2 * REACH + 2
        probe = Space((size,) * rank)
        noise = 0.02 * torch.randn(max(1, 256 // size), 1, *probe.shape, generator=seeded(0))
        noise = noise.to(like)
        response = self.gradient(0.3 + noise) - self.gradient(0.3 - noise)
        given = probe.fft(2 * noise)
        regressed = (probe.fft(response) / given.sgn()).mean((0, 1)) / given.abs().mean((0, 1))
        kernel = probe.ifft(regressed).roll((REACH,) * rank, probe.axes)
        near = corner(kernel, (2 * REACH + 1,) * rank).cpu().double()
        taper = 1 - torch.arange(-REACH, REACH + 1).abs() / (REACH + 1)
        return Space(grid).transfer(near * outer([taper] * rank)).abs()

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
