from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wellposed.arrays import Array
from wellposed.errors import InputError, positive
from wellposed.kernels.rays import Bundle, BundleProjector
from wellposed.operators.projection import Projection


class FanBeam(Projection):
    """ASTRA's `fanflat`: a point source and a flat detector. All lengths share one unit."""

    distances = ("source_to_axis", "source_to_detector")

    def __init__(
        self,
        image_shape: Sequence[int],
        degrees: Array,
        bins: int,
        source_to_axis: float,
        source_to_detector: float,
        *,
        bin_width: float = 1,
        pixel_size: float = 1,
        center: float | None = None,
        axis: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(
            image_shape,
            degrees,
            bins,
            bin_width=bin_width,
            pixel_size=pixel_size,
            center=center,
            axis=axis,
        )
        self.source_to_axis = positive(source_to_axis, "the source-to-axis distance")
        self.source_to_detector = positive(source_to_detector, "the source-to-detector distance")
        if source_to_detector < source_to_axis:
            raise InputError("the detector is nearer to the source than the axis is: swap the two")
        if (radius := self.radius) >= source_to_axis:
            raise InputError(
                f"the source, {source_to_axis:g} from the axis, would pass through the image, of "
                f"radius {radius:.4g}: give the distances and the bin width in one unit"
            )

    @property
    def spacing(self) -> float:
        return self.bin_width * self.source_to_axis / self.source_to_detector

    @property
    def fan_angles(self) -> np.ndarray:
        return np.arctan(self.offsets / self.source_to_detector)

    def _lines(self, along: np.ndarray, toward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        direction = along * self.offsets - toward * self.source_to_detector
        return np.broadcast_to(toward * self.source_to_axis, direction.shape), direction

    def _cpu_kernel(self) -> Callable[[Bundle], BundleProjector]:
        from wellposed.kernels.cpu.march import MarchProjector

        return MarchProjector

    def _parameters(self) -> dict[str, Any]:
        return super()._parameters() | {
            "source_to_axis": self.source_to_axis,
            "source_to_detector": self.source_to_detector,
        }
