"""CT: from a sinogram's layout and geometry to an operator."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor

from wellposed.arrays import Array, as_tensor
from wellposed.choices.center import find_center
from wellposed.choices.methods import takes_weights
from wellposed.choices.overhang import cut_off, is_full_turn, overhang
from wellposed.choices.rings import find_stripes
from wellposed.errors import InputError, positive
from wellposed.io.scans import Scan, check_central
from wellposed.methods.sensor import Sensor
from wellposed.operators import FanBeam, ParallelBeam, Projection
from wellposed.operators.projection import checked_degrees
from wellposed.operators.weighted import unweighted
from wellposed.tasks import sinograms
from wellposed.tasks.choose import Options
from wellposed.tasks.reconstruct import Task, plane_shape, typical_slice
from wellposed.tasks.result import Result

log = logging.getLogger(__name__)

DARKEST = 0.02  # the share of the open beam down to which rays are weighted by their counts


def ct(
    sinogram: Array | Scan,
    degrees: Array | None = None,
    *,
    center: float | None = None,
    size: int | tuple[int, int] | None = None,
    bin_width: float | None = None,
    pixel_size: float | None = None,
    source_to_axis: float | None = None,
    source_to_detector: float | None = None,
    rings: bool = True,
    stacked_fans: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Reconstruct line integrals: (..., views, bins), a volume (views, slices, bins), or a scan.

    The two source distances make the beam a fan. The image is centered on the rotation axis and
    holds attenuation per unit length. By default it spans the detector, one pixel to a bin; with
    `size` given, pixels default to 1. A scan's own geometry fills in what is not given. `rings`
    suppresses ring artifacts. A volume from a point source is a cone beam, and is refused unless
    it is of `stacked_fans`. See `Options`.
    """
    scan = sinogram if isinstance(sinogram, Scan) else Scan(sinogram, None)
    if (degrees := scan.degrees if degrees is None else degrees) is None:
        raise InputError("the angles of the views are missing: give them in degrees")
    degrees, data = checked_degrees(degrees), scan.projections
    y, channel_axis = as_tensor(data, finite=False), options.get("channel_axis")
    layout = sinograms.layout(plane_shape(y, channel_axis), len(degrees), scan is sinogram)
    if layout != "batch" and channel_axis is not None:
        raise InputError("a sinogram with channels must have the layout (..., views, bins)")
    if layout == "transposed":
        log.info("the sinogram is stored as (bins, views), to judge by the number of angles")
        y = y.mT
        data = y if isinstance(data, Tensor) else y.numpy()
        for name in ("mask", "noise"):
            if (
                np.ndim(given := cast(dict, options).get(name, 0)) > 1
                and np.shape(given)[-2:] != y.shape[-2:]
            ):
                cast(dict, options)[name] = as_tensor(given, f"the {name}", finite=False).mT
    geometry = Geometry(
        size, bin_width, pixel_size, source_to_axis, source_to_detector, center
    ).over(scan.geometry)
    if layout == "volume" and geometry.source_to_axis is not None and not stacked_fans:
        check_central(range(y.shape[1]), y.shape[1])
    slices = y.movedim(1, 0) if layout == "volume" else y.movedim(channel_axis or 0, 0)
    slices = slices.detach().reshape(-1, *slices.shape[-2:])
    field = Field.of(slices[typical_slice(slices)], degrees, geometry, options)
    return field.task(degrees, y.shape[-1], options, rings, layout == "volume", scan.exposure)(data)


