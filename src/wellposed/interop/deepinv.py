"""deepinv: its physics as our operator, its models in our audit, and our priors in its solvers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wellposed.api.result import Result
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.variational import Variational
from wellposed.operators import CustomOperator, Identity, Operator


def from_deepinv(physics: Any, image_shape: Sequence[int]) -> Operator:
    """`physics.A` on one channel. Calling the physics itself would add noise.

    The adjoint comes from autograd, because some of deepinv's own are only approximate.
    """
    return CustomOperator(lambda x: physics.A(x[None, None])[0].squeeze(0), image_shape)


class _WithPhysics(torch.nn.Module):
    def __init__(self, model: Any, physics: Any) -> None:
        super().__init__()
        self.model, self.physics = model, physics

    def forward(self, y: Tensor) -> Tensor:
        return self.model(y, self.physics)


def deepinv_method(model: Any, physics: Any) -> torch.nn.Module:
    """y -> model(y, physics), for `audit` with images (N, 1, rows, columns)."""
    return _WithPhysics(model, physics)


def deepinv_prior(method: Any) -> Any:
    """The term weight·R(x) of a variational method, or of a result, as a `deepinv.optim.Prior`.

    With deepinv's L2 data term, λ = ‖A‖² gives our objective, less its cap and its constraint.
    """
    from deepinv.optim import Prior

    part = method.method.parts[0] if isinstance(method, Result) else method
    ours = part.as_variational() if isinstance(part, Reconstructor) else None
    if ours is None:
        raise InputError("only a variational method has a prior")
    R, weight, scale = ours.regularizer, ours.weight, ours.scale

    class WellposedPrior(Prior):
        def grad(self, x: Tensor, *_: Any, **__: Any) -> Tensor:
            if R.split is not None:
                raise InputError("total variation has no gradient: use a proximal solver")
            return weight * scale * R.gradient(x / scale)

        def prox(self, x: Tensor, *_: Any, gamma: float = 1, **__: Any) -> Tensor:
            A = Identity(x.shape[2:], complex=x.is_complex())
            return Variational(A, R, weight * float(gamma), scale=scale).solve(x).x

    return WellposedPrior(lambda x, *_, **__: weight * scale**2 * R(x / scale))
