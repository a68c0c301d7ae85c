"""What `denoise`, `deblur` and `ct` share: check, run, write, and say what was chosen."""

import logging
import os
import shutil
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from typer import Exit

from wellposed import __version__, distributed
from wellposed.arrays import Shape
from wellposed.choices.methods import files_of
from wellposed.choices.settings import Settings
from wellposed.cli import parse, summary
from wellposed.cli.groups import Common, MethodOptions
from wellposed.cli.output import check_folder, check_outputs, check_report_name, mark_of, print_json
from wellposed.cli.signing import signed
from wellposed.errors import FitWarning, InputError
from wellposed.instruments import Camera, Microscope
from wellposed.instruments.camera.reading import GUIDE
from wellposed.instruments.scanner import Scanner, VolumeScanner
from wellposed.io.files import split_name, suffix_of
from wellposed.io.folders import image_paths
from wellposed.io.image import Image
from wellposed.io.images import check_writable, open_image, read_image, write_image
from wellposed.jobs.labels import Labels, write_table
from wellposed.jobs.photos import CameraFor, NoiseSource, Photos
from wellposed.jobs.slabs import VolumeInSlabs
from wellposed.jobs.stacks import MicroscopeFor, Slices, StackFiles, Stacks
from wellposed.jobs.volume import Volume
from wellposed.jobs.work import Solved, Work, solved_alone, stamp
from wellposed.jobs.workspace import Record, Workspace
from wellposed.locks import owning
from wellposed.provenance import Provenance, digests

log = logging.getLogger(__name__)


