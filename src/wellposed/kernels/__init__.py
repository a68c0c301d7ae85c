"""Tuned loops: `cpu` in Numba, and `gpu` in Triton. Only this package imports either."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

_without_triton: set[torch.device] = set()  # where it has failed


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None  # PyTorch's CUDA builds for Linux bring it


def _suits_triton(like: Tensor) -> bool:
    return like.is_cuda and _has_triton()


def on_triton(like: Tensor) -> bool:
    return _suits_triton(like) and like.device not in _without_triton


def launched(step: Callable[[], Tensor], like: Tensor) -> Tensor:
    """Run a step that asks `on_triton` which kernels to take.

    Triton launches on the current device, which need not be the tensor's. It needs a C compiler
    and a recent GPU, so if it fails, the step runs again without it.
    """
    if not on_triton(like):
        return step()
    try:
        with torch.cuda.device(like.device if like.is_cuda else -1):
            return step()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        _without_triton.add(like.device)
        cause = str(error).strip().partition("\n")[0]
        warnings.warn(f"slower kernels are used, as Triton's failed: {cause}", stacklevel=2)
        return step()


def backprojector(like: Tensor) -> Any:
    """The module with FBP's `backproject` and `spread`. Other devices borrow the CPU's."""
    return import_module(f"wellposed.kernels.{'gpu' if on_triton(like) else 'cpu'}.backproject")
