"""The smooth part of one variational problem, in units that make the image of order 1."""

from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.ndimage import grey_closing
from torch import Tensor

from wellposed.arrays import Map, dot, magnitude, per_item, ratio
from wellposed.methods.caps import Cap
from wellposed.noise.colors import mixed
from wellposed.operators import Operator
from wellposed.regularizers import Regularizer

FAINT = 0.03  # the share of the data's weight below which a pixel counts as unseen
UNEVEN = 0.3  # that below which a pixel needs a preconditioner of its own
NARROW = 4  # pixels across a hole


@dataclass(frozen=True)
class Objective:
    """½‖Ax − y‖²/‖A‖² + cap + weight·scale²·R(x/scale), with x, y and scale in `unit`s.

    Each item has its own unit, so float32 neither overflows nor underflows on any data.
    """

    A: Operator
    cap: Cap
    regularizer: Regularizer
    weight: float
    unit: Tensor
    scale: Tensor
    target: Tensor  # y/‖A‖
    like: Tensor  # has the shape, the type and the device of the images
    pull: Tensor | None  # Q·anchor
    lower: Tensor | None  # the bound of a constraint, if it is not zero

    @classmethod
    def of(
        cls,
        cap: Cap,
        regularizer: Regularizer,
        weight: float,
        scale: float,
        y: Tensor,
        unit: Tensor,
        lower: Tensor | None = None,
    ) -> Objective:
        A = cap.A
        like = y.new_ones((), dtype=A.image_space.dtype(y.dtype)).expand(
            *y.shape[:2], *A.image_shape
        )
        pull = None
        if cap.anchor:
            flat = like * (cap.anchor / unit)
            u, v = cap.terms(flat, A.forward(flat) / A.norm)
            pull = u + A.adjoint(v) / A.norm if isinstance(v, Tensor) else None
        target = (y / per_item(unit, y)).div_(A.norm)
        if cap.haze:
            target -= A.weigh(cap.haze / A.norm / unit)
        ready = regularizer.prepared(like)
        lower = None if lower is None else lower.to(unit) / unit
        return cls(A, cap, ready, weight, unit, scale / unit, target, like, pull, lower)

    def is_above_bound(self, x: Tensor) -> Tensor:
        return x > (0 if self.lower is None else self.lower)

    def filter(self, response: Tensor) -> Map:
        """A convolution, whose response may differ between the planes of the regularizer."""
        convolve = self.A.grid_space.filter(response, self.like)
        if (colors := self.regularizer.colors) is None:
            return convolve
        colors = colors.to(self.like)
        return lambda x: mixed(colors.T, convolve(mixed(colors, x)))

    def curvature(self, v: Tensor) -> Tensor:
        """(AᵀA + Q)v."""
        return self.cap.curvature(v, None)

    def data_gradient(self, x: Tensor) -> Tensor:
        gradient = self.cap.curvature(x, self.target)
        return gradient if self.pull is None else gradient - self.pull

    def gradient(self, x: Tensor) -> Tensor:
        gradient = self.data_gradient(x)
        return gradient.addcmul_(
            self.weight * self.scale, self.regularizer.gradient(x / self.scale)
        )

    def hessian(self, x: Tensor) -> Map:
        prior = self.regularizer.hessian(x / self.scale)
        return lambda v: self.curvature(v).add_(prior(v), alpha=self.weight)

    def flat(self) -> Tensor:
        """The constant image that fits the data best. Solvers that start from zero ring."""
        return best_constant(self.A, self.target * self.A.norm)

    @cached_property
    def cover(self) -> Tensor | None:
        """The data's weight on each pixel, where some pixels are unseen: an open margin, a hole."""
        if self.A.circulant or not self.A.is_local:
            return None
        ones = torch.ones_like(self.like[:1, :1])
        cover = (self.A.adjoint(self.A.forward(ones)).real / self.A.norm**2).clamp(0, 1)
        return cover if cover.min() < UNEVEN else None

    def _cover_of_wide_holes(self) -> Tensor | None:
        """`cover` with the narrow holes closed, as the prior ties those to the data around them."""
        if self.cover is None or self.A.measured_mask is None:
            return self.cover
        closed = grey_closing(self.cover[0, 0].numpy(force=True), NARROW + 1)
        return torch.from_numpy(closed).to(self.cover) if closed.min() < UNEVEN else None

    def inverse(self, prior: Tensor, penalty: float = 0) -> Map:
        """The preconditioner: the FFT inverse of AᵀA + Q + penalty·cover + prior."""
        data = self.cap.spectrum().to(prior) + penalty
        if not (self.A.circulant and self.regularizer.circulant):
            prior = prior + 1e-7
        if self.A.spectrum_leaks:
            prior = prior + FAINT
        response = torch.where(data + prior > 1e-14, 1 / (data + prior), 0)
        seen = self.filter(response)
        if (cover := self._cover_of_wide_holes()) is None:
            return seen
        # Where only the prior acts, steps can be far longer. A second filter adds the difference.
        window = (FAINT / (cover + FAINT) * (1 - cover)).sqrt()
        unseen = self.filter(1 / (FAINT * data + prior) - response)
        return lambda r: seen(r).addcmul_(window, unseen(window * r))


def unit_of(A: Operator, y: Tensor) -> Tensor:
    """For each item, the peak of Aᵀy/‖A‖², shaped to broadcast against its image."""
    size = per_item(magnitude(y), y)
    backprojection = A.adjoint(y / size) / A.norm
    return per_item(magnitude(backprojection) * size.flatten() / A.norm, backprojection)


def best_constant(A: Operator, y: Tensor) -> Tensor:
    """For each item and channel of y, the constant image x that minimizes ‖Ax − y‖."""
    ones, targets = A.image_space.ones(y), y.flatten(0, 1) / A.norm
    response = A.forward(ones)[0] / A.norm
    seen = dot(response, response).view(())
    level = dot(response, targets)
    if A.image_space.complex:
        level = torch.complex(level, dot(A.forward(1j * ones)[0] / A.norm, targets))
    level = level.view(*y.shape[:2], *[1] * A.image_space.rank)
    return ones * ratio(level, seen * (seen > 1e-6 * ones.numel()))
