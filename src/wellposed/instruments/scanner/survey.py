import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.base import Instrument
from wellposed.instruments.model import Model
from wellposed.instruments.scanner import axis, sinograms
from wellposed.instruments.scanner.air import check_logarithm, find_air
from wellposed.instruments.scanner.calibration import Corrections, calibration
from wellposed.instruments.scanner.center import Estimate, relief
from wellposed.instruments.scanner.geometry import Field, Geometry
from wellposed.instruments.scanner.overhang import cut_off, extent, unwrapped
from wellposed.instruments.scanner.rows import Rows
from wellposed.instruments.scanner.sampling import FAINTEST, sampled_of, typical_slice
from wellposed.instruments.scanner.scanner import Scanner
from wellposed.layout import Axes, Layout
from wellposed.memory import check_solvable
from wellposed.operators.projection import check_sinogram
from wellposed.spaces import Space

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
        check_sinogram((len(self.degrees), self.bins))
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
        """Find the axis and the sample's extent in a few slices, or in every item of a batch."""
        self._check_memory(y, settings)
        sampled = sampled_of(y)
        typical, heights = typical_slice(y, sampled), self.rows.heights_of(len(y))
        views = self._corrected(y, typical, settings, rings=False)
        self._check(views)
        here = replace(self.geometry, center=self.geometry.center_at(heights[typical]))
        is_fan = not self.corrections.of_cone  # a cone's direction is judged on whole views
        is_reversed = is_fan and axis.turns_the_other_way(views.values, views.degrees, here)
        turned = replace(self, degrees=-self.degrees) if is_reversed else self
        views = views._replace(degrees=-views.degrees) if is_reversed else views

        def corrected(index: int) -> Views:
            return turned._corrected(y, index, settings, self.corrections.rings)

        asked = sampled if self.axes == sinograms.VOLUME else range(len(y))
        faintest = FAINTEST * relief(views.values) if self.axes == sinograms.VOLUME else 0
        centers, thicknesses = [], []
        for each in map(corrected, asked):
            is_shown = relief(each.values) > faintest
            found = axis.find_center(each.values, each.degrees, self.geometry) if is_shown else None
            centers.append(found)
            thicknesses.append(cut_off(each.values).max() if is_shown else 0)
        field = self._with_axis(centers, heights[asked])
        doubts = [
            axis.doubt_of_span(views.values, views.degrees, here),
            self._doubt_of_given(field, centers, heights[asked], lambda k: corrected(asked[k])),
            axis.doubt_of_alignment(views.values, views.degrees),
        ]

        widest = asked[np.argmax(thicknesses)] if any(thicknesses) else typical
        center = field.center_at(heights[widest], widest)
        outline = views if widest == typical else corrected(widest)
        geometry, border, overhang = extent(outline.values, outline.degrees, field.geometry, center)
        return replace(
            field,
            geometry=geometry,
            border=border if settings.adapts else 0,
            unsolved=0 if settings.adapts else border,
            overhang=overhang,
            is_reversed=is_reversed,
            notes=[REVERSED] * is_reversed + field.notes + [WIDER] * bool(overhang),
            doubts=[doubt for doubt in doubts if doubt],
        )

    def _check_memory(self, y: Tensor, settings: Settings) -> None:
        values = Space.checked(self.geometry.spanning(self.bins).size).pixels * y.shape[1]
        remedy = "lower the size, bin the detector, or take fewer slices or the method fbp"
        if y.is_cpu:
            check_solvable(values, values * len(y), settings.adapts, remedy)

    def _with_axis(self, centers: list[Estimate | None], heights: np.ndarray) -> Field:
        line = axis.fit_axis(centers, heights, self.bins, self.geometry.slope)
        tilted = replace(self.geometry, tilt=round(math.degrees(math.atan(line.slope)), 3) + 0)
        if tilted.center is not None:
            return Field(tilted)
        found = replace(tilted, center=line.center.value)
        if math.isnan(line.center.error):
            return Field(found, notes=[UNLOCATED])
        shifts = [] if self.axes == sinograms.VOLUME else axis.shifts(centers, line.center.value)
        return Field(found, center_error=line.center.error, shifts=shifts)

    def _doubt_of_given(
        self,
        field: Field,
        centers: list[Estimate | None],
        heights: np.ndarray,
        views_of: Callable[[int], Views],
    ) -> str | None:
        """Of the user's center or tilt, in the slice where the views are furthest from it."""
        given, used = self.geometry, [field.center_at(h, k) for k, h in enumerate(heights)]
        misses = [abs(own.value - c) if own else 0 for own, c in zip(centers, used, strict=True)]
        k = int(np.argmax(misses))
        if (given.center is None and given.tilt is None) or (found := centers[k]) is None:
            return None
        worst = views_of(k)
        if not axis.contradicts(found, used[k], worst.values, worst.degrees, given):
            return None
        options = "--center and --tilt" if given.tilt is not None else "--center"
        return f"the views put the rotation axis elsewhere, so try without {options}"

    def _corrected(self, y: Tensor, index: int, settings: Settings, rings: bool) -> Views:
        """Stripes would pull at the center, and only a rough center tells them from the sample."""
        sinogram = y[index].detach().mean(0)
        known = settings.mask
        if settings.skips_nan:
            known = sinogram.isfinite() & (True if known is None else known.to(sinogram.device))
        values, gaps = sinograms.with_gaps(sinogram, known, self.rows.gaps_of(index))
        no_counts = self.rows.no_counts_of(index, len(values))
        seen, degrees = ~gaps.all(1), unwrapped(self.degrees)
        geometry = replace(self.geometry, center=None)
        found = calibration(values, gaps, self.degrees, geometry, self.corrections, no_counts)
        if rings:
            rough = axis.given_or_found(found.corrected[seen], degrees[seen], geometry)
            geometry = replace(geometry, center=rough)
            rest = replace(self.corrections, repair=False)
            found = calibration(found.with_offsets, gaps, self.degrees, geometry, rest, None)
        return Views(found.corrected[seen], degrees[seen], found.with_offsets[seen])

    def _check(self, views: Views) -> None:
        if not len(views.degrees):
            raise InputError("no value of the scan counts as measured: check the mask")
        sinograms.check_orientation(views.values)
        if self.corrections.air and self.rows.exposure is None:
            check_logarithm(views.with_offsets)
        if self.rows.needs_air and find_air(views.with_offsets, views.degrees) is None:
            raise InputError("neither end of the detector sees air: give --flats a file or a level")
