"""The projection of a volume onto a flat detector, by a cone beam or a parallel one."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from wellposed import kernels
from wellposed.arrays import Array, Map, Shape
from wellposed.errors import InputError, positive
from wellposed.immutable import Immutable
from wellposed.kernels.cones import Cone, Heights
from wellposed.kernels.plain_cones import PlainConeProjector
from wellposed.operators.base import Operator
from wellposed.operators.fan import FanBeam
from wellposed.operators.projection import Projection
from wellposed.operators.resampling import Resampling
from wellposed.spaces import Space, fast_shape

if TYPE_CHECKING:
    from wellposed.operators.fdk import FDK

STEEPEST = 45  # degrees of tilt
OWN = ("rows", "row_height", "slice_height", "center_row", "center_slice", "tilt")  # arguments


class VolumeBeam(Operator, Immutable):
    """Line integrals of (slices, rows, columns), as (views, detector rows, bins).

    `plane` is the beam within the plane of the source's orbit, which holds the slice
    `center_slice` and the row `center_row`. Either may lie outside, as they do for a slab. `tilt`
    turns the axis on the detector, about the plane's center in that row.
    """

    keeps_sign = can_be_tempered = True

    def __init__(
        self,
        plane: Projection,
        slices: int,
        rows: int,
        *,
        row_height: float | None = None,
        slice_height: float | None = None,
        center_row: float | None = None,
        center_slice: float | None = None,
        tilt: float = 0,
    ) -> None:
        self.plane, self.rows = plane, int(positive(rows, "the number of the detector's rows"))
        self.row_height = positive(_or(row_height, plane.bin_width), "the row height")
        self.slice_height = positive(_or(slice_height, plane.pixel_size), "the slice height")
        spacing = (self.slice_height, plane.pixel_size, plane.pixel_size)
        # A whole scan may be far larger than any image that is held, so it has no limit.
        self.image_shape = (int(positive(slices, "the number of slices")), *plane.image_shape)
        self.image_space = Space(self.image_shape, spacing)
        self.center_row = float(_or(center_row, (self.rows - 1) / 2))
        self.center_slice = float(_or(center_slice, (slices - 1) / 2))
        self.tilt = float(tilt)
        if not math.isfinite(self.center_row):
            raise InputError(f"the center row must be a number, not {center_row}")
        if not abs(self.tilt) <= STEEPEST:
            raise InputError(f"the tilt of a volume's axis is at most {STEEPEST}°, not {tilt}")
        self.degrees, self.bins, self.center = plane.degrees, plane.bins, plane.center
        self.pixel_size, self.bin_width = plane.pixel_size, plane.bin_width
        self.data_shape = (len(plane.degrees), self.rows, plane.bins)
        self._projectors: dict[tuple[torch.device, bool], Any] = {}
        self._obliquities: dict[tuple[torch.device, torch.dtype], Tensor] = {}
        self._backprojections: dict[int, FDK] = {}

    @property
    def row_step(self) -> float:
        """The slices from one row to the next, at the axis."""
        return self.row_height * self.plane.spacing / self.plane.bin_width / self.slice_height

    @property
    def plane_like_norm(self) -> float:
        """About ‖A‖, and the same for all slabs of a scan."""
        return self.plane.norm / math.sqrt(self.row_step)

    def changed(self, **changes: Any) -> VolumeBeam:
        """The same beam, but for these arguments of `VolumeBeam`."""
        own: dict[str, Any] = {name: getattr(self, name) for name in ("plane", *OWN)}
        own["slices"] = self.image_shape[0]
        return VolumeBeam(**own | changes)

    def part(self, slices: range, rows: range) -> VolumeBeam:
        """For these slices and rows, which may reach beyond this one's."""
        return self.changed(
            slices=len(slices),
            rows=len(rows),
            center_slice=self.center_slice - slices.start,
            center_row=self.center_row - rows.start,
        )

    def _depths(self, corners: bool) -> np.ndarray:
        """The least and the greatest in the volume. Its corners count only if they may hold a
        part of the sample, as the detector sees them from every side."""
        plane = self.plane
        seen = np.abs(plane.offsets).max() * plane.spacing / plane.bin_width
        inscribed = min(plane.image_shape) * plane.pixel_size / 2
        radius = plane.radius if corners else min(plane.radius, max(seen, inscribed))
        return 1 + np.array([-radius, radius]) / plane.source_to_axis

    def rows_seeing(self, slices: range, corners: bool = False) -> range:
        heights = np.array([slices[0], slices[-1]]) - self.center_slice
        upright = self.center_row + np.outer(heights, 1 / self._depths(corners)) / self.row_step
        rows = self.turned(upright.reshape(-1, 1), [0, self.bins - 1], back=True)[0]
        around = _around(rows, bool(self.tilt))
        return range(min(max(around.start, 0), self.rows - 1), min(max(around.stop, 1), self.rows))

    def slices_seen(self, rows: range) -> range:
        """They may reach beyond the volume."""
        upright = self.turned([[rows[0]], [rows[-1]]], [0, self.bins - 1])[0]
        slopes = self.row_step * self._depths(corners=False)
        return _around(
            self.center_slice + np.outer(upright - self.center_row, slopes), bool(self.tilt)
        )

    def turned(self, rows: Array, bins: Array, back: bool = False) -> np.ndarray:
        """Where places on the detector lie on one whose columns run along the axis, or `back`."""
        angle = math.radians(-self.tilt if back else self.tilt)
        up = (np.asarray(rows) - self.center_row) * self.row_height
        across = (np.asarray(bins) - self.center) * self.bin_width
        return np.stack(
            [
                self.center_row
                + (across * math.sin(angle) + up * math.cos(angle)) / self.row_height,
                self.center + (across * math.cos(angle) - up * math.sin(angle)) / self.bin_width,
            ]
        )

    def heights(self, rows: range) -> Heights:
        """Of these rows of the upright detector."""
        reach = self.plane.radius / self.plane.source_to_axis
        center_row = self.center_row - rows.start
        slices = self.image_shape[0]
        return Heights(slices, len(rows), self.center_slice, center_row, self.row_step, reach)

    def cosines(self, rows: range, plane: Projection) -> Tensor:
        """Of the angle between the orbit's plane and each ray to the upright detector."""
        up = (np.array(rows)[:, None] - self.center_row) * self.row_step * self.slice_height
        slopes = up * np.cos(plane.fan_angles) / plane.source_to_axis
        return torch.from_numpy(1 / np.hypot(1, slopes))

    @cached_property
    def _upright(self) -> tuple[Projection, range, Resampling | None]:
        """The plane and the rows of an upright detector that covers ours, and the map to ours."""
        if not self.tilt:
            return self.plane, range(self.rows), None
        places = self.turned(*np.indices(self.data_shape[1:]))
        first = np.floor(places.min((1, 2))).astype(int) - 1
        shape = (np.ceil(places.max((1, 2))).astype(int) + 2 - first).tolist()
        plane = self.plane.changed(bins=shape[1], center=self.center - first[1])
        rows = range(first[0], first[0] + shape[0])
        return plane, rows, Resampling(shape, places - first[:, None, None])

    def _projector(self, like: Tensor) -> Any:
        key = like.device, kernels.on_triton(like)
        if key not in self._projectors:
            plane, rows, _ = self._upright
            cone = Cone(plane.rays(), plane.pixel_map(), self.heights(rows))
            if kernels.on_triton(like):
                from wellposed.kernels.gpu.cone import GpuConeProjector

                self._projectors[key] = GpuConeProjector(cone, plane.footprint, like.device)
            elif like.is_cpu:
                from wellposed.kernels.cpu.cone import CpuConeProjector

                self._projectors[key] = CpuConeProjector(cone)
            else:
                self._projectors[key] = PlainConeProjector(cone)
        return self._projectors[key]

    def _obliquity(self, like: Tensor) -> Tensor:
        """A ray's length over what is seen of it from above."""
        if (key := (like.device, like.dtype)) not in self._obliquities:
            plane, rows, _ = self._upright
            self._obliquities[key] = (1 / self.cosines(rows, plane)).to(like.dtype).to(like.device)
        return self._obliquities[key]

    def __getstate__(self) -> dict[str, Any]:
        """A projector's tables suit only the processor that they were made on."""
        return self.__dict__ | {"_projectors": {}, "_obliquities": {}}

    def _forward(self, x: Tensor) -> Tensor:
        y = kernels.launched(lambda: self._projector(x).forward(x), x).mul_(self._obliquity(x))
        turning = self._upright[2]
        return y if turning is None else turning.forward(y, traced=False)

    def _adjoint(self, y: Tensor) -> Tensor:
        if (turning := self._upright[2]) is not None:
            y = turning.adjoint(y, traced=False)
        if math.isfinite(self.plane.source_to_axis):
            y = y * self._obliquity(y)
        return kernels.launched(lambda: self._projector(y).adjoint(y), y)

    def filtered_backprojection(self, overhang: int = 0) -> FDK:
        from wellposed.operators.fdk import FDK

        if overhang not in self._backprojections:
            self._backprojections[overhang] = FDK(self, overhang)
        return self._backprojections[overhang]

    @property
    def rough_inverse(self) -> Map:
        return self.filtered_backprojection()

    @cached_property
    def norm_bound(self) -> float:
        """The interpolation under a tilt has small negative weights, so it is bounded apart."""
        plane, rows, turning = self._upright
        if turning is None:
            return super().norm_bound
        upright = self.changed(plane=plane, tilt=0).part(range(self.image_shape[0]), rows)
        return upright.norm_bound * turning.norm_bound

    @property
    def grid(self) -> Shape:
        return (*fast_shape(self.image_shape[:1]), *self.plane.grid)

    @cached_property
    def spectrum(self) -> Tensor:
        """Each slice is seen much as the plane is."""
        return self.plane.spectrum.expand(Space(self.grid).spectrum_shape)

    def curvature_of_cosines(self) -> Tensor:
        """AᵀA falls as one over the frequency, from 1 at the width of the image."""
        width = min(self.plane.image_shape) * self.pixel_size / self.plane.spacing
        frequencies = torch.arange(self.bins, dtype=torch.float64) / (2 * self.bins)
        return (1 / (math.pi * width * frequencies)).clamp_max(1)

    def _parameters(self) -> dict[str, Any]:
        return self.plane._parameters() | {name: getattr(self, name) for name in OWN}


