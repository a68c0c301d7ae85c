"""The input-convex network of ACR and ACR-SC (Mukherjee, Schönlieb and Burger 2021)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import celu, conv2d, leaky_relu, softplus

from wellposed.errors import InputError
from wellposed.operators.mirror import mirror
from wellposed.regularizers.base import Regularizer, planes

SLOPE = 0.2
SIZE = 5


class InputConvex(Regularizer):
    """R(x) = Σ_p (U·z_L)_p, with z₀ = σ(W₀x + b₀) and z_{k+1} = σ(U_k z_k + W_{k+1}x + b_{k+1}).

    Convex for any parameters: every U is clamped at zero where it is used, and σ is convex and
    increasing. σ is the leaky ReLU with its corner rounded over `smoothing`; 0 is the paper's.
    The sum over pixels, where the paper has a mean, makes weights independent of the size.

    With `filters`, it is ACR: plus the L1 norm of that many 7×7 filters, and a squared norm.
    Solves stop at `tolerance`: sharp corners keep the gradient large after the image has settled.
    """

    convex, rank = True, 2
    iterations = 300

    def __init__(
        self,
        channels: int = 48,
        layers: int = 10,
        filters: int = 0,
        smoothing: float = 0,
        tolerance: float = 3e-3,
    ) -> None:
        super().__init__()
        if channels < 2 or channels % 2 or not smoothing >= 0:
            raise InputError("an input-convex network needs an even count of channels")
        self.settings = {
            "channels": channels,
            "layers": layers,
            "filters": filters,
            "smoothing": smoothing,
            "tolerance": tolerance,
        }
        self.smoothing, self.tolerance = smoothing, tolerance
        taps = torch.randn(layers + 1, channels // 2, 1, SIZE, SIZE) / SIZE
        taps = taps - taps.mean((-2, -1), keepdim=True)
        # Pairs of opposite filters start the network off as a sum of absolute values.
        self.inputs = nn.Parameter(torch.cat([taps, -taps], 1))
        self.biases = nn.Parameter(torch.zeros(layers + 1, channels))
        self.hidden = nn.Parameter(torch.rand(layers, channels, channels, SIZE, SIZE))
        self.output = nn.Parameter(2 * torch.rand(1, channels, SIZE, SIZE))
        self.fan_in = channels * SIZE**2
        self.bank = nn.Parameter(torch.randn(filters, 1, 7, 7) / 7) if filters else None
        self.strengths = nn.Parameter(torch.tensor([-1.0, -7.0])) if filters else None

    def _sigma(self, z: Tensor) -> Tensor:
        return (
            z.lerp(celu(z, self.smoothing), 1 - SLOPE) if self.smoothing else leaky_relu(z, SLOPE)
        )

    def forward(self, images: Tensor) -> Tensor:
        x = planes(images)
        inputs, biases = self.inputs.to(x), self.biases.to(x)
        hidden, output = (U.to(x).clamp_min(0) / self.fan_in for U in (self.hidden, self.output))
        padded = mirror(x, ((SIZE // 2,) * 2,) * 2)
        z = self._sigma(conv2d(padded, inputs[0], biases[0]))
        for U, W, b in zip(hidden, inputs[1:], biases[1:], strict=True):
            z = self._sigma(conv2d(z, U, padding=SIZE // 2) + conv2d(padded, W, b))
        # The last convolution is summed over all pixels, so only its total matters.
        value = z.sum((2, 3)) @ output.sum((0, 2, 3)) * 4
        if self.bank is not None and self.strengths is not None:
            sparse, square = softplus(self.strengths.to(x))
            bank = self.bank.to(x)
            responses = conv2d(x, bank - bank.mean((2, 3), keepdim=True))
            value = value + sparse * (responses.square() + self.smoothing**2 + 1e-20).sqrt().mean(
                1
            ).sum((1, 2))
            value = value + square * x.square().sum((1, 2, 3))
        return value.view(len(images), -1).sum(1)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        """U is stored times its fan-in, and biases shift responses as small as the noise."""
        factors = {"hidden": 3, "output": 3, "biases": 0.1}
        return [
            {"params": [p], "lr": rate * factors.get(name, 1)}
            for name, p in self.named_parameters()
        ]

    @torch.no_grad()
    def constrain(self) -> None:
        """Keep clamped weights at the edge of their range, where they still get a gradient."""
        self.hidden.clamp_(min=0)
        self.output.clamp_(min=0)
