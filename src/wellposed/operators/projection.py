"""What the parallel and the fan beam share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from wellposed.arrays import Array, as_tensor
from wellposed.errors import InputError, positive
from wellposed.kernels.plain import PlainProjector
from wellposed.kernels.rays import Bundle, BundleProjector, Projector, Rays
from wellposed.operators.base import Operator

LARGEST_SINOGRAM = 2**26  # rays


class Projection(Operator):
    """Line integrals in the unit of `pixel_size`, as (views, bins), in ASTRA's geometry.

    `center` is the bin that the rotation axis projects to: (bins − 1)/2 by default.
    """

    keeps_sign = True

    def __init__(
        self,
        image_shape: Sequence[int],
        degrees: Array,
        bins: int,
        *,
        bin_width: float = 1,
        pixel_size: float = 1,
        center: float | None = None,
    ) -> None:
        super().__init__(image_shape)
        self.degrees = checked_degrees(degrees)
        self.bins = int(positive(bins, "the number of bins"))
        self.bin_width = positive(bin_width, "the bin width")
        self.pixel_size = positive(pixel_size, "the pixel size")
        self.center = (self.bins - 1) / 2 if center is None else float(center)
        if not np.isfinite(self.center):
            raise InputError(f"the center must be a number, not {center}")
        self.data_shape = (len(self.degrees), self.bins)
        if len(self.degrees) * self.bins > LARGEST_SINOGRAM:
            raise InputError(f"a sinogram of {self.data_shape} is past the limit of 8192² rays")
        self._projectors: dict[bool, Projector] = {}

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
    def spacing(self) -> float:
        """The distance between neighboring rays at the rotation axis."""
        return self.bin_width

    def rays(self) -> Rays:
        angle = np.deg2rad(self.degrees)[:, None]
        sin, cos = np.sin(angle), np.cos(angle)
        point, direction = self._lines(np.stack([-sin, cos]), np.stack([cos, sin]))
        middle = (np.reshape(self.image_shape, (2, 1, 1)) - 1) / 2
        return Rays(self.image_shape, middle + point / self.pixel_size, direction, self.pixel_size)

    def _projector(self, like: Tensor) -> Projector:
        if like.is_cpu not in self._projectors:
            kernel = self._cpu_kernel() if like.is_cpu else PlainProjector
            self._projectors[like.is_cpu] = Projector(self.rays(), kernel)
        return self._projectors[like.is_cpu]

    def _forward(self, x: Tensor) -> Tensor:
        return self._projector(x).forward(x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._projector(y).adjoint(y)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "degrees": self.degrees.tolist(),
            "bins": self.bins,
            "bin_width": self.bin_width,
            "pixel_size": self.pixel_size,
            "center": self.center,
        }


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