class ConeBeam(VolumeBeam):
    """ASTRA's `cone`: a point source on a circle, and a flat detector. Voxels are cubes.

    The middle of the volume lies on the axis and in the source's plane. That plane meets the
    detector in the row `center_row`, whose geometry is `FanBeam`'s. By default, the row and the
    `center` are the detector's middle. Slices count up with the rows. `tilt` is the axis's angle on
    the detector in degrees, which is positive if the axis's bin grows with the row.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        degrees: Array,
        detector_shape: Sequence[int],
        source_to_axis: float,
        source_to_detector: float,
        *,
        bin_width: float = 1,
        row_height: float | None = None,
        pixel_size: float = 1,
        center: float | None = None,
        center_row: float | None = None,
        tilt: float = 0,
    ) -> None:
        if np.shape(image_shape) != (3,):
            raise InputError(f"a cone beam's image is (slices, rows, columns), not {image_shape}")
        if np.shape(detector_shape) != (2,):
            raise InputError(f"the detector's shape is (rows, bins), not {detector_shape}")
        (slices, *across), (rows, bins) = image_shape, detector_shape
        distances = source_to_axis, source_to_detector
        plane = FanBeam(
            across,
            degrees,
            bins,
            *distances,
            bin_width=bin_width,
            pixel_size=pixel_size,
            center=center,
        )
        super().__init__(
            plane, slices, rows, row_height=row_height, center_row=center_row, tilt=tilt
        )
        self.source_to_axis, self.source_to_detector = distances


def _around(places: np.ndarray, more: int) -> range:
    """The indices that interpolation at these places reads, and so many more at each end."""
    return range(math.floor(places.min() + 1e-6) - more, math.ceil(places.max() - 1e-6) + 1 + more)


def _or(value: float | None, default: float) -> float:
    return default if value is None else value
