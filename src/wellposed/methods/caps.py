"""Quadratic terms that give a convex method a proved gain (docs/guarantees.md).

Here A is scaled to norm 1. A cap adds ½⟨x, Qx⟩ to the objective, and M = AᵀA + Q.
"""

import math
from abc import ABC, abstractmethod

from torch import Tensor
from torch.nn.functional import pad

from wellposed.arrays import dot
from wellposed.operators import Blur, Operator
from wellposed.operators.mirror import pad_widths


class Cap(ABC):
    """It may also change the data term, as `Tempered` does."""

    A: Operator
    circulant: bool  # whether Q is a periodic convolution if A is one
    lowest: float  # a lower bound on the objective's curvature
    gain: float
    measured_gain: float | None = None  # that of Ax, if one is proved
    anchor: complex = 0  # the constant image toward which it shrinks
    haze: float = 0  # a constant that is taken from the data

    def temper(self, residual: Tensor) -> Tensor:
        """As the data term weighs it."""
        return residual

    @abstractmethod
    def terms(self, x: Tensor, Ax: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """(u, v) such that Qx = u + Aᵀv: the cap shares its adjoint with the data term."""

    def curvature(self, x: Tensor, target: Tensor | None) -> Tensor:
        """Mx − Aᵀ·target. Subtracting before the adjoint keeps float32 accurate."""
        misfit = self.A.forward(x, traced=False) / self.A.norm
        direct, through = self.terms(x, misfit)
        if target is not None:
            misfit -= target
        if isinstance(through, Tensor):
            misfit += through
        return self.A.adjoint(misfit.div_(self.A.norm), traced=False) + direct

    @abstractmethod
    def spectrum(self) -> Tensor:
        """Of the convolution nearest to M."""

    def squared_dual_norm(self, r: Tensor) -> Tensor:
        """For each item, an upper bound on ⟨r, M⁻¹r⟩."""
        return dot(r, r).flatten() / self.lowest


class Shrink(Cap):
    """M = a·I + b·AᵀA, which proves gain ≤ 1/(2√(ab)) for any operator.

    With a + b = 1, what A measures fully is not shrunk at all; an infinite gain is no cap. The
    rest shrinks toward the constant `anchor`. `strong_convexity` is that of the weighted prior.
    """

    def __init__(
        self, A: Operator, gain: float, strong_convexity: float = 0, anchor: complex = 0
    ) -> None:
        self.A, self.a, self.b = A, 0.0, 1.0
        if gain < 1:
            self.a = self.b = 1 / (2 * gain)
        elif math.isfinite(gain) and not A.is_isometry:
            self.a = 1 / (2 * gain * (gain + math.sqrt(gain**2 - 1)))
            self.b = 1 - self.a
        self.anchor = anchor if self.a else 0
        self.circulant = not self.anchor
        everywhere = self.a + strong_convexity
        self.lowest = everywhere + self.b * A.least_singular_value**2
        self.measured_gain = 1 / self.b
        if A.is_isometry:
            self.gain = 1 / self.lowest
        else:
            self.gain = 1 / (2 * math.sqrt(everywhere * self.b)) if everywhere else math.inf

    def terms(self, x: Tensor, Ax: Tensor) -> tuple[Tensor | float, Tensor | float]:
        return (self.a * x, (self.b - 1) * Ax) if self.a else (0.0, 0.0)

    def spectrum(self) -> Tensor:
        return self.a + self.b * self.A.spectrum


class TowardData(Cap):
    """For blur: ½β‖Px − Bx‖², where P crops to the frame and B is the blur with unit sum.

    Constants come back exactly, and an open boundary does not ring. The gain is proved for Px.
    A faint term ½ε‖x − EPx‖² ties the unseen margin to the frame's edge, which E repeats
    outward; without it no slack could be proved.
    """

    A: Blur
    measured_gain = 1.0

    def __init__(self, A: Blur, gain: float) -> None:
        self.A, self.gain, self.circulant = A, gain, A.circulant
        self.kappa = A.norm / float(A.psf.sum())  # B = κ·A
        self.beta = 1 / (4 * gain * (gain - self.kappa))
        self.lowest = self.beta / (1 + self.beta * self.kappa**2)
        self.epsilon = min(self.lowest, 0.01) / 3

    def terms(self, x: Tensor, Ax: Tensor) -> tuple[Tensor | float, Tensor | float]:
        detail = self.A.frame(x).sub(Ax, alpha=self.kappa).mul_(self.beta)
        if not self.A.has_margin:
            return detail, -self.kappa * detail
        loose = x.sub(self._extend(self.A.frame(x))).mul_(self.epsilon)
        return self.A.embed(detail - self._gather(loose)).add_(loose), -self.kappa * detail

    def _extend(self, frame: Tensor) -> Tensor:
        return pad(frame, pad_widths(self.A.margins), mode="replicate")

    def _gather(self, scene: Tensor) -> Tensor:
        """Eᵀ."""
        for axis in self.A.image_space.axes:
            before, after = self.A.margins[axis]
            first, middle, last = scene.split([before, self.A.data_shape[axis], after], axis)
            scene = middle.clone()
            scene.select(axis, 0).add_(first.sum(axis))
            scene.select(axis, -1).add_(last.sum(axis))
        return scene

    def spectrum(self) -> Tensor:
        blur = self.A.grid_space.transfer(self.A.psf / self.A.psf.sum())
        return self.A.spectrum + self.beta * (1 - blur).abs().square()

    def squared_dual_norm(self, r: Tensor) -> Tensor:
        if not self.A.has_margin:
            return dot(r, r).flatten() / self.lowest
        in_margin, in_frame = r - self.A.embed(self.A.frame(r)), self._gather(r)
        total = dot(in_frame, in_frame) / self.lowest + dot(in_margin, in_margin) / self.epsilon
        return total.flatten()


def cap_for(A: Operator, gain: float, strong_convexity: float, anchor: complex, frame: bool) -> Cap:
    """The gentlest cap that proves this gain, for the image or only for its `frame`."""
    uncapped = Shrink(A, math.inf, strong_convexity)
    if gain >= uncapped.gain * (1 - 1e-12):
        return uncapped
    all_seen = frame or not A.has_margin
    if isinstance(A, Blur) and all_seen and gain * float(A.psf.sum()) > 1.01 * A.norm:
        return TowardData(A, gain)
    return Shrink(A, gain, strong_convexity, anchor)
