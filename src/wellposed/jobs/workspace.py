"""Finished items on disk, so that a job resumes where it stopped and processes can share it."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from wellposed import distributed, progress
from wellposed.errors import InputError
from wellposed.io.image import Image
from wellposed.io.images import read_image, write_image, write_planes
from wellposed.jobs.work import Solved, Work
from wellposed.storage import atomic, check_resumable, make_folder

log = logging.getLogger("wellposed")

Record = dict[str, Any]  # JSON values


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:24]


class Workspace:
    """The output folder; or, for one output file, a hidden folder beside it until it is whole.

    An item is finished once its record exists, which is written after its image.
    """

    def __init__(self, output: Path, is_folder: bool, work: Work) -> None:
        self.output, self.is_folder, self.work = output, is_folder, work
        self.folder = output if is_folder else output.with_name(f".{output.name}.parts")
        self.notes = self.folder / ".wellposed"
        self.manifest, self.scratch = self.notes / "job.json", self.notes / "scratch"

    def run(self, settings: dict[str, Any], record: Callable[[Solved], Record]) -> list[Record]:
        """Solve this process's share. The first process then gets every item's record."""
        existed = self.folder.exists()
        try:
            choices = self._begin(settings)
            self._solve(choices, record)
        except InputError:
            if distributed.count() == 1 and not any(self.notes.glob("*.item")):  # nothing to resume
                shutil.rmtree(self.notes if existed else self.folder, ignore_errors=True)
            raise
        distributed.wait()
        if distributed.rank() > 0:
            return []
        shutil.rmtree(self.scratch, ignore_errors=True)
        records = [json.loads(self._record(k).read_text()) for k in range(len(self.work.names))]
        if not self.is_folder:
            make_folder(self.scratch)
            write_planes(self.output, self.work.lead, self._planes(), self.scratch)
            shutil.rmtree(self.folder)
        return records

    def _begin(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The first process chooses, once, and the rest read what it chose."""
        settings = settings | {"input": self.work.stamp(None)}
        digests = {name: _digest(value) for name, value in settings.items()}
        if distributed.rank() == 0:
            if self.manifest.exists():
                saved = json.loads(self.manifest.read_text())["settings"]
                check_resumable(self.folder, saved, digests)
            shutil.rmtree(self.scratch, ignore_errors=True)
            make_folder(self.scratch)
            if not self.manifest.exists():
                self._write(self.manifest, {"settings": digests, "choices": self.work.choose()})
        distributed.wait()
        self.choices = json.loads(self.manifest.read_text())["choices"]
        return self.choices

    def _solve(self, choices: dict[str, Any], record: Callable[[Solved], Record]) -> None:
        count, rank, ranks = len(self.work.names), distributed.rank(), distributed.count()
        share = range(count * rank // ranks, count * (rank + 1) // ranks)
        wanted = {index for index in share if not self._is_finished(index)}
        if len(wanted) < len(share):
            log.info("resuming: %d of %d are finished", len(share) - len(wanted), len(share))
        make_folder(scratch := self.scratch / str(rank))
        with progress.bar(f"{len(wanted)} to do") as show:
            for done, item in enumerate(self.work.solved(choices, share, wanted, scratch), 1):
                entry = record(item) | {"stamp": self.work.stamp(item.index)}
                make_folder((path := self.folder / self.work.names[item.index]).parent)
                write_image(path, item.values, item.like, scratch=scratch)
                self._write(self._record(item.index), entry)
                show(done / len(wanted))
                del item  # before the next is solved

    def _record(self, index: int) -> Path:
        return self.notes / f"{_digest(self.work.names[index])}.item"

    def _is_finished(self, index: int) -> bool:
        if not (self._record(index).exists() and (self.folder / self.work.names[index]).exists()):
            return False
        return json.loads(self._record(index).read_text())["stamp"] == self.work.stamp(index)

    def _write(self, path: Path, values: Record) -> None:
        with atomic(path, self.scratch) as partial:
            partial.write_text(json.dumps(values))

    def _planes(self) -> Iterator[Image]:
        like = self.work.like(self.choices)
        for name in self.work.names:
            part = read_image(self.folder / name)
            yield replace(like, values=part.values, alpha=part.alpha)
