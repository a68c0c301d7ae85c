"""The contract of an operator, and all that follows from a forward map and its adjoint."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.linalg import eigh_tridiagonal
from torch import Tensor

from wellposed.arrays import (
    Array,
    Map,
    Shape,
    as_tensor,
    dot,
    leading_shape,
    norm,
    same_kind,
    seeded,
    white_noise,
)
from wellposed.errors import InputError
from wellposed.operators.fourier import fast_shape, transfer

LARGEST_IMAGE = 2**28  # pixels


class Operator(ABC):
    """A linear, immutable map y = A(x) from real images. Leading dimensions are a batch.

    A subclass gives `_forward` and `_adjoint` on tensors with one leading dimension. It gets
    derivatives of every order, the norm and a preconditioner from here.
    """

    data_shape: Shape
    keeps_sign = False  # whether non-negative images always give non-negative data
    complex_data = False
    circulant = False  # whether A is a periodic convolution, so that `spectrum` is exact

    def __init__(self, image_shape: Sequence[int]) -> None:
        if len(image_shape) != 2 or any(n < 1 or n != int(n) for n in image_shape):
            raise InputError(f"an image's shape is (rows, columns), not {tuple(image_shape)}")
        self.image_shape = (int(image_shape[0]), int(image_shape[1]))
        if self.image_shape[0] * self.image_shape[1] > LARGEST_IMAGE:
            raise InputError(f"an image of {self.image_shape} is past the limit of 16384² pixels")

    @abstractmethod
    def _forward(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _adjoint(self, y: Tensor) -> Tensor: ...

    def __call__(self, image: Array) -> Array:
        return same_kind(self.forward(as_tensor(image, "the image", finite=False)), image)

    def T(self, data: Array) -> Array:
        """The exact adjoint."""
        return same_kind(self.adjoint(as_tensor(data, finite=False)), data)

    def forward(self, x: Tensor) -> Tensor:
        """A(x) for a float tensor."""
        batch = leading_shape(x, self.image_shape, "the image")
        if x.is_complex():
            raise InputError("the image is complex, and images are real: pass each part alone")
        y = _Linear.apply(x.reshape(-1, *self.image_shape), self._forward, self._adjoint)
        return y.reshape(batch + self.data_shape)

    def adjoint(self, y: Tensor) -> Tensor:
        batch = leading_shape(y, self.data_shape, "the data")
        x = _Linear.apply(y.reshape(-1, *self.data_shape), self._adjoint, self._forward)
        return x.reshape(batch + self.image_shape)

    def describe(self) -> dict[str, Any]:
        """The operator as JSON values."""
        return {"type": type(self).__name__, "image_shape": list(self.image_shape)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.image_shape} -> {self.data_shape})"

    @cached_property
    def norm(self) -> float:
        """‖A‖, by Lanczos iteration from a fixed start: deterministic, and a hair low."""
        v = torch.randn(1, *self.image_shape, generator=seeded(0), dtype=torch.float32)
        if self.keeps_sign:  # then the top singular vector is positive, and usually smooth
            rows, columns = (torch.linspace(0, torch.pi, n + 2)[1:-1] for n in self.image_shape)
            v = (rows.sin()[:, None] * columns.sin()).float()[None]
        largest = 0.0
        for values, _ in islice(self.ritz_values(v), 100):
            before, largest = largest, values[-1]
            if largest - before <= 1e-5 * largest:
                break
        if not largest > 0:
            raise InputError(f"{self} measures nothing: it maps every image to zero")
        return float(largest) ** 0.5

    @cached_property
    def norm_bound(self) -> float:
        """A true upper bound on ‖A‖, or infinity if none is known.

        For non-negative entries, ‖A‖² ≤ max (AᵀAv)/v for any positive v (Collatz 1942).
        """
        if self.circulant or not self.keeps_sign:
            return self.norm if self.circulant else math.inf
        v, bound = torch.ones(self.image_shape, dtype=torch.float64), math.inf
        for _ in range(8):
            following = self.adjoint(self.forward(v))
            bound = min(bound, float((following / v).max()))
            v = following / following.max() + 1e-6
        return math.sqrt(bound) * (1 + 1e-9)

    def ritz_values(self, v: Tensor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """After each Lanczos step from v: estimates of AᵀA's eigenvalues, and v's share in each."""
        v, previous = v / norm(v), torch.zeros_like(v)
        diagonal, off_diagonal = [], [0.0]
        while True:
            w = self.adjoint(self.forward(v))
            diagonal.append(float(dot(v, w)))
            values, vectors = eigh_tridiagonal(diagonal, off_diagonal[1:])
            yield values, vectors[0] ** 2
            w = w - diagonal[-1] * v - off_diagonal[-1] * previous
            off_diagonal.append(float(norm(w.double())))
            if off_diagonal[-1] <= 1e-5 * values[-1]:
                return
            v, previous = w / off_diagonal[-1], v

    @property
    def grid(self) -> Shape:
        """The size of the FFTs that precondition problems with this operator."""
        return self.image_shape if self.circulant else fast_shape(self.image_shape)

    @cached_property
    def spectrum(self) -> Tensor:
        """The convolution nearest to AᵀA/‖A‖², as an `rfft2` on `grid`.

        This default averages the responses to a few impulses and tapers the result.
        """
        places = [(0.5, 0.5), (0.41, 0.55), (0.57, 0.38)]
        rows, columns = self.image_shape
        impulses = torch.zeros(len(places), rows, columns, dtype=torch.float32)
        origins = [(int(r * rows), int(c * columns)) for r, c in places]
        for impulse, origin in zip(impulses, origins, strict=True):
            impulse[origin] = 1 / self.norm
        total = torch.zeros(1, dtype=torch.float64)
        for response, origin in zip(self.adjoint(self.forward(impulses)), origins, strict=True):
            down, across = (
                (1 - (torch.arange(n) - at).abs() / (n / 2 + 1)).clamp_min(0)
                for n, at in zip(self.image_shape, origin, strict=True)
            )
            total = total + transfer(response * down[:, None] * across, self.grid, origin).real
        return (total / (len(places) * self.norm)).clamp_min(0)


class _Linear(torch.autograd.Function):
    """The derivative of a linear map is the map, and its transpose is the adjoint."""

    @staticmethod
    def forward(context: Any, x: Tensor, apply: Map, transpose: Map) -> Tensor:
        context.maps = apply, transpose
        return apply(x.detach())

    @staticmethod
    def backward(context: Any, y: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _Linear.apply(y, *context.maps[::-1]), None, None

    @staticmethod
    def jvp(context: Any, x: Tensor, *_: Any) -> Tensor:  # type: ignore[override]
        return _Linear.apply(x, *context.maps)


def dot_test(A: Operator, dtype: torch.dtype = torch.float32) -> float:
    """How far ⟨Ax, y⟩ is from ⟨x, Aᵀy⟩ on random pairs, relative to their usual size.

    Below 1e-5 in float32 for a linear operator with an exact adjoint.
    """
    generator = seeded(0)
    x = torch.randn(4, *A.image_shape, generator=generator, dtype=dtype)
    Ax = A.forward(x)
    y = white_noise(Ax, generator)
    difference = dot(Ax, y).flatten() - dot(x, A.adjoint(y)).flatten()
    return float(difference.norm() / norm(Ax).norm().clamp_min(1e-30))
