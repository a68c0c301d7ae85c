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
    in_float64,
    leading_shape,
    norm,
    real_values,
    same_kind,
    seeded,
    white_noise,
)
from wellposed.errors import InputError
from wellposed.operators.linear import Linear
from wellposed.spaces import Space, fast_shape, outer

Window = tuple[slice, ...]


class Operator(ABC):
    """A linear, immutable map y = A(x). Leading dimensions are a batch.

    Images have one to three dimensions, and are real unless `complex` is set. `spacing` is the
    distance from pixel to pixel along each axis, if those differ.

    A subclass sets `data_shape`, and gives `_forward` and `_adjoint` on tensors with one leading
    dimension. It gets derivatives of every order, the norm and a preconditioner from here. The
    rest of the library asks an operator what it can do, and not which class it has.
    """

    image_shape: Shape
    data_shape: Shape
    complex_data = False
    keeps_sign = False  # whether non-negative images always give non-negative data
    circulant = False  # whether A is a periodic convolution, so that `spectrum` is exact
    is_local = False  # whether the data is a picture of the image, so that it has `windows`
    psf_width = 0  # the most pixels along an axis that one value of such a picture mixes
    has_margin = False  # whether the image reaches beyond the picture's `frame`
    margin_limit: Shape | None = None  # how far at most, along each axis
    spectrum_leaks = False  # whether mirrors or a mask let through what `spectrum` removes
    can_be_tempered = False  # whether it has `curvature_of_cosines`
    is_isometry = False  # whether ‖Ax‖ = ‖A‖·‖x‖ for every x
    least_singular_value = 0.0  # a proved lower bound on ‖Ax‖/(‖A‖·‖x‖)

    def __init__(
        self,
        image_shape: Sequence[int],
        *,
        spacing: Sequence[float] | None = None,
        complex: bool = False,
    ) -> None:
        self.image_space = Space.checked(image_shape, spacing, complex)
        self.image_shape = self.image_space.shape

    @cached_property
    def image_space(self) -> Space:
        """A subclass may set `image_shape` alone."""
        return Space.checked(self.image_shape)

    @abstractmethod
    def _forward(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _adjoint(self, y: Tensor) -> Tensor: ...

    def __call__(self, image: Array) -> Array:
        x = as_tensor(image, "the image", finite=False)
        return same_kind(self.forward(x, traced=isinstance(image, Tensor)), image)

    def T(self, data: Array) -> Array:
        """The exact adjoint."""
        y = as_tensor(data, finite=False)
        return same_kind(self.adjoint(y, traced=isinstance(data, Tensor)), data)

    def forward(self, x: Tensor, traced: bool = True) -> Tensor:
        """A(x) for a float or complex tensor. It has derivatives only if it is `traced`."""
        batch = leading_shape(x, self.image_shape, "the image")
        if self.image_space.complex:
            x = x.to(x.dtype.to_complex())
        elif x.is_complex():
            raise InputError("the image is complex, but this operator's images are real")
        x = x.reshape(-1, *self.image_shape)
        y = Linear.apply(x, self._forward, self._adjoint) if traced else self._forward(x)
        return y.reshape(batch + self.data_shape)

    def adjoint(self, y: Tensor, traced: bool = True) -> Tensor:
        batch = leading_shape(y, self.data_shape, "the data")
        y = self.as_data(y).reshape(-1, *self.data_shape)
        x = Linear.apply(y, self._adjoint, self._forward) if traced else self._adjoint(y)
        return x.reshape(batch + self.image_shape)

    def as_data(self, y: Tensor) -> Tensor:
        """y with the kind of values that A gives."""
        if y.is_complex() and not self.complex_data:
            raise InputError("the data is complex, but the operator's is real")
        return y.to(y.dtype.to_complex()) if self.complex_data else y

    def describe(self) -> dict[str, Any]:
        """The operator as JSON values, which differ between operators that act differently."""
        kind = {"type": type(self).__name__, "image_shape": list(self.image_shape)}
        return kind | {"complex": self.image_space.complex} | self._parameters()

    def _parameters(self) -> dict[str, Any]:
        """What sets this operator apart. By default, a few sums of its response to one image."""
        random = np.random.RandomState(0)  # its numbers are the same in every release of NumPy
        parts = torch.from_numpy(random.standard_normal((2, *self.image_shape))).float()
        image = torch.complex(*parts) if self.image_space.complex else parts[0]
        response = real_values(self.forward(image)).double().numpy()
        sums = [float(response @ random.standard_normal(len(response))) for _ in range(4)]
        return {"response": sums}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.image_shape} -> {self.data_shape})"

    # Weights. Only `Weighted` has any.

    @property
    def unweighted(self) -> Operator:
        return self

    def weigh(self, y: Tensor) -> Tensor:
        return y

    @property
    def measured_mask(self) -> Tensor | None:
        """Where the data has a weight other than 0, or None if it has no weights."""
        return None

    @property
    def value_count(self) -> int:
        """How many values A measures, real or complex."""
        mask = self.measured_mask
        return math.prod(self.data_shape) if mask is None else int(mask.count_nonzero())

    @property
    def measurement_count(self) -> int:
        """How many real numbers those values hold."""
        return 2 * self.value_count if self.complex_data else self.value_count

    def fill_unmeasured(self, y: Tensor, value: float = 0) -> Tensor:
        mask = self.measured_mask
        return y if mask is None else torch.where(mask.to(y.device), y, value)

    # Pictures. Only a local operator has windows, and only an open blur has a margin.

    @property
    def wraps_around(self) -> bool:
        """Whether the image's opposite edges are neighbors."""
        return self.circulant and self.psf_width > 0

    @property
    def reach(self) -> tuple[tuple[int, int], ...]:
        """Along each axis, how many pixels before and after its own one value mixes."""
        return ((0, 0),) * self.image_space.rank

    def frame(self, x: Tensor) -> Tensor:
        """The part of an image that lies over the data. A frame is left as it is."""
        return x

    def scene(self, x: Tensor) -> Tensor:
        """An image with this frame, mirrored into the margins. A whole image is left as it is."""
        return x

    def windows(self, windows: Sequence[Window]) -> list[Operator]:
        """The operators that give these parts of the data, which all have one shape."""
        return [self._window(tuple(span.stop - span.start for span in windows[0]))] * len(windows)

    def _window(self, shape: Shape) -> Operator:
        raise NotImplementedError

    # Norms and inverses.

    @property
    def rough_inverse(self) -> Map | None:
        """A linear map from data to image that needs no iteration, if one is known."""
        return None

    def curvature_of_cosines(self) -> Tensor:
        """About the most that AAᵀ/‖A‖² passes of each cosine along the data's last axes."""
        raise NotImplementedError

    @cached_property
    def norm(self) -> float:
        """‖A‖, by Lanczos iteration from a fixed start: deterministic, and a hair low."""
        if self.keeps_sign:  # then the top singular vector is positive, and usually smooth
            arches = [torch.linspace(0, torch.pi, n + 2)[1:-1].sin() for n in self.image_shape]
            v = outer(arches).to(self.image_space.dtype(torch.float32))[None]
        else:
            v = self.image_space.random(1, seeded(0), torch.float32)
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
            w = self.adjoint(self.forward(v, traced=False), traced=False)
            diagonal.append(float(dot(v, w)))
            values, vectors = eigh_tridiagonal(diagonal, off_diagonal[1:])
            yield values, vectors[0] ** 2
            w = w - diagonal[-1] * v - off_diagonal[-1] * previous
            off_diagonal.append(float(norm(in_float64(w))))
            if off_diagonal[-1] <= 1e-5 * values[-1]:
                return
            v, previous = w / off_diagonal[-1], v

    @property
    def grid(self) -> Shape:
        """The size of the FFTs that precondition problems with this operator."""
        return self.image_shape if self.circulant else fast_shape(self.image_shape)

    @cached_property
    def grid_space(self) -> Space:
        return self.image_space.resized(self.grid)

    @cached_property
    def spectrum(self) -> Tensor:
        """The convolution nearest to AᵀA/‖A‖², as a spectrum on `grid`.

        This default averages the responses to a few impulses and tapers the result.
        """
        shape, space = self.image_shape, self.image_space
        places = [(0.5, 0.5, 0.5), (0.46, 0.41, 0.55), (0.53, 0.57, 0.38)]
        origins = [tuple(int(place[axis] * shape[axis]) for axis in space.axes) for place in places]
        impulses = torch.zeros(len(origins), *shape, dtype=space.dtype(torch.float32))
        for impulse, origin in zip(impulses, origins, strict=True):
            impulse[origin] = 1 / self.norm
        total = torch.zeros(1, dtype=torch.float64)
        for response, origin in zip(self.adjoint(self.forward(impulses)), origins, strict=True):
            taper = outer([_tent(n, at) for n, at in zip(shape, origin, strict=True)])
            total = total + self.grid_space.transfer(response * taper, origin).real
        return (total / (len(origins) * self.norm)).clamp_min(0)


def checked_operator(A: Any, name: str = "A") -> Operator:
    if not isinstance(A, Operator):
        raise InputError(
            f"{name} is no Operator, but {type(A).__name__}: a function goes into "
            "wellposed.CustomOperator, and images and data go by name"
        )
    return A


def _tent(length: int, peak: int) -> Tensor:
    return (1 - (torch.arange(length) - peak).abs() / (length / 2 + 1)).clamp_min(0)


def dot_test(A: Operator, dtype: torch.dtype = torch.float32) -> float:
    """How far ⟨Ax, y⟩ is from ⟨x, Aᵀy⟩ on random pairs, relative to their usual size.

    Below 1e-5 in float32 for a linear operator with an exact adjoint.
    """
    generator = seeded(0)
    x = A.image_space.random(4, generator, dtype)
    Ax = A.forward(x)
    y = white_noise(Ax, generator)
    difference = dot(Ax, y).flatten() - dot(x, A.adjoint(y)).flatten()
    return float(difference.norm() / norm(Ax).norm().clamp_min(1e-30))
