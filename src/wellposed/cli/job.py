"""What `denoise`, `deblur` and `ct` share: check, run, write, and say what was chosen."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from wellposed import __version__, distributed
from wellposed.cli import parse, summary
from wellposed.cli.groups import Common, Settings
from wellposed.cli.output import check_folder, check_outputs, check_report_name
from wellposed.errors import InputError
from wellposed.io.image import Image
from wellposed.io.images import check_writable, open_image, read_image, write_image
from wellposed.jobs.photos import Photos
from wellposed.jobs.work import Solved, Work, stamp
from wellposed.jobs.workspace import Workspace
from wellposed.tasks.choose import Options
from wellposed.tasks.result import Result

log = logging.getLogger(__name__)


@dataclass
class Job:
    source: Path
    target: str  # as typed: a folder ends in a slash, unless it exists
    settings: Settings
    common: Common
    own: dict[str, Any]  # the command's other options

    def __post_init__(self) -> None:
        s, self.output = self.settings, Path(self.target)
        self.to_folder = self.target.endswith(("/", "\\")) or self.output.is_dir()
        named = (value for value in self.own.values() if isinstance(value, str | Path))
        self.inputs = [given for given in (s.mask, s.reference, s.method, *named) if given]
        check_report_name(s.report)
        if self.to_folder:
            check_folder(self.output, self.source)
        else:
            check_writable(self.output)
        check_outputs(
            [None if self.to_folder else self.output, s.report], [self.source, *self.inputs]
        )

    @cached_property
    def device(self) -> torch.device:
        return parse.device(self.common.device, join=True)

    def options(self) -> Any:
        options = {k: v for k, v in asdict(self.settings).items() if k in Options.__annotations__}
        if (mask := self.settings.mask) not in (None, "nan"):
            options["mask"] = read_image(str(mask)).gray() != 0
        return options

    def run_on_photos(self, task: Callable[..., Result], linear_light: bool = False) -> None:
        excluded = (*map(Path, self.inputs), self.output)
        self.run(
            Photos(
                self.source,
                self.to_folder,
                task,
                self.options(),
                self.device,
                linear_light,
                excluded,
            )
        )

    @cached_property
    def _truth(self) -> Image | None:
        return None if self.settings.reference is None else open_image(self.settings.reference)

    def run(self, work: Work) -> None:
        started, count = time.perf_counter(), len(work.names)

        def record(item: Solved) -> dict[str, Any]:
            return summary.record(item, self._truth, count)

        if self.to_folder or count > 1:
            if self.to_folder:
                taken = {Path(given).resolve() for given in (self.source, *self.inputs)}
                places = ((name, (self.output / name).resolve()) for name in work.names)
                if clash := [name for name, place in places if taken & {place, *place.parents}]:
                    raise InputError(
                        f"{self.output / clash[0]} is also an input: choose another folder"
                    )
            else:
                check_writable(self.output, work.lead)
            workspace = Workspace(self.output, self.to_folder, work)
            records = workspace.run(self._settings(), record)
            if records and self.settings.report is not None:
                self._report(self._one(work, workspace.choices), records)
        elif distributed.rank() == 0:
            item = self._one(work, work.choose())
            self._report(item, records := [record(item)])
            write_image(self.output, item.values, item.like)
        if distributed.rank() == 0:
            seconds = time.perf_counter() - started
            summary.tell(
                records, work, self.output, self.settings.method, seconds, self.common.json
            )

    def _one(self, work: Work, choices: dict[str, Any]) -> Solved:
        (item,) = work.solved(choices, range(work.typical, work.typical + 1), {work.typical}, None)
        return item

    def _settings(self) -> dict[str, Any]:
        """All that the images and their records depend on."""
        given = asdict(self.settings) | self.own | {"report": None, "version": __version__}
        return {k: [str(v), stamp(v)] if isinstance(v, str | Path) else v for k, v in given.items()}

    def _report(self, item: Solved, records: list[dict[str, Any]]) -> None:
        if self.settings.report is not None:
            from wellposed.reports.trust import write_report
            from wellposed.tasks.trust import trust

            maps = trust(item.result, item.data, seed=self.common.seed)
            name = self.source.name + f", item {item.index + 1} of {len(records)}" * (
                len(records) > 1
            )
            write_report(
                self.settings.report, name, summary.choices(records, self.settings.method), maps
            )
