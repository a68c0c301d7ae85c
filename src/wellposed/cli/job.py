"""What `denoise`, `deblur` and `ct` share: check, run, write, and say what was chosen."""

import logging
import os
import time
import warnings
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from typer import Exit

from wellposed import __version__, distributed
from wellposed.choices.settings import Settings
from wellposed.cli import parse, summary
from wellposed.cli.groups import Common, MethodOptions
from wellposed.cli.output import check_folder, check_outputs, check_report_name, mark_of
from wellposed.errors import FitWarning, InputError
from wellposed.io.files import split_name
from wellposed.io.folders import image_paths
from wellposed.io.image import Image
from wellposed.io.images import check_writable, open_image, read_image, write_image
from wellposed.jobs.photos import CameraFor, NoiseSource, Photos
from wellposed.jobs.work import Solved, Work, stamp
from wellposed.jobs.workspace import Workspace
from wellposed.locks import owning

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
        outputs = [None if self.to_folder else self.output, s.report]
        check_outputs(outputs, [self.source, *self.inputs], self.common.overwrite)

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
        self, camera: CameraFor, file_format: str | None, linear_light: bool = False
    ) -> None:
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
        )
        if self.to_folder:
            lead = () if photos.as_stack else photos.first.lead
            check_writable(Path(photos.names[0]), lead, photos.first)
        else:
            check_writable(self.output, photos.lead, photos.first)
        self.run(photos)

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

        def record(item: Solved) -> dict[str, Any]:
            return summary.record(item, self._truth, count)

        if self.to_folder or count > 1:
            if self.to_folder:
                taken = {Path(given).resolve() for given in (str(self.source), *self.inputs)}
                places = ((name, (self.output / name).resolve()) for name in work.names)
                if clash := [name for name, place in places if taken & {place, *place.parents}]:
                    raise InputError(
                        f"{self.output / clash[0]} is also an input: choose another folder"
                    )
            else:
                check_writable(self.output, work.lead)
            workspace = Workspace(self.output, self.to_folder, work, self.common.overwrite)
            records = workspace.run(self._settings(), mark, record)
            if records and self.options.report is not None:
                self._report(self._one(work, workspace.choices), records)
        elif distributed.rank() == 0:
            item = self._one(work, work.choose())
            self._report(item, records := [record(item)])
            write_image(self.output, item.values, replace(item.like, settings=mark))
        if distributed.rank() == 0:
            seconds = time.perf_counter() - started
            method, as_json = self.options.method, self.common.json
            if not summary.tell(records, work, self.output, method, seconds, as_json):
                raise Exit(1)

    def _one(self, work: Work, choices: dict[str, Any]) -> Solved:
        (item,) = work.solved(choices, range(work.typical, work.typical + 1), {work.typical}, None)
        return item

    def _settings(self) -> dict[str, Any]:
        """All that the images and their records depend on."""
        stamps = {name: [str(v), stamp(v)] for name, v in self.given.items() if _names_input(v)}
        return self.given | stamps | {"version": __version__}

    def _report(self, item: Solved, records: list[dict[str, Any]]) -> None:
        if self.options.report is not None:
            from wellposed.api.trust import trust
            from wellposed.reports.trust import write_report

            maps = trust(item.result, item.data, seed=self.common.seed)
            name = self.source.name + f", item {item.index + 1} of {len(records)}" * (
                len(records) > 1
            )
            choices = summary.choices(records, self.options.method)
            verdict = summary.verdict_of(records).sentence
            write_report(self.options.report, name, verdict, choices, maps, item.result)


def _names_input(value: Any) -> bool:
    """Text may be a word, such as a method's name, and names an input only if that file exists."""
    if isinstance(value, str):
        return os.path.isfile(split_name(value)[0])  # noqa: PTH113  (never raises)
    return isinstance(value, Path)
