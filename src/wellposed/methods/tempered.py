"""A data term that gives a volume's coarse detail no more weight than it needs.

A wide-field microscope passes haze thousands of times as strongly as detail, and a scanner passes
outlines a hundred times as strongly. Least squares would fit those far more exactly than any
instrument is known, and would take a solver just as long.
"""

import math
from typing import Any

import torch
from torch import Tensor

from wellposed.errors import InputError
from wellposed.methods.caps import Cap
from wellposed.operators import Operator
from wellposed.spaces import corner


class Tempered(Cap):
    """The cap ½a‖x‖², with the data term ½⟨r, Tr⟩ of the residual r.

    T filters each plane or each row of the data, so that the data term's curvature stays near
    `ceiling` or below it. As 0 ≤ T ≤ I, the gain is at most 1/(2√a) (docs/guarantees.md). The
    constant `haze` is taken from the data first.
    """

    circulant = False

    def __init__(
        self, A: Operator, ceiling: float, gain: float, strong_convexity: float, haze: float = 0
    ) -> None:
        if not A.can_be_tempered:
            raise InputError("a ceiling is for the blur or the projection of a volume")
        self.A, self.ceiling, self.haze = A, ceiling, haze
        self.a = max(0, 1 / (2 * gain) ** 2 - strong_convexity)
        self.lowest = self.a + strong_convexity
        self.gain = 1 / (2 * math.sqrt(self.lowest)) if self.lowest else math.inf
        self._parts: dict[Any, tuple[Tensor, ...]] = {}

    def _passed(self, curvature: Tensor) -> Tensor:
        return self.ceiling / curvature.clamp_min(self.ceiling)

    @torch.inference_mode(False)
    def _removal(self, like: Tensor) -> tuple[Tensor, ...]:
        """I − T, on the few cosines that it touches, and those cosines along each of its axes."""
        if (key := (like.dtype, like.device)) not in self._parts:
            removed = 1 - self._passed(self.A.unweighted.curvature_of_cosines())
            counts = [1 + max(each.tolist(), default=0) for each in removed.nonzero().T]
            parts = corner(removed, counts), *map(_cosines, counts, removed.shape, strict=True)
            self._parts[key] = tuple(part.to(like.dtype).to(like.device) for part in parts)
        return self._parts[key]

    def temper(self, residual: Tensor) -> Tensor:
        """T·residual."""
        removed, *down, across = self._removal(residual)
        coarse = residual @ across.T
        for cosines in down:
            coarse = cosines @ coarse
        coarse = removed * coarse
        for cosines in down:
            coarse = cosines.T @ coarse
        return (coarse @ -across).add_(residual)

    def terms(self, x: Tensor, Ax: Tensor) -> tuple[Tensor | float, Tensor | float]:
        return self.a * x, 0.0

    def curvature(self, x: Tensor, target: Tensor | None) -> Tensor:
        """In place, which spares a copy of the volume."""
        misfit = self.A.forward(x, traced=False) / self.A.norm
        if target is not None:
            misfit -= target
        misfit = self.temper(misfit.div_(self.A.norm))
        return self.A.adjoint(misfit, traced=False).add_(x, alpha=self.a)

    def spectrum(self) -> Tensor:
        """Of all frequencies along z, zero has the most curvature."""
        return self.a + self.A.spectrum * self._passed(self.A.spectrum[0])


def _cosines(count: int, length: int) -> Tensor:
    """The first rows of the orthogonal cosine transform."""
    orders = torch.arange(count, dtype=torch.float64)[:, None]
    rows = torch.cos(math.pi * orders * (torch.arange(length) + 0.5) / length)
    return rows / rows.norm(dim=1, keepdim=True)
