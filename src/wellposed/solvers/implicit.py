"""Differentiation through a solver, in memory that does not grow with its iterations."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from wellposed.arrays import Map


def implicit(x: Tensor, gradient: Tensor, solve_hessian: Map) -> Tensor:
    """The minimizer x, with the derivative that the implicit function theorem gives it.

    `gradient` is the objective's gradient at the fixed x, traced through the data and the
    parameters θ. It stays zero as θ moves, so dx = −H⁻¹·(∂gradient/∂θ)·dθ.
    """
    return _Implicit.apply(x, gradient, solve_hessian)


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, gradient: Tensor, solve_hessian: Map) -> Tensor:
        context.solve_hessian = solve_hessian
        return x.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, v: Tensor) -> tuple[None, Tensor, None]:  # type: ignore[override]
        return None, -context.solve_hessian(v), None
