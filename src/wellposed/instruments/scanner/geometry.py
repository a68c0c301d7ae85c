"""A scan's geometry as plain values, and the beam that they describe."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from wellposed.errors import InputError, positive
from wellposed.operators import FanBeam, ParallelBeam, Projection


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
        pixel_size, spacing = self.pixel_size, self.spacing
        if pixel_size is None:
            pixel_size = spacing if self.size is None else 1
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
    """What one sinogram says of where the sample is. All slices share it."""

    geometry: Geometry
    border: int = 0  # pixels around the image, for a solver to put what lies beyond the detector
    overhang: int = 0  # bins

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Field":
        return replace(cls(**values), geometry=Geometry(**values["geometry"]))
