"""Quadratic terms that give a convex method a proved gain (docs/guarantees.md).

Here A is scaled to norm 1. A cap adds ½⟨x, Qx⟩ to the objective, and M = AᵀA + Q.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.arrays import norm
from wellposed.operators import Blur, Identity, Operator
from wellposed.operators.fourier import transfer


class Shrink:
    """M = a·I + b·AᵀA, which proves gain ≤ 1/(2√(ab)) for any operator.

    With a + b = 1, what A measures fully is not shrunk at all; an infinite gain is no cap. The
    rest shrinks toward the constant `anchor`. `floor` is the strong convexity of the prior.
    """

    def __init__(self, A: Operator, gain: float, floor: float = 0, anchor: float = 0) -> None:
        self.A, self.floor = A, floor
        self.a, self.b = 0.0, 1.0
        if gain < 1:
            self.a = self.b = 1 / (2 * gain)
        elif math.isfinite(gain) and not isinstance(A, Identity):
            self.a = 1 / (2 * gain * (gain + math.sqrt(gain**2 - 1)))
            self.b = 1 - self.a
        self.anchor = anchor if self.a else 0
        self.circulant = not self.anchor

    @property
    def lowest(self) -> float:
        """A lower bound on the objective's curvature."""
        return self.a + self.floor + self.b * isinstance(self.A, Identity)

    @property
    def gain(self) -> float:
        if isinstance(self.A, Identity):
            return 1 / self.lowest
        return 1 / (2 * math.sqrt(self.lowest * self.b)) if self.lowest else math.inf

    @property
    def measured_gain(self) -> float:
        return 1 / self.b

    def terms(self, x: Tensor, Ax: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """(u, v) such that Qx = u + Aᵀv: the cap shares its adjoint with the data term."""
        return (self.a * x, (self.b - 1) * Ax) if self.a else (0.0, 0.0)

    def spectrum(self) -> Tensor:
        return self.a + self.b * self.A.spectrum

    def slack(self, residual: Tensor, gap: Tensor) -> Tensor:
        return _largest_root(self.lowest, norm(residual).flatten(), gap)


class TowardData:
    """For blur: ½β‖Px − Bx‖², where P crops to the frame and B is the blur with unit sum.

    Constants come back exactly, and an open boundary does not ring. The gain is proved for Px.
    A faint term ½ε‖x − EPx‖² ties the unseen margin to the frame's edge, which E repeats
    outward; without it no slack could be proved.
    """

    measured_gain = 1.0
    anchor = 0.0

    def __init__(self, A: Blur, gain: float) -> None:
        self.A, self.gain, self.circulant = A, gain, A.circulant
        self.kappa = A.norm / float(A.psf.sum())  # B = κ·A
        self.beta = 1 / (4 * gain * (gain - self.kappa))
        self.lowest = self.beta / (1 + self.beta * self.kappa**2)
        self.epsilon = min(self.lowest, 1e-3) / 100

    @staticmethod
    def suits(A: Operator, gain: float) -> bool:
        return isinstance(A, Blur) and 1.01 * A.norm < gain * float(A.psf.sum()) < math.inf

    def terms(self, x: Tensor, Ax: Tensor) -> tuple[Tensor | float, Tensor | float]:
        detail = self.A.frame(x).sub(Ax, alpha=self.kappa).mul_(self.beta)
        if self.A.boundary != "open":
            return detail, -self.kappa * detail
        loose = x.sub(self._extend(self.A.frame(x))).mul_(self.epsilon)
        return self.A.embed(detail - self._gather(loose)).add_(loose), -self.kappa * detail

    def _extend(self, frame: Tensor) -> Tensor:
        return pad(frame, self.A.margins[1] + self.A.margins[0], mode="replicate")

    def _gather(self, scene: Tensor) -> Tensor:
        """Eᵀ."""
        for axis in (-2, -1):
            before, after = self.A.margins[axis]
            first, middle, last = scene.split([before, self.A.data_shape[axis], after], axis)
            scene = middle.clone()
            scene.select(axis, 0).add_(first.sum(axis))
            scene.select(axis, -1).add_(last.sum(axis))
        return scene

    def spectrum(self) -> Tensor:
        blur = transfer(self.A.psf / self.A.psf.sum(), self.A.grid)
        return self.A.spectrum + self.beta * (1 - blur).abs().square()

    def slack(self, residual: Tensor, gap: Tensor) -> Tensor:
        if self.A.boundary == "open":
            margin = residual - self.A.embed(self.A.frame(residual))
            gap = gap + norm(margin).flatten().square() / (4 * self.epsilon)
            residual = self._gather(residual)
        return _largest_root(self.lowest, norm(residual).flatten(), gap)


Cap = Shrink | TowardData


def _largest_root(m: float, r: Tensor, gap: Tensor) -> Tensor:
    """The largest d with m·d² ≤ r·d + gap."""
    if m == 0:
        return torch.full_like(r, math.inf)
    return (r + (r.square() + 4 * m * gap).sqrt()) / (2 * m)
