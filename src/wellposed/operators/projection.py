"""What the parallel and the fan beam share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed import kernels
from wellposed.arrays import Array, Map, as_tensor
from wellposed.errors import InputError, positive
from wellposed.immutable import Immutable
from wellposed.kernels.plain import PlainProjector
from wellposed.kernels.rays import Bundle, BundleProjector, Projector, Rays
from wellposed.operators.backprojection import FilteredBackprojection
from wellposed.operators.base import Operator

LARGEST_SINOGRAM = 2**26  # rays


class Projection(Operator, Immutable):
    """Line integrals in the unit of `pixel_size`, as (views, bins), in ASTRA's geometry.

    `center` is the bin that the rotation axis projects to: (bins − 1)/2 by default. `axis` is
    the (row, column) that it passes through: by default, the middle of the image.
    """

    keeps_sign = True
    source_to_axis = math.inf
    distances: tuple[str, ...] = ()  # the names of the further arguments that a kind of beam takes

    def __init__(
        self,
        image_shape: Sequence[int],
        degrees: Array,
        bins: int,
        *,
        bin_width: float = 1,
        pixel_size: float = 1,
        center: float | None = None,
        axis: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(image_shape)
        if self.image_space.rank != 2:
            raise InputError(f"a beam's image is (rows, columns), not {self.image_shape}")
        self.degrees = checked_degrees(degrees)
        self.bins = int(positive(bins, "the number of bins"))
        self.bin_width = positive(bin_width, "the bin width")
        self.pixel_size = positive(pixel_size, "the pixel size")
        self.center = (self.bins - 1) / 2 if center is None else float(center)
        if not np.isfinite(self.center):
            raise InputError(f"the center must be a number, not {center}")
        self._middle = (np.array(self.image_shape) - 1) / 2
        self.axis = self._middle if axis is None else np.array(axis, float)
        self.degrees.flags.writeable = self.axis.flags.writeable = False
        self.data_shape = (len(self.degrees), self.bins)
        check_sinogram(self.data_shape)
        self._projectors: dict[tuple[torch.device, bool], Any] = {}
        self._backprojections: dict[int, FilteredBackprojection] = {}

    @abstractmethod
    def _lines(self, along: np.ndarray, toward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point (from the axis) and a direction for each ray, given each view's unit vectors
        along the detector and from it toward the source. All are (row, column, ...)."""

    @abstractmethod
    def _cpu_kernel(self) -> Callable[[Bundle], BundleProjector]: ...

    @property
    def offsets(self) -> np.ndarray:
        """Each bin's place on the detector."""
        return (np.arange(self.bins) - self.center) * self.bin_width

    @property
    def fan_angles(self) -> np.ndarray:
        """From the ray through the axis to each bin's ray, in radians."""
        return np.zeros(self.bins)

    @property
    def spacing(self) -> float:
        """The distance between neighboring rays at the rotation axis."""
        return self.bin_width

    @property
    def radius(self) -> float:
        """From the axis to the image's farthest corner."""
        reach = np.maximum(self.axis + 0.5, np.subtract(self.image_shape, 0.5) - self.axis)
        return float(np.hypot(*reach)) * self.pixel_size

    def changed(self, **changes: Any) -> Projection:
        """The same beam, but for these arguments of its constructor."""
        names = ("image_shape", "degrees", "bins", "bin_width", "pixel_size", "center", "axis")
        return type(self)(
            **{name: getattr(self, name) for name in names + self.distances} | changes
        )

    def rays(self) -> Rays:
        angle = np.deg2rad(self.degrees)[:, None]
        sin, cos = np.sin(angle), np.cos(angle)
        point, direction = self._lines(np.stack([-sin, cos]), np.stack([cos, sin]))
        rows, columns = self.image_shape
        return Rays(
            (rows, columns),
            self.axis[:, None, None] + point / self.pixel_size,
            direction,
            self.pixel_size,
        )

    def pixel_map(self, margin: int = 0) -> np.ndarray:
        """(a, b, c, d, e, f) for each view: pixel (row, column) is at the depth U = d·row +
        e·column + f, as a share of the axis's, and over bin (a·row + b·column + c)/U − margin."""
        sin, cos = np.sin(np.deg2rad(self.degrees)), np.cos(np.deg2rad(self.degrees))
        r0, c0 = self.axis
        along = self.pixel_size * np.stack([-sin, cos, r0 * sin - c0 * cos], 1)
        toward = self.pixel_size * np.stack([cos, sin, -r0 * cos - c0 * sin], 1)
        depth = [0, 0, 1] - toward / self.source_to_axis
        return np.hstack([along / self.spacing + (self.center + margin) * depth, depth])

    @property
    def footprint(self) -> float:
        """The most bins between a pixel and a ray that passes within a pixel's width of it."""
        nearest = 1 - self.radius / self.source_to_axis
        slant = np.hypot(
            1, np.abs(self.offsets).max() * self.spacing / self.bin_width / self.source_to_axis
        )
        return self.pixel_size / self.spacing * slant / nearest

    def _projector(self, like: Tensor) -> Any:
        key = like.device, kernels.on_triton(like)
        if key not in self._projectors:
            if kernels.on_triton(like):
                from wellposed.kernels.gpu.project import GpuProjector

                projector: Any = GpuProjector(
                    self.rays(), self.pixel_map(), self.footprint, like.device
                )
            else:
                kernel = self._cpu_kernel() if like.is_cpu else PlainProjector
                projector = Projector(self.rays(), kernel, like.device)
            self._projectors[key] = projector
        return self._projectors[key]

    def __getstate__(self) -> dict[str, Any]:
        """A projector's tables suit only the processor that they were made on."""
        return self.__dict__ | {"_projectors": {}}

    def _forward(self, x: Tensor) -> Tensor:
        return kernels.launched(lambda: self._projector(x).forward(x), x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return kernels.launched(lambda: self._projector(y).adjoint(y), y)

    def filtered_backprojection(self, overhang: int = 0) -> FilteredBackprojection:
        if overhang not in self._backprojections:
            self._backprojections[overhang] = FilteredBackprojection(self, overhang)
        return self._backprojections[overhang]

    @property
    def rough_inverse(self) -> Map:
        return self.filtered_backprojection()

    def _parameters(self) -> dict[str, Any]:
        return {
            "degrees": self.degrees.tolist(),
            "bins": self.bins,
            "bin_width": self.bin_width,
            "pixel_size": self.pixel_size,
            "center": self.center,
            "axis_offset": (self.axis - self._middle).tolist(),
        }


def check_sinogram(shape: Sequence[int]) -> None:
    if math.prod(shape) > LARGEST_SINOGRAM:
        raise InputError(f"a sinogram of {shape} is past the limit of 8192² rays")


def checked_degrees(degrees: Array) -> np.ndarray:
    """A float64 copy of a list of angles that does not look like radians."""
    angles = as_tensor(degrees, "the list of angles").detach().cpu().double().numpy().copy()
    if angles.ndim != 1:
        raise InputError(f"the angles must be a flat list, not of shape {angles.shape}")
    if len(angles) > 3 and 0 < np.ptp(angles) <= 2 * np.pi + 0.1:
        raise InputError(
            f"the angles span only {np.ptp(angles):.3g}°, so they look like radians: give degrees"
        )
    return angles
