"""A stabilized network, part by part (Evangelista et al. 2023, Proposition 4.1 to 4.2)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor, leading_shape, norm
from wellposed.errors import InputError
from wellposed.methods.network import Network
from wellposed.stability.audit import audit
from wellposed.stability.record import Gain


@dataclass(frozen=True)
class Parts:
    """Of method = network ∘ stabilizer. Only `stabilizer.proven` is a proof."""

    stabilizer: Gain
    lipschitz: float  # the network's own, around the stabilizer's images
    least_error: float  # η, for any network that is no steeper, behind this stabilizer

    @property
    def product(self) -> float:
        """What the two constants found allow the whole method: they multiply."""
        return self.stabilizer.worst * self.lipschitz


def audit_parts(
    method: Network, images: Array, *, noise: float, effort: float = 1, seed: int = 0
) -> Parts:
    """Measure a stabilizer's constant, the network's, and the accuracy that the stabilizer costs.

    For any two images, 2η ≥ ‖x − x′‖ − Lipschitz·‖φ(Ax) − φ(Ax′)‖. Each image is paired with
    itself less what φ nearly hides.
    """
    if not isinstance(method, Network) or method.stabilizer is None or method.applies_operator:
        raise InputError("this needs a network behind a stabilizer, such as stnn")
    A, stabilizer, scale = method.operator, method.stabilizer, method.scale
    x = as_tensor(images, "the set of images").float()
    leading_shape(x, A.image_shape, "the set of images")
    x = x.reshape(-1, 1, *A.image_shape)

    def phi(x: Tensor) -> Tensor:
        return A.scene(stabilizer.solve(A.forward(x)).x)

    def network(z: Tensor) -> Tensor:
        if method.front.start == "stabilizer":
            seen = stabilizer.view(z / scale)
        else:
            seen = Network(A, method.network, 1, {}, replace(method.front, stabilizer=None)).inputs(
                A.forward(z / scale)
            )
        return scale * method.after_front(seen, seen)

    settings = {"trials": 2, "effort": effort, "levels": (), "seed": seed}
    first = audit(stabilizer, A, x, noise=noise, **settings)  # type: ignore[arg-type]
    reach = first.lipschitz * first.budget / math.sqrt(x[0].numel())
    lipschitz = audit(network, data=phi(x), noise=reach, **settings).gain.worst  # type: ignore[arg-type]

    hidden, least = x, 0.0
    with torch.no_grad():
        for _ in range(16):
            hidden = hidden - phi(hidden)
            apart = norm(A.frame(hidden))
            least = max(
                least, float((apart - lipschitz * norm(phi(x) - phi(x - hidden))).max()) / 2
            )
    return Parts(first.gain, lipschitz, least)
