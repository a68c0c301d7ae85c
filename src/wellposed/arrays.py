"""The public edge, where arrays become tensors, and arithmetic on each item of a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.errors import InputError

Array = Any  # a tensor, or anything that NumPy can read
Map = Callable[[Tensor], Tensor]
Shape = tuple[int, ...]


def as_tensor(array: Array, name: str = "the data", *, finite: bool = True) -> Tensor:
    """A float or complex tensor that holds the values exactly. It may share their memory."""
    if not isinstance(array, Tensor):
        array = np.asarray(array)
        if array.dtype.kind not in "biufc":
            raise InputError(f"{name} must hold numbers, not {array.dtype.name}")
        dtype = np.promote_types(array.dtype, np.float32).newbyteorder("=")
        array = torch.from_numpy(np.require(array, dtype, ["C", "W"]))
    elif not array.is_complex() and array.dtype != torch.float64:
        exact = array.is_floating_point() or array.element_size() <= 2
        array = array.to(torch.float32 if exact else torch.float64)
    if array.numel() == 0:
        raise InputError(f"{name} is empty: its shape is {tuple(array.shape)}")
    suspect = finite and not array.detach().sum().isfinite()  # far quicker than looking at each
    if suspect and (bad := int(array.numel() - array.isfinite().sum())):
        remedy = ", or count them as unmeasured with the mask nan" * name.startswith("the data")
        raise InputError(f"{name} has {bad} NaN or infinite values: replace them{remedy}")
    return array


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


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The real inner product of each item, shaped to broadcast against the items."""
    product = (a.conj() * b).real if a.is_complex() else a * b
    return product.sum(tuple(range(1, a.ndim)), keepdim=True)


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


def white_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Unit Gaussian noise, the same on every device. Complex noise has E|e|² = 1."""
    return torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device)


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
