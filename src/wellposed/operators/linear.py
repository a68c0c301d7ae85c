"""Derivatives of every order, and `torch.func`, for a linear map that autograd cannot follow."""

import inspect
from typing import Any

import torch
from torch import Tensor

from wellposed.arrays import Map


class Linear(torch.autograd.Function):
    """The derivative of a linear map is the map, and its transpose is the adjoint.

    Both maps take tensors with one leading dimension.
    """

    @staticmethod
    def forward(x: Tensor, apply: Map, transpose: Map) -> Tensor:  # type: ignore[override]
        return apply(x.detach())

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _, context.function, context.transpose = inputs

    @staticmethod
    def backward(context: Any, y: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return Linear.apply(y, context.transpose, context.function), None, None

    @staticmethod
    def jvp(context: Any, x: Tensor, *_: Any) -> Tensor:  # type: ignore[override]
        return Linear.apply(x, context.function, context.transpose)

    @staticmethod
    def vmap(  # type: ignore[override]
        _: Any, axes: tuple[int, ...], x: Tensor, apply: Map, transpose: Map
    ) -> tuple[Tensor, int]:
        """The mapped axis joins the batch."""
        x = x.movedim(axes[0], 0)
        return Linear.apply(x.flatten(0, 1), apply, transpose).unflatten(0, x.shape[:2]), 0


# PyTorch asks for this signature at every call, and working it out is a tenth of a small blur.
Linear.forward.__signature__ = inspect.signature(Linear.forward)  # type: ignore[attr-defined]
