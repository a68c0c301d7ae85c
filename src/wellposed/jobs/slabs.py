"""A scan that is solved as a volume, slab by slab. Its items are still the slices."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.api.result import Result
from wellposed.api.steps import lay_out, run
from wellposed.choices.choose import choose
from wellposed.choices.plan import Plan
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.scanner import Corrections, Field, Geometry, Rows, VolumeScanner
from wellposed.instruments.scanner.volume_survey import VolumeSurvey
from wellposed.io.image import Image
from wellposed.io.scans import ScanFile
from wellposed.jobs.corrected import CorrectedRows
from wellposed.jobs.volume import CHUNK_VALUES, Volume
from wellposed.jobs.window import Window
from wellposed.jobs.work import Solved
from wellposed.methods.certificate import Certificate
from wellposed.methods.fbp import FBP
from wellposed.methods.slabs import Slab, gain_factor, in_slabs, slabs_of

FDK_SLAB = 2**25  # voxels
FEWEST_FDK_SLICES = 32  # that fill the kernel's vectors


class VolumeInSlabs(Volume):
    """The geometry and the settings come from the whole detector, whichever slices are wanted."""

    def __init__(
        self,
        file: ScanFile,
        selection: slice,
        window: Window,
        geometry: Geometry,
        corrections: Corrections,
        settings: Settings,
        device: torch.device,
    ) -> None:
        total = file.shape[1]
        super().__init__(file, range(total), window, geometry, corrections, settings, device)
        g = self.survey.geometry
        self.group = 1 if g.source_to_axis is None else window.binning  # rows that are averaged
        if total < 2 * self.group:
            raise InputError(f"{total} rows are too few for a binning of {self.group}")
        middles = self.group * np.arange(total // self.group) + (self.group - 1) / 2
        heights = (middles - (total - 1) / 2) * file.frames.aspect / window.pitch
        if g.center_row is not None:
            if not -total / 2 <= g.center_row <= 1.5 * total:
                raise InputError(
                    f"the source's plane would meet row {g.center_row:g}, far from the detector's "
                    f"{total}: check --center-row"
                )
            g = replace(g, center_row=(g.center_row - middles[0]) / self.group)
        corrections = replace(corrections, of_cone=g.source_to_axis is not None)
        self.survey = replace(self.survey, geometry=g, corrections=corrections)
        self.whole = VolumeSurvey(self.survey, heights)
        self.row_pitch, count = self.whole.slice_height(g), self.whole.slice_count(g)
        self.selection, slices = selection, range(count)[selection]
        if not slices or slices.step < 0:
            raise InputError(f"{file.path} has {count} slices, and none is selected")
        self._name_items(slices)
        self._latest: VolumeScanner | None = None  # which keeps its rays and its norm
        self.streams = not settings.adapts  # unless every slice needs its data at hand

    def scanner(self, choices: dict[str, Any]) -> VolumeScanner:
        """Of the whole scan, with the selected slices as the wanted ones."""
        field = Field.from_json(choices["field"])
        if self._latest is None or self._latest.scanner.field != field:
            whole = self.whole.scanner(field)
            self._latest = replace(whole, wanted=whole.kept[self.selection])
        return self._latest

    def slabs(self, scanner: VolumeScanner) -> list[Slab]:
        """They depend on the scan and the selection alone."""
        beam, kept = scanner.beam, scanner.kept
        if kept.step > 1:
            return [self._alone(scanner, k) for k in range(len(kept))]
        if not self.streams:
            return slabs_of(beam, kept)
        step = max(FEWEST_FDK_SLICES, FDK_SLAB // math.prod(beam.image_shape[1:]))
        parts = (kept[k : k + step] for k in range(0, len(kept), step))
        return [Slab(part, beam.rows_seeing(part, corners=True), part) for part in parts]

    def _alone(self, scanner: VolumeScanner, index: int) -> Slab:
        return Slab.around(range(scanner.kept[index], scanner.kept[index] + 1), scanner.beam)

    def starts(self, choices: dict[str, Any]) -> list[int]:
        """The index of each slab's first slice."""
        scanner = self.scanner(choices)
        return [scanner.kept.index(slab.kept.start) for slab in self.slabs(scanner)]

    def choose(self) -> dict[str, Any]:
        """On the row that shows the most, as a volume in memory is."""
        locate, typical = self._sampled()
        choices = {"field": self.whole.located(locate, self._view).to_json()}
        scanner, row = (
            self.scanner(choices),
            min(typical // self.group, len(self.whole.heights) - 1),
        )
        slabs, one = self.slabs(scanner), range(row, row + 1)
        if self.settings.adapts:
            scanner.check_slabs(slabs, self.settings)
        data, rows = self._read_rows(self.file, one)
        first = scanner.beam.slices_seen(one)[:1]
        part = scanner.of_slab(Slab(first, one, first), rows, gain_factor(slabs))
        _, y, settings = lay_out(data, part, self._for_rows(1))
        (plan,) = choose(part.calibrate(y, settings), y, settings)
        return choices | {"plan": plan.to_json()}

    def _view(self, index: int) -> np.ndarray:
        number, rows = (
            range(self.window.shape[0])[self.window.views][index],
            len(self.whole.heights),
        )
        scan = self.file.read(range(self.group * rows), slice(number, number + 1))
        view = self.window.binned(scan.projections[0]).reshape(rows, self.group, -1).mean(1)
        return (
            view
            if self.settings.mask is None
            else np.where(self.settings.mask[index], view, np.nan)
        )

    def _for_rows(self, count: int) -> Settings:
        mask = self.settings.mask
        return (
            self.settings
            if mask is None
            else replace(self.settings, mask=mask[:, None].repeat(count, 1))
        )  # type: ignore[index,union-attr]

    def _read_rows(self, file: ScanFile, rows: range) -> tuple[Tensor, Rows]:
        """Of the binned detector. The unbinned rows are held only a few at a time."""
        group, parts, told = self.group, [], []
        step = max(1, CHUNK_VALUES // (group * math.prod(self.window.shape)))
        for some in (rows[k : k + step] for k in range(0, len(rows), step)):
            data, own = self._read(file, range(group * some.start, group * some.stop))
            parts.append(data if group == 1 else data.unflatten(1, (-1, group)).mean(2))
            told.append(own.binned(group))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1), Rows.joined(told)

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Solved]:
        """Without `scratch`, one slice is wanted, and only the slab around it is solved."""
        scanner, plan = self.scanner(choices), Plan.from_json(choices["plan"])
        every = self.slabs(scanner) if scratch else [self._alone(scanner, share.start)]
        slabs = [s for s in every if any(scanner.kept.index(k) in wanted for k in s.kept)]
        file, like = self.file, self.like(choices)
        if not slabs:
            return
        if scratch is not None:
            rows = range(self.group * slabs[0].rows.start, self.group * slabs[-1].rows.stop)
            if len(slabs) > 1 or len(rows) * math.prod(self.window.shape) > CHUNK_VALUES / 4:
                file = file.spooled(rows, scratch)
        factor = gain_factor(every)
        scanner = replace(scanner, of_rows=replace(scanner.scanner, level=plan.noise))
        if self.streams and scratch is not None:
            outcomes = self._streamed(scanner, plan, slabs, file, scratch)
        else:
            outcomes = (self._in_memory(scanner, plan, slab, factor, file) for slab in slabs)
        values = len({row for slab in every for row in slab.rows}) * scanner.beam.plane.value_count
        for slab in slabs:
            images, proof, item = next(outcomes)
            proof = proof and _share(in_slabs(proof, factor), len(images))
            proof = proof and replace(
                proof, data_size=round(values / sum(len(s.kept) for s in every))
            )
            facts = item.facts | self._facts(scanner.scanner) | {"is_volume": True}
            facts |= {
                "certificate": proof and asdict(proof),
                "converged": proof is not None or item.result.converged,
            }
            for depth, number in enumerate(slab.kept):
                if (index := scanner.kept.index(number)) in wanted:
                    own = facts if depth == 0 else facts | {"repaired": 0}
                    yield replace(
                        item, index=index, values=images[depth], like=like, facts=own, depth=depth
                    )
            del images, item  # before the next is solved

    def _in_memory(
        self, scanner: VolumeScanner, plan: Plan, slab: Slab, factor: float, file: ScanFile
    ) -> Outcome:
        data, rows = self._read_rows(file, slab.rows)
        part = scanner.of_slab(slab, rows, factor)
        result = run(data, part, self._for_rows(len(slab.rows)), [plan])
        return result.image.cpu().numpy(), result.certificate, _item(result, data, {})

    def _streamed(
        self,
        scanner: VolumeScanner,
        plan: Plan,
        slabs: Sequence[Slab],
        file: ScanFile,
        scratch: Path,
    ) -> Iterator[Outcome]:
        """FDK, with a few views in memory at a time. It seeks no fit, so the row in the source's
        plane is judged for all."""
        beam = scanner.beam
        row = int(np.clip(round(beam.center_row), slabs[0].rows.start, slabs[-1].rows.stop - 1))
        data, rows = self._read_rows(file, range(row, row + 1))
        fan = replace(scanner.scanner, rows=rows).masked(self.settings)
        judged = run(data, fan, replace(self.settings, mask=None), [plan])
        needed = range(slabs[0].rows.start, slabs[-1].rows.stop)
        store = CorrectedRows(
            scanner, self.settings, lambda rows: self._read_rows(file, rows), needed, scratch
        )
        for slab in slabs:
            notes, repaired = store.hold(slab.rows)
            A = slab.operator(beam)
            method = FBP(A, scanner.overhang, floor=plan.floor * math.sqrt(A.value_count))
            solution = method.solve_by_views(lambda views: store.read(views).to(self.device))
            images = scanner.scanner.crop(solution.x[0]).cpu().numpy()
            assert solution.slack is not None
            proof = replace(
                method.certificate,
                slack=float(solution.slack),
                operator_norm=A.norm,
                image_size=images.size,
                noise=plan.noise,
            )
            facts = {"notes": [*scanner.notes, *notes], "repaired": repaired}
            yield images, proof if solution.converged else None, _item(judged, data, facts)


type Outcome = tuple[np.ndarray, Certificate | None, Solved]


def _item(result: Result, data: Tensor, facts: dict[str, Any]) -> Solved:
    """What the slices of a slab share."""
    blank = np.zeros((1, 1), np.float32)
    return Solved(0, blank, Image(blank), result, data, facts)


def _share(proof: Certificate, count: int) -> Certificate:
    """One of so many equal parts, which give this certificate when they are joined."""
    assert proof.slack is not None and proof.image_size is not None
    root = math.sqrt(count)
    return replace(
        proof,
        floor=proof.floor / root,
        slack=proof.slack / root,
        image_size=proof.image_size // count,
    )
