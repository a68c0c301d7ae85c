import math
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.base import Instrument
from wellposed.instruments.model import Model
from wellposed.instruments.sampling import busiest, sampled_slices
from wellposed.instruments.scanner import axis, sinograms
from wellposed.instruments.scanner.air import check_logarithm
from wellposed.instruments.scanner.calibration import Corrections, calibration
from wellposed.instruments.scanner.center import Estimate
from wellposed.instruments.scanner.geometry import Field, Geometry
from wellposed.instruments.scanner.overhang import extent
from wellposed.instruments.scanner.rows import Rows
from wellposed.instruments.scanner.scanner import Scanner
from wellposed.layout import Axes, Layout

REVERSED = (
    "The sample turns against the given angles, so they were negated. If the detector was "
    "flipped instead, the image is mirrored."
)
WIDER = "The sample is wider than the detector, so its overall level is an estimate."


@dataclass(frozen=True)
class Survey(Instrument):
    """A scanner whose geometry is partly still to be found from the data."""

    degrees: np.ndarray
    bins: int
    geometry: Geometry
    axes: Axes
    corrections: Corrections
    rows: Rows

    def __post_init__(self) -> None:
        sinograms.check_angles(self.degrees)
        center = self.geometry.center
        if center is not None and not 0 <= center <= self.bins - 1:
            raise InputError(f"the center, {center}, is not on the detector's {self.bins} bins")

    def layout(self, channel_axis: int | None) -> Layout:
        return sinograms.layout(self.axes, channel_axis)

    def calibrate(self, y: Tensor, settings: Settings) -> Model:
        return self.scanner(self.locate(y, settings)).calibrate(y, settings)

    def scanner(self, field: Field) -> Scanner:
        degrees = -self.degrees if field.is_reversed else self.degrees
        return Scanner(
            field.geometry.beam(degrees, self.bins, field.border),
            overhang=field.overhang,
            notes=(REVERSED,) * field.is_reversed + (WIDER,) * bool(field.overhang),
            doubts=tuple(field.doubts),
            field=field,
            axes=self.axes,
            corrections=self.corrections,
            rows=self.rows,
        )

    def locate(self, y: Tensor, settings: Settings) -> Field:
        """Find the axis in a few slices, and the sample in the one that shows the most."""
        sampled = range(len(y))[sampled_slices(len(y))]
        typical = sampled[busiest(y[k].detach() for k in sampled)]
        geometry, heights = self.geometry, self.rows.heights_of(len(y))
        sinogram = self._corrected(y, typical, settings, None, checks=True)
        here = replace(geometry, center=geometry.center_at(heights[typical]))
        is_reversed = axis.turns_the_other_way(sinogram, self.degrees, here)
        degrees = -self.degrees if is_reversed else self.degrees

        found, doubts, error = axis.find_center(sinogram, degrees, geometry), [], None
        if here.center is None:
            rough = (self.bins - 1) / 2 if found is None else found.value
            asked = sampled if self.axes == sinograms.VOLUME else [typical]
            centers = [self._center(y, k, settings, degrees, rough) for k in asked]
            line = axis.fit_axis(centers, heights[asked], self.bins, geometry.slope)
            tilt = round(math.degrees(math.atan(line.slope)), 3) + 0
            geometry = replace(geometry, center=line.center.value, tilt=tilt)
            error = None if math.isnan(line.center.error) else line.center.error
        elif found and axis.contradicts(found, here.center, sinogram, degrees, geometry):
            doubts.append("the views put the rotation axis elsewhere, so try without --center")

        center = geometry.center_at(heights[typical])
        assert center is not None
        geometry, border, overhang = extent(sinogram, degrees, geometry, center, settings.adapts)
        return Field(geometry, border, overhang, is_reversed, error, doubts)

    def _center(
        self, y: Tensor, index: int, settings: Settings, degrees: np.ndarray, rough: float
    ) -> Estimate | None:
        """Stripes would pull at the center, and only a rough center tells them from the sample."""
        return axis.find_center(self._corrected(y, index, settings, rough), degrees, self.geometry)

    def _corrected(
        self, y: Tensor, index: int, settings: Settings, center: float | None, checks: bool = False
    ) -> np.ndarray:
        sinogram = y[index].detach().mean(0)
        known = settings.mask
        if settings.skips_nan:
            known = sinogram.isfinite() & (True if known is None else known.to(sinogram.device))
        values, gaps = sinograms.with_gaps(sinogram, known, self.rows.gaps_of(index))
        no_counts = self.rows.no_counts_of(index, len(values))
        found = calibration(values, gaps, self.degrees, center, self.corrections, no_counts)
        if checks:
            given = found.corrected + (0 if found.offsets is None else found.offsets)
            sinograms.check_orientation(found.corrected)
            if self.corrections.air and no_counts is None:
                check_logarithm(given[~gaps.all(1)])
        return found.corrected
