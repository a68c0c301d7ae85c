"""A trained network as a reconstructor, and its file."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wellposed.methods.base import Reconstructor
from wellposed.methods.models import write_model
from wellposed.methods.pseudo_inverse import PseudoInverse
from wellposed.networks.primal_dual import LearnedPrimalDual
from wellposed.operators import Operator
from wellposed.solvers import Solution


class Network(Reconstructor):
    """x = scale·network(A†y/scale), channel by channel. It takes data in its training's units."""

    def __init__(
        self, A: Operator, network: torch.nn.Module, scale: float, training: dict[str, Any]
    ) -> None:
        super().__init__(A)
        self.network, self.scale, self.training = network, scale, training
        self.inverse = PseudoInverse(A)

    def solve(self, y: Tensor) -> Solution:
        self.network.to(y.device)
        data = (y.flatten(0, 1)[:, None] / self.scale).to(
            torch.complex64 if y.is_complex() else torch.float32
        )
        extra = (data, self.operator) if isinstance(self.network, LearnedPrimalDual) else ()
        x = self.network(self.inverse.adjoint(data), *extra).to(y.dtype.to_real()) * self.scale
        return Solution.exact(x.reshape(*y.shape[:2], *self.operator.image_shape))

    def save(self, path: str | Path) -> None:
        write_model(path, self.network, {"scale": self.scale, "training": self.training})
