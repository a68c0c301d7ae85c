"""A data term that gives a volume's coarse haze no more weight than it needs (docs/guarantees.md).

A wide-field microscope passes haze thousands of times as strongly as detail. Least squares would
then fit the haze far more exactly than any PSF is known, and would take a solver just as long.
"""

import math
from typing import Any

import torch
from torch import Tensor

from wellposed.arrays import dot
from wellposed.errors import InputError
from wellposed.operators import Blur, Operator
from wellposed.spaces import Space


class Tempered:
    """The cap ½a‖x‖², with the data term ½⟨r, Tr⟩ of the residual r.

    T filters each plane, so that the data term's curvature stays near `ceiling` or below it. As
    0 ≤ T ≤ I, the gain is at most 1/(2√a). The constant `haze` is taken from the data first.
    """

    circulant, measured_gain = False, None
    anchor: complex = 0

    def __init__(
        self, A: Operator, ceiling: float, gain: float, strong_convexity: float, haze: float = 0
    ) -> None:
        blur = A.unweighted
        if not isinstance(blur, Blur) or blur.psf.ndim != 3:
            raise InputError("a ceiling is for the blur of a volume")
        self.A, self.ceiling, self.haze = A, ceiling, haze
        self.a = max(0, 1 / (2 * gain) ** 2 - strong_convexity)
        self.lowest = self.a + strong_convexity
        self.gain = 1 / (2 * math.sqrt(self.lowest)) if self.lowest else math.inf
        self._in_projection = blur.psf.sum(0) / A.norm
        self._parts: dict[Any, tuple[Tensor, ...]] = {}

    def _passed(self, plane: Space) -> Tensor:
        """T's spectrum. Of all frequencies along z, zero has the most curvature."""
        curvature = plane.transfer(self._in_projection).abs().square()
        return self.ceiling / curvature.clamp_min(self.ceiling)

    @torch.inference_mode(False)
    def _removal(self, like: Tensor) -> tuple[Tensor, ...]:
        """I − T, on the few cosines down and across that it touches, and those cosines."""
        if (key := (like.dtype, like.device)) not in self._parts:
            rows, columns = self.A.data_shape[1:]
            removed = 1 - self._passed(Space((2 * rows, 2 * columns)))[:rows, :columns]
            down, across = (1 + max(each.tolist(), default=0) for each in removed.nonzero().T)
            parts = removed[:down, :across], _cosines(down, rows), _cosines(across, columns)
            self._parts[key] = tuple(part.to(like) for part in parts)
        return self._parts[key]

    def temper(self, residual: Tensor) -> Tensor:
        """T·residual."""
        removed, down, across = self._removal(residual)
        coefficients = down @ (residual @ across.T)
        return (down.T @ (removed * coefficients) @ -across).add_(residual)

    def terms(self, x: Tensor, Ax: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """`Objective` adds a·x itself."""
        return 0.0, 0.0

    def spectrum(self) -> Tensor:
        return self.a + self.A.spectrum * self._passed(Space(self.A.grid[1:]))

    def squared_dual_norm(self, r: Tensor) -> Tensor:
        return dot(r, r).flatten() / self.lowest


def _cosines(count: int, length: int) -> Tensor:
    """The first rows of the orthogonal cosine transform."""
    orders = torch.arange(count, dtype=torch.float64)[:, None]
    rows = torch.cos(math.pi * orders * (torch.arange(length) + 0.5) / length)
    return rows / rows.norm(dim=1, keepdim=True)
