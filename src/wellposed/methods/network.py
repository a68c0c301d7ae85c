"""A trained network as a reconstructor, and its file."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wellposed.arrays import in_float64, in_precision
from wellposed.errors import InputError
from wellposed.layout import Layout
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate, checked_floor
from wellposed.methods.models import write_model
from wellposed.methods.pseudo_inverse import PseudoInverse
from wellposed.methods.rounding import rounding
from wellposed.methods.stabilizers import stabilizer
from wellposed.networks.certified import Certified
from wellposed.networks.primal_dual import LearnedPrimalDual
from wellposed.operators import Operator
from wellposed.solvers import Callback, Solution

STARTS = ("pseudo-inverse", "data", "stabilizer")


@dataclass(frozen=True)
class Front:
    """What a network sees: A†y, the data y itself, or a stabilizer's image φ(y).

    A stabilizer before one of the first two replaces y by Aφ(y), so that a network keeps the kind
    of input that it was trained on. Under a periodic blur, the input is wrapped by `halo` pixels.
    A network of several `channels` sees them together.
    """

    start: str = "pseudo-inverse"
    stabilizer: str | None = None
    halo: int = 0
    channels: int = 1

    def __post_init__(self) -> None:
        if self.start not in STARTS or (self.start == "stabilizer" and not self.stabilizer):
            raise InputError(f"a network starts from one of {', '.join(STARTS)}, not {self.start}")


class Network(Reconstructor):
    """x = scale·network(front(y)/scale), in the units of its training.

    Of an open blur's scene, it returns the frame if `frame` is set or that is all it sees. A
    network that has a certificate and a `floor` is evaluated in float64.
    """

    def __init__(
        self,
        A: Operator,
        network: torch.nn.Module,
        scale: float,
        training: dict[str, Any],
        front: Front = Front(),
        frame: bool = False,
        *,
        floor: float = math.inf,
    ) -> None:
        super().__init__(A)
        self.network, self.scale, self.training, self.front = network, scale, training, front
        self.stabilizer = stabilizer(front.stabilizer, A) if front.stabilizer else None
        self.frame = frame or front.start != "pseudo-inverse"
        self.floor = checked_floor(floor)
        self.applies_operator = isinstance(network, LearnedPrimalDual) or (
            isinstance(network, Certified) and Certified.applies(A)
        )

    @cached_property
    def layout(self) -> Layout:
        """A color network's channels come right before each item's own axes."""
        ranks = len(self.operator.data_shape), self.operator.image_space.rank
        return Layout.plain(*ranks, None if self.front.channels == 1 else -1 - ranks[0])

    @cached_property
    def _inverse(self) -> PseudoInverse:
        return PseudoInverse(self.operator)

    def inputs(self, y: Tensor) -> Tensor:
        """The front's result, for data (batch, channels, ...)."""
        if self.stabilizer is not None:
            x = self.stabilizer.solve(y).x
            if self.front.start == "stabilizer":
                return self.stabilizer.view(x)
            y = self.operator.forward(self.operator.scene(x))
        return y if self.front.start == "data" else self._inverse.adjoint(y)

    def after_front(self, z: Tensor, y: Tensor) -> Tensor:
        """The network's image, from its input z and the data, all divided by the scale."""
        A, halo = self.operator, self.front.halo
        self.network.to(z.device)
        precision = next(self.network.parameters(), z).dtype
        if type(self.network) is not Certified or z.dtype != torch.float64:
            z, y = in_precision(z, precision), in_precision(y, precision)
        if self.applies_operator:
            return self.network(z, y, A)
        if not (halo and A.wraps_around):
            return self.network(z)
        down, across = (torch.arange(-halo, n + halo, device=z.device) % n for n in z.shape[-2:])
        wrapped = z.index_select(-2, down).index_select(-1, across)
        return self.network(wrapped)[..., halo:-halo, halo:-halo]

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        if self.certificate is None or (self.floor == math.inf and not with_slack):
            return Solution.exact(self._evaluate(y))
        assert self.stabilizer is not None
        exact = in_float64(y)
        x = in_precision(self._evaluate(exact), y.dtype).to(y.device)
        slack = rounding(x)
        if self.stabilizer.as_variational():  # whose error passes through unamplified
            rough = self.stabilizer.solve(
                exact.flatten(0, 1)[:, None] / self.scale, with_slack=True
            )
            assert rough.slack is not None
            slack = slack + self.scale * rough.slack.view(len(y), -1).norm(dim=1)
        return Solution.exact(x).loosened(slack).within(self.allowed_slack)

    def _evaluate(self, y: Tensor) -> Tensor:
        A, channels = self.operator, self.front.channels
        if channels not in (1, y.shape[1]):
            raise InputError(f"this network takes {channels} channels, not {y.shape[1]}")
        data = y.reshape(-1, channels, *y.shape[2:]) / self.scale
        x = self.after_front(self.inputs(data), data)
        x = x.to(A.image_space.dtype(y.dtype)) * self.scale
        expected = (len(data), channels, *A.image_shape)
        if x.shape != expected and not (A.has_margin and x.shape == data.shape):
            raise InputError(f"the network returns shape {tuple(x.shape)}, not {expected}")
        x = x if self.frame else A.scene(x)
        return x.reshape(*y.shape[:2], *x.shape[2:])

    @cached_property
    def certificate(self) -> Certificate | None:
        start = self.stabilizer and self.front.start == "stabilizer" and self.stabilizer.certificate
        if type(self.network) is not Certified or not isinstance(start, Certificate):
            return None
        return replace(
            start,
            gain=max(start.gain, self.network.max_gain),
            reason="the network alternates 1-Lipschitz layers with exact steps that keep this gain",
            measured_gain=None,
            floor=self.floor,
        )

    def save(self, path: str | Path) -> None:
        header = {"scale": self.scale, "training": self.training, "front": asdict(self.front)}
        like = next(self.network.parameters(), torch.zeros(()))
        y = torch.zeros(2, self.front.channels, *self.operator.data_shape)
        example = in_precision(self.inputs(self.operator.as_data(y)), like.dtype)
        write_model(path, self.network, header, example.contiguous())
