"""A scan, streamed through in chunks of slices that share one set of choices."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.api.steps import lay_out, run
from wellposed.arrays import as_tensor
from wellposed.choices.choose import choose
from wellposed.choices.plan import Plan
from wellposed.choices.settings import Settings
from wellposed.instruments.scanner import (
    Corrections,
    Field,
    Geometry,
    Rows,
    Scanner,
    Survey,
    sinograms,
)
from wellposed.instruments.scanner.sampling import (
    SAMPLED_SLICES,
    glimpsed_views,
    sampled_slices,
    typical_slice,
)
from wellposed.io.image import Image, Spacing
from wellposed.io.scans import ScanFile
from wellposed.jobs.window import Window
from wellposed.jobs.work import Solved, numbered, stamp
from wellposed.operators.projection import checked_degrees

CHUNK_VALUES = 2**26  # of projections, and of images, that are held at once
CHUNK_SLICES, DEVICE_CHUNK_SLICES = 16, 32


def survey_of(
    file: ScanFile, window: Window, geometry: Geometry, corrections: Corrections
) -> Survey:
    """Of a window's views and bins. `geometry` is that of the whole detector."""
    assert file.frames.degrees is not None
    degrees = checked_degrees(file.frames.degrees)[window.views]
    own = dict(file.frames.geometry)
    if window.pitch > 1:
        own.pop("size", None)
    g = geometry.over(own)
    center = None if g.center is None else window.to_binned(g.center)
    g = replace(g, bin_width=(g.bin_width or 1) * window.pitch, center=center)
    bins = len(window.bins) // window.binning
    return Survey(degrees, bins, g, sinograms.VOLUME, corrections, Rows())


