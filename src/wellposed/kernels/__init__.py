"""Tuned loops: `cpu` in Numba, and `gpu` in Triton. Only this package imports either."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from torch import Tensor


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None  # PyTorch's CUDA builds for Linux bring it


def on_triton(like: Tensor) -> bool:
    return like.is_cuda and _has_triton()


def backprojector(like: Tensor) -> Any:
    """The module with FBP's `backproject` and `spread`. Other devices borrow the CPU's."""
    return import_module(f"wellposed.kernels.{'gpu' if on_triton(like) else 'cpu'}.backproject")
