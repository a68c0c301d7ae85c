import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.base import Instrument
from wellposed.instruments.model import Model
from wellposed.instruments.sampling import busiest, sampled_slices
from wellposed.instruments.scanner import axis, sinograms
from wellposed.instruments.scanner.air import check_logarithm, find_air
from wellposed.instruments.scanner.calibration import Corrections, calibration
from wellposed.instruments.scanner.geometry import Field, Geometry
from wellposed.instruments.scanner.overhang import extent
from wellposed.instruments.scanner.rows import Rows
from wellposed.instruments.scanner.scanner import Scanner
from wellposed.layout import Axes, Layout

REVERSED = (
    "The sample turns against the given angles, so they were negated. If the detector was "
    "flipped instead, the image is mirrored."
)
UNLOCATED = "These views cannot locate the rotation center: give it if it is not the middle."
WIDER = "The sample is wider than the detector, so its overall level is an estimate."


class Views(NamedTuple):
    """Those of one slice that were measured, with their faults bridged."""

    values: np.ndarray
    degrees: np.ndarray
    with_offsets: np.ndarray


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
            notes=tuple(field.notes),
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
        heights, views = self.rows.heights_of(len(y)), self._corrected(y, typical, settings, None)
        self._check(views)
        here = replace(self.geometry, center=self.geometry.center_at(heights[typical]))
        is_reversed = axis.turns_the_other_way(views.values, views.degrees, here)
        turned = replace(self, degrees=-self.degrees) if is_reversed else self
        degrees = -views.degrees if is_reversed else views.degrees

        found = axis.find_center(views.values, degrees, here)
        rough = (self.bins - 1) / 2 if found is None else found.value
        asked = sampled if self.axes == sinograms.VOLUME else range(len(y))
        field = turned._with_axis(y, settings, asked, rough if here.center is None else here.center)
        if span := axis.other_span(views.values, degrees, here):
            doubt = f"the views seem to span {span}°, so check --angles"
            field = replace(field, doubts=[doubt, *field.doubts])

        center = field.center_at(heights[typical], typical)
        geometry, border, overhang = extent(
            views.values, degrees, field.geometry, center, settings.adapts
        )
        notes = [REVERSED] * is_reversed + field.notes + [WIDER] * bool(overhang)
        field = replace(field, geometry=geometry, border=border, overhang=overhang)
        return replace(field, is_reversed=is_reversed, notes=notes)

    def _with_axis(self, y: Tensor, settings: Settings, asked: range, rough: float) -> Field:
        """Stripes would pull at the center, and only a rough center tells them from the sample."""
        given, heights = self.geometry, self.rows.heights_of(len(y))[asked]
        slices = (self._corrected(y, k, settings, rough) for k in asked)
        centers = [axis.find_center(each.values, each.degrees, given) for each in slices]
        line = axis.fit_axis(centers, heights, self.bins, given.slope)
        tilt = round(math.degrees(math.atan(line.slope)), 3) + 0
        field = Field(replace(given, center=line.center.value, tilt=tilt))
        if given.center is not None:
            field = Field(replace(given, tilt=tilt))
        elif math.isnan(line.center.error):
            return replace(field, notes=[UNLOCATED])
        else:
            field = replace(field, center_error=line.center.error)
        if given.center is None and self.axes != sinograms.VOLUME:
            return replace(field, shifts=axis.shifts(centers, line.center.value))
        if given.center is None and given.tilt is None:
            return field

        misses = [
            0 if found is None else abs(found.value - field.center_at(height))
            for found, height in zip(centers, heights, strict=True)
        ]
        k = int(np.argmax(misses))
        worst, used = self._corrected(y, asked[k], settings, rough), field.center_at(heights[k])
        found = centers[k]
        if found and axis.contradicts(found, used, worst.values, worst.degrees, given):
            options = "--center and --tilt" if given.tilt is not None else "--center"
            doubt = f"the views put the rotation axis elsewhere, so try without {options}"
            return replace(field, doubts=[doubt])
        return field

    def _corrected(self, y: Tensor, index: int, settings: Settings, center: float | None) -> Views:
        sinogram = y[index].detach().mean(0)
        known = settings.mask
        if settings.skips_nan:
            known = sinogram.isfinite() & (True if known is None else known.to(sinogram.device))
        values, gaps = sinograms.with_gaps(sinogram, known, self.rows.gaps_of(index))
        no_counts = self.rows.no_counts_of(index, len(values))
        found = calibration(values, gaps, self.degrees, center, self.corrections, no_counts)
        given = found.corrected + (0 if found.offsets is None else found.offsets)
        seen = ~gaps.all(1)
        return Views(found.corrected[seen], self.degrees[seen], given[seen])

    def _check(self, views: Views) -> None:
        if not len(views.degrees):
            raise InputError("no value of the scan counts as measured: check the mask")
        sinograms.check_orientation(views.values)
        if self.corrections.air and self.rows.exposure is None:
            check_logarithm(views.with_offsets)
        if self.rows.needs_air and find_air(views.with_offsets, views.degrees) is None:
            raise InputError("neither end of the detector sees air: give --flats a file or a level")
