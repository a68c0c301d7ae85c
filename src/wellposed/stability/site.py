"""One data item under attack. Every evaluation passes here, so every figure is attained."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from wellposed.arrays import Map
from wellposed.stability.subject import Subject, flat

# A small perturbation must win by this much, as rounding flatters it.
FAVOR = 1.02


@dataclass(frozen=True)
class Found:
    value: float = -math.inf
    site: Site | None = None
    perturbation: Tensor | None = None
    image: Tensor | None = None
    unperturbed: Tensor | None = None  # the image without the perturbation


def worst_of(candidates: Iterable[Found]) -> Found:
    """The earlier ones are favored."""
    worst = Found()
    for found in candidates:
        worst = found if found.value > FAVOR * worst.value else worst
    return worst


class Site:
    """Vectors in and out are flat and real. Ratios are not yet multiplied by ‖A‖."""

    def __init__(
        self,
        subject: Subject,
        index: int,
        y: Tensor,
        x: Tensor,
        budget: float,
        truth: Tensor | None = None,
        eta: float = 0,
    ) -> None:
        self.subject, self.index, self.y, self.x = subject, index, y, x
        self.budget, self.eta = budget, eta
        self.bias = None if truth is None else flat(x) - flat(truth)
        # The worst ‖Δx‖/‖e‖ for each share of the budget, and the worst (‖error‖ − η)/‖e‖.
        self.gains = dict.fromkeys(subject.shares, Found())
        self.excess = Found()
        self._transpose: Map | None = None

    @property
    def gain(self) -> Found:
        return worst_of(self.gains.values())

    def as_data(self, e: Tensor) -> Tensor:
        return _shaped(e, self.y)

    def as_image(self, u: Tensor) -> Tensor:
        return _shaped(u, self.x)

    def record(self, perturbed: Tensor, x: Tensor) -> Tensor:
        """Keep a result if it is the worst yet for its size, and return Δx."""
        e, change = perturbed - self.y, flat(x) - flat(self.x)  # e as rounding left it
        if size := float(flat(e).norm()):
            share = min(self.gains, key=lambda share: abs(math.log(size / self.budget / share)))
            if (gain := float(change.norm()) / size) > self.gains[share].value:
                self.gains[share] = Found(gain, self, e, x, self.x)
            if self.bias is not None:
                excess = (float((self.bias + change).norm()) - self.eta) / size
                if excess > self.excess.value:
                    self.excess = Found(excess, self, e, x, self.x)
        return change

    def respond(self, e: Tensor) -> Tensor:
        perturbed = self.y + self.as_data(e)
        return self.record(perturbed, self.subject(perturbed))

    def respond_with_slope(self, e: Tensor) -> tuple[Tensor, Map]:
        """Δx, and the transposed Jacobian at the perturbed data."""
        perturbed = self.y + self.as_data(e)
        x, transpose = self.subject.linearize(perturbed)
        return self.record(perturbed, x), lambda u: flat(transpose(self.as_image(u)))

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
