from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wellposed.arrays import Map, Shape
from wellposed.noise.colors import mixed
from wellposed.regularizers.base import Regularizer
from wellposed.spaces import Space


class Term(NamedTuple):
    regularizer: Regularizer
    weight: float
    scale: float


class InPlanes(Regularizer):
    """R(x) = Σ weight·scale²·regularizer(p/scale), with a term for each plane p of colors·x.

    So a photo's faint color differences get a prior of their own. `colors` is orthogonal.
    """

    colors: Tensor
    rank, smooth = 2, True

    def __init__(self, colors: Tensor, terms: Sequence[Term]) -> None:
        super().__init__()
        self.colors, self.terms = colors, list(terms)
        self.convex = all(term.regularizer.convex for term in terms)
        self.tolerance = min(term.regularizer.tolerance for term in terms)

    def on(self, space: Space) -> Regularizer:
        return self

    def shaded(self, shading: Tensor) -> InPlanes:
        own = shading.expand(-1, len(self.terms), -1, -1)
        return self._changed(lambda k, R: R.shaded(own[:, k : k + 1]))

    def prepared(self, like: Tensor) -> InPlanes:
        return self._changed(lambda _, R: R.prepared(like[:, :1]))

    def _changed(self, change: Callable[[int, Regularizer], Regularizer]) -> InPlanes:
        terms = [Term(change(k, R), *rest) for k, (R, *rest) in enumerate(self.terms)]
        return InPlanes(self.colors, terms)

    def _planes(self, x: Tensor) -> Sequence[Tensor]:
        """Each over its scale."""
        scales = self.colors.new_tensor([term.scale for term in self.terms])
        return mixed(self.colors / scales[:, None], x).split(1, 1)

    def _joined(self, derivatives: list[Tensor]) -> Tensor:
        factors = self.colors.new_tensor([term.weight * term.scale for term in self.terms])
        return mixed(self.colors.T * factors, torch.cat(derivatives, 1))

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.terms, self._planes(x), strict=True)
        return torch.stack([weight * scale**2 * R(p) for (R, weight, scale), p in pairs]).sum(0)

    def gradient(self, x: Tensor) -> Tensor:
        pairs = zip(self.terms, self._planes(x), strict=True)
        return self._joined([term.regularizer.gradient(plane) for term, plane in pairs])

    def hessian(self, x: Tensor) -> Map:
        pairs = zip(self.terms, self._planes(x), strict=True)
        products = [term.regularizer.hessian(plane) for term, plane in pairs]
        return lambda v: self._joined(
            [H(p) for H, p in zip(products, self._planes(v), strict=True)]
        )

    def spectrum(self, grid: Shape) -> Tensor:
        return torch.stack([weight * R.spectrum(grid) for R, weight, _ in self.terms])

    def weak_convexity(self, shape: Shape) -> float:
        return max(weight * R.weak_convexity(shape) for R, weight, _ in self.terms)
