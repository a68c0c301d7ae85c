"""Checks that a regularizer's value is what a solver would minimize."""

import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from wellposed.arrays import Shape, seeded
from wellposed.errors import InputError
from wellposed.spaces import Space

if TYPE_CHECKING:
    from wellposed.regularizers.base import Regularizer


def check_shortcuts(R: Regularizer, base: type[Regularizer], shape: Shape) -> None:
    """A subclass that changes `forward` must not inherit a gradient or a split for the old one."""
    ancestors = type(R).__mro__

    def depth(name: str) -> int:
        return next(k for k, ancestor in enumerate(ancestors) if name in vars(ancestor))

    def is_inherited(name: str) -> bool:
        return depth("forward") < depth(name) < ancestors.index(base)

    def refuse_unless(agrees: bool, shortcut: str) -> None:
        if not agrees:
            raise InputError(
                f"{type(R).__name__} has its own forward, but the {shortcut} of its parent class: "
                "override both, or subclass Regularizer"
            )

    if is_inherited("split") and R.split is not None:
        x = _probe(R, Space(shape))
        refuse_unless(_agree(R.split.value(x), R(x)), "split")
    if is_inherited("gradient"):
        x = _probe(R, Space(shape))
        refuse_unless(_agree(R.gradient(x), base.gradient(R, x)), "gradient")


@torch.no_grad()
def check_phase(R: Regularizer, shape: Shape) -> None:
    """The global phase of a complex image is arbitrary, so a prior must not depend on it."""
    x = _probe(R, Space(shape, complex=True))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of imaginary parts that it drops
            value, turned = R(x), R(x * (0.6 + 0.8j))
        suits = not value.is_complex() and _agree(value, turned)
    except RuntimeError:  # PyTorch refuses many operations on complex values
        suits = False
    if not suits:
        raise InputError(
            f"{type(R).__name__} is no prior for complex images, which needs a real value that "
            "does not depend on the global phase: use convex, sharp, tv or tikhonov"
        )


def _probe(R: Regularizer, space: Space) -> Tensor:
    like = next(R.parameters(), torch.zeros(1))
    return space.random(1, seeded(0), like.dtype)[:, None].to(like.device)


def _agree(a: Tensor, b: Tensor) -> bool:
    return bool((a - b).norm() <= 1e-4 * b.norm())
