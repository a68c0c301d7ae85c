"""One data item under attack. Every evaluation passes here, so every figure is attained."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from wellposed.arrays import Map
from wellposed.stability.subject import Subject, flat


@dataclass(frozen=True)
class Found:
    value: float = -math.inf
    index: int = 0
    perturbation: Tensor | None = None
    image: Tensor | None = None


class Site:
    """Vectors in and out are flat and real. Ratios are not yet multiplied by ‖A‖."""

    def __init__(
        self, subject: Subject, index: int, y: Tensor, x: Tensor, truth: Tensor | None, eta: float
    ) -> None:
        self.subject, self.index, self.y, self.x, self.eta = subject, index, y, x, eta
        self.bias = None if truth is None else flat(x) - flat(truth)
        self.gain = self.excess = Found()  # ‖Δx‖/‖e‖, and (‖error‖ − η)/‖e‖
        self._transpose: Map | None = None

    def as_data(self, e: Tensor) -> Tensor:
        return _shaped(e, self.y)

    def as_image(self, u: Tensor) -> Tensor:
        return _shaped(u, self.x)

    def record(self, perturbed: Tensor, x: Tensor, favor: float = 1) -> Tensor:
        """Keep a result if it is the worst yet (by a factor `favor`), and return Δx."""
        e, change = perturbed - self.y, flat(x) - flat(self.x)  # e as rounding left it
        if size := float(flat(e).norm()):
            if (gain := float(change.norm()) / size) > favor * self.gain.value:
                self.gain = Found(gain, self.index, e, x)
            if self.bias is not None:
                excess = (float((self.bias + change).norm()) - self.eta) / size
                if excess > self.excess.value:
                    self.excess = Found(excess, self.index, e, x)
        return change

    def respond(self, e: Tensor, favor: float = 1) -> Tensor:
        perturbed = self.y + self.as_data(e)
        return self.record(perturbed, self.subject(perturbed), favor)

    def respond_with_slope(self, e: Tensor, favor: float = 1) -> tuple[Tensor, Map]:
        """Δx, and the transposed Jacobian at the perturbed data."""
        perturbed = self.y + self.as_data(e)
        x, transpose = self.subject.linearize(perturbed)
        return self.record(perturbed, x, favor), lambda u: flat(transpose(self.as_image(u)))

    def transpose(self, u: Tensor) -> Tensor:
        """The transposed Jacobian at the unperturbed data."""
        if self._transpose is None:
            self._transpose = self.subject.linearize(self.y)[1]
        return flat(self._transpose(self.as_image(u)))

    def release(self) -> None:
        """Free the autograd graph that `transpose` holds."""
        self._transpose = None


def _shaped(vector: Tensor, like: Tensor) -> Tensor:
    if like.is_complex():
        vector = torch.view_as_complex(vector.reshape(-1, 2).contiguous())
    return vector.reshape(like.shape).to(like.dtype)
