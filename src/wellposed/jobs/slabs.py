"""A scan that is solved as a volume, slab by slab. Its items are still the slices."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wellposed.api.result import Result
from wellposed.api.steps import lay_out, run
from wellposed.choices.choose import choose
from wellposed.choices.plan import Plan
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.scanner import Field, Rows, Survey, VolumeScanner
from wellposed.instruments.scanner.volume_survey import VolumeSurvey, for_volume, through_rows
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


class Outcome(NamedTuple):
    """Of one slab."""

    images: np.ndarray
    proof: Certificate | None
    result: Result  # its own, or one that stands for it
    data: Tensor  # of that result
    facts: dict[str, Any]  # in which it differs from that result


class VolumeInSlabs(Volume):
    """The geometry and the settings come from the whole detector, whichever slices are wanted."""

    def __init__(
        self,
        file: ScanFile,
        selection: slice,
        window: Window,
        survey: Survey,
        settings: Settings,
        device: torch.device,
        may_stream: bool = True,
    ) -> None:
        """FDK may stream the views unless every slice needs its data at hand."""
        total, g = file.shape[1], survey.geometry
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
        survey = for_volume(replace(survey, geometry=g))
        super().__init__(file, range(total), window, survey, settings, device)
        self.whole = VolumeSurvey(self.survey, heights)
        self.row_pitch, count = self.whole.slice_height(g), self.whole.slice_count(g)
        self.selection, slices = selection, range(count)[selection]
        if not slices or slices.step < 0:
            raise InputError(f"{file.path} has {count} slices, and none is selected")
        self._name_items(slices)
        self._latest: VolumeScanner | None = None  # which keeps its rays and its norm
        self.streams = may_stream and not settings.adapts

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

    def choose(self, settings: Settings | None = None) -> dict[str, Any]:
        """Around the row that shows the most, as a volume in memory is."""
        settings = settings or self.settings
        locate, typical = self._sampled(settings)
        choices = {"field": self.whole.located(locate, self._view).to_json()}
        scanner = self.scanner(choices)
        row = min(typical // self.group, scanner.beam.rows - 1)
        slabs, thin = self.slabs(scanner), scanner.slab_at(row)
        if settings.adapts:
            scanner.check_slabs(slabs, settings)
        else:  # FDK has no trials, and all that a row sees may not fit in memory
            thin = Slab(thin.kept[:1], range(row, row + 1), thin.solved[:1])
        data, rows = self._read_rows(self.file, thin.rows)
        part = scanner.of_slab(thin, rows, gain_factor(slabs))
        part = replace(part, typical=thin.rows.index(row))
        _, y, settings = lay_out(data, part, self._for_rows(settings, len(thin.rows)))
        (plan,) = choose(part.calibrate(y, settings), y, settings)
        return choices | {"plan": plan.to_json()}

    def _view(self, index: int) -> np.ndarray:
        """On the binned detector, with NaN where the mask hides it."""
        number = range(self.window.shape[0])[self.window.views][index]
        rows = len(self.whole.heights)
        scan = self.file.read(range(self.group * rows), slice(number, number + 1))
        view = self.window.binned(scan.projections[0]).reshape(rows, self.group, -1).mean(1)
        if self.settings.mask is None:
            return view
        return np.where(self.settings.mask[index], view, np.nan)

    def _for_rows(self, settings: Settings, count: int) -> Settings:
        views, bins = len(self.survey.degrees), self.survey.bins
        return through_rows(settings, (views, count, bins))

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
        rays = scanner.beam.plane.value_count * len({row for slab in every for row in slab.rows})
        for_each_slice = rays / sum(len(slab.kept) for slab in every)
        for slab in slabs:
            outcome = next(outcomes)
            facts = outcome.facts | self._facts(scanner.scanner) | {"certificate": None}
            if outcome.proof is not None:
                proof = _share(in_slabs(outcome.proof, factor), len(slab.kept))
                facts["certificate"] = asdict(replace(proof, data_size=round(for_each_slice)))
            for depth, number in enumerate(slab.kept):
                if (index := scanner.kept.index(number)) in wanted:
                    own = facts | {"repaired": 0} if depth else facts  # they count once
                    image = outcome.images[depth]
                    yield Solved(index, image, like, outcome.result, outcome.data, own, depth=depth)
            del outcome  # before the next is solved

    def _in_memory(
        self, scanner: VolumeScanner, plan: Plan, slab: Slab, factor: float, file: ScanFile
    ) -> Outcome:
        data, rows = self._read_rows(file, slab.rows)
        part = scanner.of_slab(slab, rows, factor)
        result = run(data, part, self._for_rows(self.settings, len(slab.rows)), [plan])
        return Outcome(result.image.cpu().numpy(), result.certificate, result, data, {})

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
            facts = {"notes": [*scanner.notes, *notes], "repaired": repaired, "is_volume": True}
            facts["converged"] = bool(solution.converged)
            yield Outcome(images, proof if solution.converged else None, judged, data, facts)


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
