"""The public edge, where arrays become tensors, and arithmetic on each item of a batch."""

import cmath
import os
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.errors import InputError

Array = Any  # a tensor, or anything that NumPy can read
Map = Callable[[Tensor], Tensor]
Shape = tuple[int, ...]

if hasattr(os, "register_at_fork"):  # a fork has none of OpenMP's threads, and would wait for them
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))

CACHED = 2**18  # values


def as_tensor(array: Array, name: str = "the data", *, finite: bool = True) -> Tensor:
    """A float or complex tensor that holds the values, and may share their memory.

    They are exact, up to float64. What a masked array hides becomes NaN.
    """
    if not isinstance(array, Tensor):
        try:
            hidden, array = hidden_values(array), np.asarray(array)
        except ValueError as error:
            raise InputError(f"{name} is no array: {error}") from error
        if array.dtype.kind not in "biufc":
            raise InputError(f"{name} must hold numbers, not {array.dtype.name}")
        dtype = np.promote_types(array.dtype, np.float32).newbyteorder("=")
        widest = np.dtype(complex if dtype.kind == "c" else float)
        dtype = min(widest, dtype, key=lambda each: each.itemsize)
        if hidden.any():
            array = np.where(hidden, np.nan, array)
        array = torch.from_numpy(np.require(array, dtype, ["C", "W"]))
    elif array.is_complex():
        array = array.resolve_conj().to(torch.promote_types(array.dtype, torch.complex64))
    elif array.dtype != torch.float64:
        exact = array.is_floating_point() or array.element_size() <= 2
        exact |= not has_float64(array.device)
        array = array.to(torch.float32 if exact else torch.float64)
    if array.numel() == 0:
        raise InputError(f"{name} is empty: its shape is {tuple(array.shape)}")
    return checked_finite(array, name) if finite else array


def hidden_values(array: Array) -> Any:
    """The mask of a masked array, or of a list of them, and otherwise NumPy's False."""
    if isinstance(array, list | tuple) and any(map(np.ma.is_masked, array)):
        array = np.ma.stack(array)
    return np.ma.getmask(array)


def checked_finite(array: Tensor, name: str = "the data") -> Tensor:
    suspect = not cmath.isfinite(array.detach().sum().item())  # far quicker than looking at each
    if suspect and (bad := int(array.numel() - array.isfinite().sum())):
        remedy = ", or count them as unmeasured with the mask nan" * name.startswith("the data")
        raise InputError(f"{name} has {bad} NaN or infinite values: replace them{remedy}")
    return array


def white_level(array: Array) -> float:
    """The value of white in an 8-bit or 16-bit image, and otherwise 1."""
    name = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return {"uint8": 255.0, "uint16": 65535.0, ">u2": 65535.0}.get(name, 1.0)


def same_kind(result: Tensor, given: Array) -> Array:
    """NumPy in gives NumPy out."""
    return result if isinstance(given, Tensor) else result.detach().cpu().numpy()


def leading_shape(array: Tensor, shape: Shape, name: str) -> Shape:
    """The batch dimensions of an array that must end in `shape`."""
    count = array.ndim - len(shape)
    if count < 0 or array.shape[count:] != shape:
        raise InputError(f"{name} has shape {tuple(array.shape)}, which does not end in {shape}")
    return tuple(array.shape[:count])


def in_precision(array: Tensor, precision: torch.dtype) -> Tensor:
    """Cast to float32 or float64, or to its complex twin."""
    return array.to(precision.to_complex() if array.is_complex() else precision.to_real())


@cache
def has_float64(device: torch.device) -> bool:
    """Apple's GPUs have not."""
    try:
        torch.zeros((), dtype=torch.float64, device=device)
    except RuntimeError, TypeError:
        return False
    return True


def in_float64(array: Tensor) -> Tensor:
    """Or its complex twin. It moves to the CPU if its device has no such numbers."""
    return in_precision(array if has_float64(array.device) else array.cpu(), torch.float64)


def full_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Turn a caller's autocast and default device off within the function. Solvers and proofs need
    every bit, and keep their tables on the CPU."""

    @wraps(function)
    def precise(*arguments: P.args, **keywords: P.kwargs) -> R:
        if torch.get_default_device().type != "cpu":
            with torch.device("cpu"):
                return precise(*arguments, **keywords)
        for device in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device):
                with torch.autocast(device, enabled=False):
                    return precise(*arguments, **keywords)
        return function(*arguments, **keywords)

    return precise


def real_values(a: Tensor) -> Tensor:
    """As a flat real vector, with each imaginary part after its real one."""
    return (torch.view_as_real(a.resolve_conj()) if a.is_complex() else a).flatten()


def product(a: Tensor, b: Tensor) -> Tensor:
    """The real inner product of each pair of values."""
    return a.real * b.real + a.imag * b.imag if a.is_complex() else a * b


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The real inner product of each item, shaped to broadcast against the items."""
    axes = tuple(range(1, a.ndim))
    if a.is_cpu and a.ndim == 5 and a.shape == b.shape and a.numel() > 8 * CACHED:
        step = max(1, CACHED * a.shape[2] // a.numel())  # slices, whose product stays in the cache
        pairs = zip(a.split(step, 2), b.split(step, 2), strict=True)
        return torch.stack([product(*pair).sum(axes, keepdim=True) for pair in pairs]).sum(0)
    return product(a, b).sum(axes, keepdim=True)


def norm(a: Tensor) -> Tensor:
    return dot(a, a).sqrt()


def ratio(a: Tensor, b: Tensor) -> Tensor:
    """a / b, and 0 where b is not positive."""
    return torch.where(b > 0, a / b, 0)


def magnitude(a: Tensor) -> Tensor:
    """Each item's largest absolute value, or 1 if it is all zero. Flat."""
    largest = a.detach().abs().flatten(1).amax(1)
    return torch.where(largest > 0, largest, 1)


def per_item(values: Tensor, like: Tensor) -> Tensor:
    """One value an item, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def filled(value: float, like: Tensor) -> Tensor:
    """The same real number for each item, shaped to broadcast against `like`."""
    return per_item(like.new_full((len(like),), value, dtype=like.dtype.to_real()), like)


def white_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Unit Gaussian noise, the same on every device. Complex noise has E|e|² = 1."""
    return torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device)


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