@dataclass
class Job:
    source: Path
    target: str  # as typed: a folder ends in a slash, unless it exists
    options: MethodOptions
    common: Common
    own: dict[str, Any]  # the command's other options

    def __post_init__(self) -> None:
        s, self.output = self.options, Path(self.target)
        self.to_folder = self.target.endswith(("/", "\\")) or self.output.is_dir()
        self.given = asdict(s) | self.own | {"report": None}
        self.inputs = [str(value) for value in self.given.values() if _names_input(value)]
        self.inputs += [str(self._noise_folder)] if self._noise_folder else []
        check_report_name(s.report)
        if self.to_folder:
            check_folder(self.output, self.source)
        else:
            check_writable(self.output)
        # A new folder has nothing to replace.
        table = self._table if s.measure and self._table.parent.is_dir() else None
        outputs = [None if self.to_folder else self.output, s.report, table]
        check_outputs(outputs, [self.source, *self.inputs], self.common.overwrite)

    @property
    def _table(self) -> Path:
        """Where the measurements go."""
        if self.to_folder:
            return self.output / "measurements.csv"
        return self.output.with_name(self.output.name[: -len(suffix_of(self.output))] + ".csv")

    @cached_property
    def device(self) -> torch.device:
        return parse.device(self.common.device, join=True)

    @cached_property
    def settings(self) -> Settings:
        given = asdict(self.options)
        if self.options.mask not in (None, "nan"):
            given["mask"] = read_image(str(self.options.mask)).gray() != 0
        return Settings.among(given)

    def run_on_photos(
        self,
        camera: CameraFor,
        microscope: MicroscopeFor,
        axis_of: Callable[[Image, Shape, str | None], int | None],
        file_format: str | None,
        linear_light: bool = False,
    ) -> None:
        """`axis_of` says which of a stack's leading axes is z, if it is to be solved in 3-D."""
        suffix = file_format and "." + file_format.lstrip(".").lower()
        if suffix and not self.to_folder:
            raise InputError("--format is for a FOLDER/: one file's name says its format")
        excluded = (*map(Path, self.inputs), self.output)
        photos = Photos(
            self.source,
            self.to_folder,
            camera,
            self.settings,
            self.device,
            linear_light,
            excluded,
            self._noise_source(),
            suffix,
            parse.spacing(self.own["spacing"]),
        )
        if self.to_folder:
            lead = () if photos.as_stack else photos.first.lead
            check_writable(Path(photos.names[0]), lead, photos.first)
        else:
            check_writable(self.output, photos.lead, photos.first)
        if not photos.as_stack:
            files = StackFiles(photos, lambda each: axis_of(each, each.lead, each.axes), microscope)
            return self.run(cast(Work, files))
        axis = axis_of(photos.like({}), photos.lead, photos.axes)
        return self.run(photos if axis is None else Stacks(photos, axis, microscope))

    @property
    def _noise_folder(self) -> Path | None:
        text = self.own.get("noise_from")
        return Path(text) if text and os.path.isdir(text) else None  # noqa: PTH112  (never raises)

    def _noise_source(self) -> NoiseSource | None:
        if (text := self.own["noise_from"]) is None:
            return None
        if self.options.noise is not None:
            raise InputError("give --noise or --noise-from, and not both")
        if self._noise_folder:
            return image_paths(self._noise_folder, natural=True)
        return parse.region(text) or open_image(text)

    @cached_property
    def _truth(self) -> Image | None:
        return None if self.options.reference is None else open_image(self.options.reference)

    def run(self, work: Work) -> None:
        with owning(self.output, self.to_folder):
            self._run(work)

    def _run(self, work: Work) -> None:
        mark = mark_of(self.given)
        started, count = time.perf_counter(), len(work.names)
        warnings.simplefilter("ignore", FitWarning)  # the verdict on all images comes at the end

        labels = None
        if self.options.measure is not None:
            labels = Labels(self.options.measure, work.lead, work.axes, work.rank)

        def check(choices: dict[str, Any]) -> None:
            if labels is not None:
                labels.check_shape(work.shape(choices))

        def record(item: Solved) -> dict[str, Any]:
            entry = summary.record(item, self._truth, count)
            if labels is not None:
                entry["regions"] = labels.read(item, work.titles[item.index])
                notes = [note for region in entry["regions"] for note in region.pop("notes")]
                entry["notes"] = [*entry["notes"], *dict.fromkeys(notes)]
            return entry

        item = None
        if isinstance(work, Stacks):
            check(choices := work.choose())
            records, item = self._run_on_volumes(work, mark, record)
        elif self.to_folder or count > 1:
            self._check_items(work)
            workspace = Workspace(self.output, self.to_folder, work, self.common.overwrite)
            records = workspace.run(self._settings(), mark, record, check)
            choices = workspace.choices
        elif distributed.rank() == 0:
            check(choices := work.choose())
            records = [record(item := solved_alone(work, choices, 0))]
            write_image(self.output, item.values, replace(item.like, settings=mark))
        if distributed.rank() > 0:
            return

        extras: dict[str, Any] = {}  # for the JSON
        if labels is not None:
            extras["measurements"] = labels.rows([each["regions"] for each in records], work.titles)
            write_table(self._table, extras["measurements"])
        if self.common.json or self.options.report is not None:
            provenance = self._provenance(work, records)
            extras["provenance"] = asdict(provenance)
        if self.options.report is not None:
            from wellposed.cli.report import findings, report

            rows = extras.get("measurements", [])
            found = findings(self.source.name, records, self.options.method, rows, provenance)
            report(self.options.report, found, work, choices, records, item)
        seconds = time.perf_counter() - started
        fits = summary.tell(records, work, self.output, self.options.method, seconds)
        if labels is not None:
            log.info("wrote %s, with %d rows", self._table, len(extras["measurements"]))
        if self.common.json:
            print_json(
                summary.as_json(records, work, self.output, self.options.method, seconds) | extras
            )
        if not fits:
            raise Exit(1)

    def _run_on_volumes(
        self, stacks: Stacks, mark: dict[str, Any], record: Callable[[Solved], Record]
    ) -> tuple[list[Record], Solved | None]:
        """Volumes are solved into a hidden folder, and then written as their planes would be.

        Returns their records, and a lone volume.
        """
        records: list[Record] = []
        lone: list[Solved] = []

        def noted(item: Solved) -> Record:
            lone.extend([item] * (len(stacks.names) == 1))
            return record(item)

        @lru_cache(1)
        def volume(index: int) -> np.ndarray:
            return open_image(folder / stacks.names[index]).values

        def solve(_: dict[str, Any]) -> None:
            volumes = Workspace(folder, True, stacks, self.common.overwrite)
            records.extend(volumes.run(self._settings(), mark, noted, lambda _: None))

        slices = cast(Work, Slices(stacks, volume))
        self._check_items(slices)
        output = Workspace(self.output, self.to_folder, slices, self.common.overwrite)
        folder = output.notes / "volumes"
        output.run(self._settings(), mark, lambda _: {}, solve)
        volume.cache_clear()
        shutil.rmtree(folder, ignore_errors=True)
        return records, lone[0] if lone else None

    def _check_items(self, work: Work) -> None:
        if not self.to_folder:
            check_writable(self.output, work.lead)
            return
        taken = {Path(given).resolve() for given in (str(self.source), *self.inputs)}
        places = ((name, (self.output / name).resolve()) for name in work.names)
        if clash := [name for name, place in places if taken & {place, *place.parents}]:
            raise InputError(f"{self.output / clash[0]} is also an input: choose another folder")

    def _provenance(self, work: Work, records: list[Record]) -> Provenance:
        """The guide chooses a picture's settings, and finds the noise for a scan's error bars."""
        is_picture = not isinstance(work, Volume)
        priors = {(VolumeScanner if isinstance(work, VolumeInSlabs) else Scanner).priors}
        if is_picture:
            priors = {Microscope.priors if each["is_volume"] else Camera.priors for each in records}
        files = [file for each in sorted(priors) for file in files_of(self.options.method, each)]
        files += [GUIDE] if is_picture or self.options.measure else []
        inputs = [name for name in self.inputs if name != self.options.method]
        return signed([self.source, *inputs], digests(files), self.common.seed)

    def _settings(self) -> dict[str, Any]:
        """All that the images and their records depend on."""
        stamps = {name: [str(v), stamp(v)] for name, v in self.given.items() if _names_input(v)}
        return self.given | stamps | {"version": __version__}


def _names_input(value: Any) -> bool:
    """Text may be a word, such as a method's name, and names an input only if that file exists."""
    if isinstance(value, str):
        return os.path.isfile(split_name(value)[0])  # noqa: PTH113  (never raises)
    return isinstance(value, Path)
