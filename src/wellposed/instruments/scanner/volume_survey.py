"""From the rows of a scan to one volume: whether it is solved as one, and its geometry."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import cast

import numpy as np
from torch import Tensor

from wellposed.arrays import as_tensor
from wellposed.choices.methods import METHODS, prior_of
from wellposed.choices.settings import Settings
from wellposed.errors import InputError, positive
from wellposed.instruments.base import Instrument
from wellposed.instruments.model import Model
from wellposed.instruments.scanner.geometry import Field, Geometry
from wellposed.instruments.scanner.judge import cone_turns_the_other_way
from wellposed.instruments.scanner.sampling import sampled_of, typical_slice
from wellposed.instruments.scanner.survey import REVERSED, Survey
from wellposed.instruments.scanner.tilt import refined_axis
from wellposed.instruments.scanner.volume import VolumeScanner, as_sinograms
from wellposed.layout import Layout
from wellposed.methods import slabs
from wellposed.noise.gaps import bridged
from wellposed.operators import Identity, VolumeBeam

FEWEST_ROWS = 6  # of a parallel scan, that help each other
TALLEST_ROW = 3  # pixels


def for_volume(survey: Survey) -> Survey:
    """For rows that are solved together, which a point source sees as a cone."""
    is_cone = survey.geometry.source_to_axis is not None
    return replace(survey, corrections=replace(survey.corrections, of_cone=is_cone))


def is_solved_as_volume(
    survey: Survey, rows: int, aspect: float, ndim: int | None, is_stack: bool, settings: Settings
) -> bool:
    """For so many rows, which are `aspect` bins apart. In a stack, each row is a scan of its own,
    or is far from the next."""
    geometry = survey.geometry
    if ndim not in (None, 2, 3):
        raise InputError(f"a scan is solved in 2 or 3 dimensions, not {ndim}")
    if ndim == 3 and (rows == 1 or is_stack):
        raise InputError("three dimensions need the neighboring rows of one scan")
    if ndim == 2 or rows == 1 or is_stack:
        return False
    if ndim == 3 or geometry.source_to_axis is not None:
        if settings.bregman:
            raise InputError("Bregman iteration takes a scan slice by slice, and no cone beam")
        return True
    if not settings.adapts or settings.bregman or settings.solver != "fast":
        return False
    if settings.method not in METHODS:
        return prior_of(settings.method, Identity((1,)), "").regularizer.rank == 3
    g = geometry.spanning(survey.bins)
    thinnest = math.prod(g.size) * (slabs.THINNEST + 2 * slabs.MARGIN)
    is_dense = aspect * g.spacing <= TALLEST_ROW * (g.pixel_size or 1)
    is_upright = abs(g.tilt or 0) < 10
    fits = thinnest <= slabs.LARGEST
    return settings.method != "sharp" and rows >= FEWEST_ROWS and is_dense and is_upright and fits


def through_rows(settings: Settings, shape: tuple[int, int, int]) -> Settings:
    """A mask or a map of the noise that is of one sinogram holds for every row."""
    changes = {}
    for name in ("mask", "noise"):
        if np.shape(given := getattr(settings, name)) == shape[::2]:
            changes[name] = as_tensor(given, f"the {name}", finite=False)[:, None].expand(shape)
    return replace(settings, **changes)  # type: ignore[arg-type]


@dataclass(frozen=True)
class VolumeSurvey(Instrument):
    """`survey` finds the axis and the sample's extent, from some of the rows."""

    survey: Survey
    heights: np.ndarray  # of all the rows, as `Rows` has them
    slices: int | None = None  # of a cone's volume. By default they span the detector at the axis.

    def layout(self, channel_axis: int | None) -> Layout:
        self.survey.layout(channel_axis)  # which refuses channels
        return Layout.plain(3, 3)

    def calibrate(self, y: Tensor, settings: Settings) -> Model:
        measured = y.detach()
        if settings.mask is not None:
            measured = measured.where(cast(Tensor, settings.mask).to(y.device), math.nan)
        sinograms, views = as_sinograms(measured), measured[0, 0]
        gaps = replace(settings, mask=None, skips_nan=settings.has_gaps)
        field = self.located(
            lambda survey: survey.locate(sinograms, gaps), lambda k: views[k].cpu().numpy()
        )
        typical = typical_slice(sinograms, sampled_of(sinograms))
        return replace(self.scanner(field), typical=typical).calibrate(y, settings)

    def located(
        self, in_rows: Callable[[Survey], Field], read: Callable[[int], np.ndarray]
    ) -> Field:
        """What a survey finds `in_rows`, corrected by whole views. `read` gives one of those."""

        @cache
        def view(index: int) -> np.ndarray:
            values = read(index)
            return bridged(np.nan_to_num(values, posinf=0, neginf=0), ~np.isfinite(values))

        field = in_rows(self.survey)
        if field.geometry.source_to_axis is not None:
            is_reversed = cone_turns_the_other_way(view, self._beam(field), field.geometry)
            if is_reversed:
                field = in_rows(replace(self.survey, degrees=-self.survey.degrees))
                field = replace(field, is_reversed=True, notes=[REVERSED, *field.notes])
        given, found = self.survey.geometry, field.geometry
        if given.center is not None or given.tilt is not None or found.center is None:
            return field
        axis = refined_axis(view, self.survey.degrees, self.heights, found.center, found.tilt or 0)
        return replace(field, geometry=replace(found, center=axis[0], tilt=axis[1]))

    def slice_height(self, geometry: Geometry) -> float:
        """A cone's voxels are cubes, unless its rows are taller than its bins are wide."""
        if geometry.source_to_axis is None:
            return self._row_height(geometry)
        pixel = geometry.pixel_size or geometry.spacing
        return pixel * self._row_height(geometry) / (geometry.bin_width or 1)

    def slice_count(self, geometry: Geometry) -> int:
        if self.slices is not None:
            return int(positive(self.slices, "the number of slices"))
        at_axis = self._row_height(geometry) * geometry.spacing / (geometry.bin_width or 1)
        return max(1, round(len(self.heights) * at_axis / self.slice_height(geometry)))

    def _row_height(self, geometry: Geometry) -> float:
        return float(self.heights[1] - self.heights[0]) * (geometry.bin_width or 1)

    def _beam(self, field: Field) -> VolumeBeam:
        """Of the wanted slices, which lie evenly about the middle one of the rows."""
        plane, g, rows = self.survey.scanner(field).beam, field.geometry, len(self.heights)
        step = self.heights[1] - self.heights[0]
        center_row = -self.heights[0] / step if g.center_row is None else g.center_row
        center = plane.center + (g.slope or 0) * (self.heights[0] + step * center_row)
        beam = VolumeBeam(
            plane.changed(center=center),
            self.slice_count(g),
            rows,
            row_height=self._row_height(g),
            slice_height=self.slice_height(g),
            center_row=center_row,
            tilt=g.tilt or 0,
        )
        offset = (center_row - (rows - 1) / 2) * beam.row_step
        return beam.changed(center_slice=beam.center_slice + offset)

    def scanner(self, field: Field) -> VolumeScanner:
        """A cone's rows see further slices than are wanted, which are solved for too."""
        of_rows, beam = self.survey.scanner(field), self._beam(field)
        count, rows = beam.image_shape[0], beam.rows
        seen = beam.slices_seen(range(rows))
        beyond = max(0, -seen.start, seen.stop - count)
        beam = beam.part(range(-beyond, count + beyond), range(rows))
        beam.plane.norm = of_rows.beam.norm  # a shift of the center hardly changes it
        beam.norm = beam.plane_like_norm
        return VolumeScanner(
            beam,
            overhang=field.overhang,
            notes=(*of_rows.notes, *_short_arc(beam)),
            doubts=of_rows.doubts,
            of_rows=of_rows,
            wanted=range(beyond, beyond + count),
        )


def _short_arc(beam: VolumeBeam) -> list[str]:
    """A note, if some direction through the sample was never measured."""
    angles = np.unique(beam.degrees % 360)
    gaps = np.diff(angles, append=angles[0] + 360)
    arc = 360 - gaps.max() + np.median(gaps)
    needed = 180 + np.ptp(np.rad2deg(beam.plane.fan_angles))
    if arc > 0.98 * needed:
        return []
    return [
        f"The views span {arc:.0f}°, and a whole scan needs {needed:.0f}°, so edges in some "
        "directions were not measured."
    ]