class Volume:
    rank, shares_choices, shares_items = 2, True, False
    axes: str | None = None

    def __init__(
        self,
        file: ScanFile,
        rows: range,
        window: Window,
        survey: Survey,
        settings: Settings,
        device: torch.device,
    ) -> None:
        self.file, self.rows, self.window, self.survey = file, rows, window, survey
        self.settings, self.device = settings, device
        self.row_pitch = survey.geometry.spacing / window.pitch * rows.step * file.frames.aspect
        self._scanner: Scanner | None = None
        self._name_items(rows)

    def _name_items(self, slices: range) -> None:
        self.names, self.typical = numbered(slices), len(slices) // 2
        self.titles = [f"slice {number}" for number in slices]
        self.lead: tuple[int, ...] = (len(slices),) * (len(slices) > 1)

    def stamp(self, index: int | None) -> Any:
        return stamp(self.file.path) if index is None else None

    def _read(self, file: ScanFile, rows: range) -> tuple[Tensor, Rows]:
        """These rows' line integrals, and what else the file says of them."""
        scan, name, window = file.read(rows), f"the data in {file.path}", self.window
        values = window.binned(scan.projections[window.views])
        data = as_tensor(values, name, finite=not self.settings.has_gaps).to(self.device)
        assert scan.heights is not None
        exposure, gaps = scan.exposure, scan.unmeasured
        return data, Rows(
            scan.heights / window.pitch,
            None if exposure is None else window.binned(exposure),
            None if gaps is None else window.binned(gaps[window.views]) > 0.5,
            scan.needs_air,
        )

    def _part(self, field: Field, rows: Rows) -> Scanner:
        """The scanner for some rows. All share one operator, which keeps its rays and its norm."""
        if self._scanner is None:
            self._scanner = self.survey.scanner(field).masked(self.settings)
        return replace(self._scanner, rows=rows)

    def _sampled_rows(self) -> range:
        if len(self.rows) <= SAMPLED_SLICES:
            return self.rows
        views = range(self.window.shape[0])[self.window.views]
        views = views[glimpsed_views(len(views))]
        glimpse = self.file.read(self.rows, slice(views.start, views.stop, views.step))
        return self.rows[sampled_slices(self.window.binned(glimpse.projections).swapaxes(0, 1))]

    def _sampled(self, settings: Settings) -> tuple[Callable[[Survey], Field], int]:
        """What any survey of this scan finds in a few rows, and the row that shows the most."""
        sampled = self._sampled_rows()
        data, rows = self._read(self.file, sampled)
        _, y, settings = lay_out(data, self.survey, settings)
        typical = sampled[typical_slice(y, range(len(y)))]
        return lambda survey: replace(survey, rows=rows).locate(y, settings), typical

    def choose(self, settings: Settings | None = None) -> dict[str, Any]:
        """The first three steps of a call, on the slice that shows the most. They may be taken
        for other `settings` than the job's."""
        settings = settings or self.settings
        locate, typical = self._sampled(settings)
        field = locate(self.survey)
        data, rows = self._read(self.file, range(typical, typical + 1))
        _, y, settings = lay_out(data, self.survey, replace(settings, mask=None))
        model = self._part(field, rows).calibrate(y, settings)
        (plan,) = choose(model, y, settings)
        return {"field": field.to_json(), "plan": plan.to_json()}

    def shape(self, choices: dict[str, Any]) -> tuple[int, ...]:
        return tuple(Field.from_json(choices["field"]).geometry.size)

    def like(self, choices: dict[str, Any]) -> Image:
        pixel = Field.from_json(choices["field"]).geometry.pixel_size or 1
        unit = self.file.frames.unit
        known = unit is not None or pixel != 1
        spacing = Spacing(pixel, pixel, unit or "unit", self.row_pitch) if known else None
        return Image(
            np.zeros((1, 1), np.float32),
            spacing=spacing,
            unit=f"1/{unit or ('unit' if known else 'pixel')}",
        )

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Solved]:
        field, plan = Field.from_json(choices["field"]), Plan.from_json(choices["plan"])
        pixels = math.prod(n + 2 * field.border for n in field.geometry.size)
        largest, like = max(math.prod(self.window.shape), pixels), self.like(choices)
        on_cpu = self.device.type == "cpu"
        size = max(1, min(CHUNK_VALUES // largest, CHUNK_SLICES if on_cpu else DEVICE_CHUNK_SLICES))
        together = 1 if on_cpu and self.settings.adapts else size  # a slow slice is saved at once
        chunks = [share[k : k + size] for k in range(0, len(share), size)]
        chunks = [chunk for chunk in chunks if wanted.intersection(chunk)]
        file = self.file
        if len(chunks) > 1 and scratch is not None:
            file = file.spooled(self.rows[chunks[0].start : chunks[-1].stop], scratch)
        for chunk in chunks:
            data, rows = self._read(file, self.rows[chunk.start : chunk.stop])
            for part in (slice(k, k + together) for k in range(0, len(chunk), together)):
                if wanted.intersection(chunk[part]):
                    scanner = replace(self._part(field, rows[part]), level=plan.noise)
                    items = self._each(scanner, plan, data[:, part], chunk[part], like)
                    yield from (item for item in items if item.index in wanted)

    def _facts(self, scanner: Scanner) -> dict[str, Any]:
        """In the bins of the whole detector."""
        error = scanner.field.center_error
        return {
            "center": self.window.to_detector(scanner.beam.center),
            "center_error": error and error * self.window.pitch,
            "pixel_size": scanner.beam.pixel_size,
        }

    def _each(
        self, scanner: Scanner, plan: Plan, data: Tensor, indices: range, like: Image
    ) -> Iterator[Solved]:
        result = run(data, scanner, replace(self.settings, mask=None), [plan])
        facts = self._facts(scanner)
        images = result.image.cpu().numpy()
        for k, (index, noise) in enumerate(zip(indices, result.model.noises, strict=True)):
            own: dict[str, Any] = {
                "notes": [*scanner.notes, *noise.notes, *plan.notes],
                "repaired": noise.repaired,
            }
            own["verdict"] = result.verdicts[k]
            own["certificate"] = (proof := result.certificates[k]) and asdict(proof)
            yield Solved(index, images[k], like, result, data, facts | own, k)