@dataclass(frozen=True)
class Geometry:
    """The arguments of `ct`. None takes the default."""

    size: Any = None
    bin_width: float | None = None
    pixel_size: float | None = None
    source_to_axis: float | None = None
    source_to_detector: float | None = None
    center: float | None = None

    def over(self, given: dict[str, Any]) -> "Geometry":
        """With a scan's own values where there is none. Its size goes with its pixels."""
        own = {name: value for name, value in given.items() if getattr(self, name) is None}
        if self.pixel_size is not None or self.bin_width is not None:
            own.pop("size", None)
        merged = replace(self, **own)
        if "bin_width" in own and merged.size is not None and merged.pixel_size is None:
            merged = replace(merged, pixel_size=merged.spacing)
        return merged

    @property
    def spacing(self) -> float:
        """Between neighboring rays at the axis."""
        width = positive(1 if self.bin_width is None else self.bin_width, "the bin width")
        if self.source_to_axis is not None and self.source_to_detector is not None:
            width *= positive(self.source_to_axis, "the source-to-axis distance")
            return width / positive(self.source_to_detector, "the source-to-detector distance")
        if self.source_to_axis is not None or self.source_to_detector is not None:
            raise InputError(
                "a fan beam needs both distances: source to axis, and source to detector"
            )
        return width

    def spanning(self, bins: float) -> "Geometry":
        """With a size and a pixel size: by default, those that span so many bins."""
        pixel_size = self.pixel_size
        if pixel_size is None:
            pixel_size = self.spacing if self.size is None else 1
        size = self.size
        if size is None:
            size = max(1, round(bins * self.spacing / positive(pixel_size, "the pixel size")))
        return replace(self, size=tuple(np.broadcast_to(size, 2).tolist()), pixel_size=pixel_size)

    def beam(self, degrees: np.ndarray, bins: int, border: int = 0) -> Projection:
        g = self.spanning(bins)
        shape, _ = [n + 2 * border for n in g.size], g.spacing
        detector: dict[str, Any] = {
            "bin_width": g.bin_width or 1,
            "pixel_size": g.pixel_size,
            "center": g.center,
        }
        if g.source_to_axis is None or g.source_to_detector is None:
            return ParallelBeam(shape, degrees, bins, **detector)
        return FanBeam(shape, degrees, bins, g.source_to_axis, g.source_to_detector, **detector)


@dataclass(frozen=True)
class Field:
    """What one sinogram says of where the sample is. All slices share it."""

    geometry: Geometry
    border: int = 0  # pixels around the image, for a solver to put what lies beyond the detector
    overhang: int = 0  # bins

    @classmethod
    def of(
        cls, sinogram: Tensor, degrees: np.ndarray, geometry: Geometry, options: Options
    ) -> "Field":
        sample, center = sinograms.filled(sinogram, options.get("mask")), geometry.center
        sinograms.check_orientation(sample)
        sinograms.check_logarithm(sample)
        bins, fan = sample.shape[1], geometry.source_to_axis is not None
        if center is None:
            center = find_center(sample, degrees, fan=fan)
        elif not 0 <= center <= bins - 1:
            raise InputError(f"the center, {center}, is not on the detector's {bins} bins")
        # In a full turn, the long side of the detector sees what the short side misses.
        ends, reach = cut_off(sample), np.array([center + 0.5, bins - 0.5 - center])
        half = is_full_turn(degrees) and ends.any() and reach.min() < 0.9 * reach.max()
        geometry = replace(geometry, center=center).spanning(2 * reach.max() if half else bins)
        share = ends[reach.argmax()] if half else ends.max()
        beyond = math.ceil(overhang(share) * reach.max())
        if not takes_weights(options.get("method", "convex")):
            return cls(geometry, 0, beyond)
        if not beyond:
            sinograms.check_coverage(geometry.beam(degrees, bins), sample)
            return cls(geometry)
        pixel_size = geometry.pixel_size or 1
        radius = min(
            (reach.max() + beyond) * geometry.spacing, 0.65 * (geometry.source_to_axis or math.inf)
        )
        return cls(
            geometry, max(0, math.ceil(radius / pixel_size - min(geometry.size) / 2)), beyond
        )

    def task(
        self,
        degrees: np.ndarray,
        bins: int,
        options: Options,
        rings: bool,
        volume: bool,
        exposure: np.ndarray | None = None,
    ) -> "Tomography":
        if self.overhang:
            log.info("the sample is wider than the detector, so its overall level is an estimate")
        A = self.geometry.beam(degrees, bins, self.border)
        return Tomography(
            A,
            options,
            volume=volume,
            border=self.border,
            overhang=self.overhang,
            rings=rings,
            exposure=exposure,
        )


@dataclass
class Tomography(Task):
    rings: bool = True
    exposure: np.ndarray | None = None  # of the slices at hand, if they come from raw counts

    def sense(self, index: int, y: Tensor, sensor: Sensor) -> Sensor:
        A, mask = unweighted(self.A), self.options.get("mask")
        assert isinstance(A, Projection)
        sinogram = sinograms.filled(y[0].mean(0), mask)
        if self.rings and (stripes := find_stripes(sinogram, A.degrees, A.center)) is not None:
            sensor = replace(sensor, stripes=torch.from_numpy(stripes))
        if self.exposure is None or not self.adapts or sensor.noise is not None:
            return sensor
        # A line integral's variance is 1/counts. Its own noise would bias a ray's weight.
        counts = uniform_filter(self.exposure[index] * np.exp(-sinogram.clip(-1, 20)), (1, 5))
        weights = (
            torch.from_numpy(np.sqrt(np.nan_to_num(counts).clip(DARKEST, 1))).float().to(y.device)
        )
        return replace(sensor.times(weights), spread=1 / weights)
