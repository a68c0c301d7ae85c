"""A scan's geometry as plain values, and the beam that they describe."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from wellposed.errors import InputError, positive
from wellposed.operators import FanBeam, ParallelBeam, Projection

CENTER_STEP = 0.1  # bins


@dataclass(frozen=True)
class Geometry:
    """The arguments of `ct`. None takes the default."""

    size: Any = None
    bin_width: float | None = None
    pixel_size: float | None = None
    source_to_axis: float | None = None
    source_to_detector: float | None = None
    center: float | None = None  # in the detector's middle row
    tilt: float | None = None
    center_row: float | None = None  # where the plane of a cone's source meets the detector

    def __post_init__(self) -> None:
        if self.tilt is not None and not abs(self.tilt) < 90:
            raise InputError(f"the tilt is an angle between −90 and 90 degrees, not {self.tilt}")

    @classmethod
    def of(cls, beam: Projection) -> Geometry:
        """Of its rays, and not of its image."""
        distances = {name: getattr(beam, name) for name in beam.distances}
        return cls(bin_width=beam.bin_width, center=beam.center, **distances)

    def over(self, given: dict[str, Any]) -> Geometry:
        """With a scan's own values where there is none. Its size goes with its pixels."""
        own = {name: value for name, value in given.items() if getattr(self, name) is None}
        if self.pixel_size is not None or self.bin_width is not None:
            own.pop("size", None)
        return replace(self, **own)

    @property
    def slope(self) -> float | None:
        """The bins that the center gains from row to row."""
        return None if self.tilt is None else math.tan(math.radians(self.tilt))

    def center_at(self, height: float) -> float | None:
        """In steps, so that neighboring rows can share an operator."""
        if self.center is None:
            return None
        return self.center + CENTER_STEP * round((self.slope or 0) * height / CENTER_STEP)

    def fan_degrees(self, bins: int) -> np.ndarray:
        """From the ray through the detector's middle to each bin's ray."""
        offsets = (np.arange(bins) - (bins - 1) / 2) * self.spacing
        return np.rad2deg(np.arctan(offsets / (self.source_to_axis or math.inf)))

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

    def spanning(self, bins: float) -> Geometry:
        """With a size and a pixel size: by default, those that span so many bins."""
        pixel_size, spacing = self.pixel_size, self.spacing
        pixel_size = spacing if pixel_size is None else pixel_size
        size = self.size
        if size is None:
            size = max(1, round(bins * spacing / positive(pixel_size, "the pixel size")))
        return replace(self, size=tuple(np.broadcast_to(size, 2).tolist()), pixel_size=pixel_size)

    def beam(self, degrees: np.ndarray, bins: int, border: int = 0) -> Projection:
        g = self.spanning(bins)
        shape = [n + 2 * border for n in g.size]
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
    """What a few sinograms say of where the axis and the sample are. All slices share it."""

    geometry: Geometry
    border: int = 0  # pixels around the image, for a solver to put what lies beyond the detector
    unsolved: int = 0  # that border, where the method has no use for it
    overhang: int = 0  # bins
    is_reversed: bool = False  # whether the angles are to be negated
    center_error: float | None = None  # the standard error of a center that was found
    shifts: list[float] = field(default_factory=list)  # of each center in a batch, if they differ
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # what the data says against this geometry

    def center_at(self, height: float, item: int = 0) -> float:
        center = self.geometry.center_at(height)
        assert center is not None
        return center + (self.shifts[item] if self.shifts else 0)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Field:
        return replace(cls(**values), geometry=Geometry(**values["geometry"]))
