"""Finished items on disk, so that a job resumes where it stopped and processes can share it."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed import distributed, progress
from wellposed.errors import InputError
from wellposed.io.image import Image
from wellposed.io.images import has_our_mark, open_image, read_image, write_image, write_planes
from wellposed.io.replacing import check_replaceable
from wellposed.jobs.work import InGroups, Solved, Work
from wellposed.storage import atomic, changed_keys, check_resumable, make_folder

log = logging.getLogger("wellposed")

Record = dict[str, Any]  # JSON values


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:24]


class Workspace:
    """The output folder; or, for one output file, a hidden folder beside it until it is whole.

    An item is finished once its record exists, which is written after its image.
    """

    def __init__(self, output: Path, is_folder: bool, work: Work, overwrite: bool = False) -> None:
        self.output, self.is_folder, self.work, self.overwrite = output, is_folder, work, overwrite
        self.folder = output if is_folder else output.with_name(f".{output.name}.parts")
        self.notes = self.folder / ".wellposed"
        self.manifest, self.scratch = self.notes / "job.json", self.notes / "scratch"

    def run(
        self,
        settings: dict[str, Any],
        mark: dict[str, Any],
        record: Callable[[Solved], Record],
        check: Callable[[dict[str, Any]], None],
    ) -> list[Record]:
        """Solve this process's share, and give the first process every item's record.

        `check` sees the choices before anything is solved. The processes tell each other what they
        know: a shared disk may show new files late.
        """
        existed = self.folder.exists()
        try:
            self.choices, records = distributed.from_first(lambda: self._begin(settings))
            check(self.choices)
            fresh = self._solve(set(records), mark, record)
        except InputError:
            if distributed.count() == 1 and not any(self.notes.glob("*.item")):  # nothing to resume
                shutil.rmtree(self.notes if existed else self.folder, ignore_errors=True)
            raise
        for each in distributed.from_all(fresh):
            records |= each
        if distributed.rank() > 0:
            return []
        shutil.rmtree(self.scratch, ignore_errors=True)
        if not self.is_folder:
            make_folder(self.scratch)
            write_planes(self.output, self.work.lead, self._planes(mark), self.scratch)
            shutil.rmtree(self.folder)
        return [records[index] for index in range(len(self.work.names))]

    def _begin(self, settings: dict[str, Any]) -> tuple[dict[str, Any], dict[int, Record]]:
        """The choices, which are made once, and the records of the items that are finished."""
        settings = settings | {"input": self.work.stamp(None)}
        digests = {name: _digest(value) for name, value in settings.items()}
        if self.manifest.exists():
            saved = json.loads(self.manifest.read_text())["settings"]
            if self.overwrite and changed_keys(saved, digests):
                self._start_over()
            else:
                check_resumable(self.folder, saved, digests, "say --overwrite")
        if self.is_folder and not self.overwrite:
            self._check_replaceable()
        shutil.rmtree(self.scratch, ignore_errors=True)
        make_folder(self.scratch)
        if not self.manifest.exists():
            self._write(self.manifest, {"settings": digests, "choices": self.work.choose()})
        records = {k: self._finished(k) for k in range(len(self.work.names))}
        choices = json.loads(self.manifest.read_text())["choices"]
        return choices, {index: record for index, record in records.items() if record}

    def _start_over(self) -> None:
        """The earlier run's items go too, or they would pass for a part of this one."""
        for path in list(self.folder.rglob("*")):
            was_item = self._record_of(str(path.relative_to(self.folder))).exists()
            if was_item and (path.suffix == ".npy" or has_our_mark(path)):
                path.unlink()
        shutil.rmtree(self.notes)

    def _check_replaceable(self) -> None:
        """A file that cannot be marked is known by its record."""
        for index, name in enumerate(self.work.names):
            if not (name.lower().endswith(".npy") and self._record(index).exists()):
                check_replaceable(self.folder / name)

    def _solve(
        self, finished: set[int], mark: dict[str, Any], record: Callable[[Solved], Record]
    ) -> dict[int, Record]:
        count, rank, ranks = len(self.work.names), distributed.rank(), distributed.count()
        starts = self.work.starts(self.choices) if isinstance(self.work, InGroups) else range(count)
        cuts = [*starts, count]
        share = range(cuts[len(starts) * rank // ranks], cuts[len(starts) * (rank + 1) // ranks])
        share = range(count) if self.work.shares_items else share
        wanted, records = set(share) - finished, {}
        if finished:
            log.info("resuming: %d of %d are finished", len(finished), count)
        make_folder(scratch := self.scratch / str(rank))
        with progress.bar(f"{len(wanted)} to do") as show:
            for item in self.work.solved(self.choices, share, wanted, scratch):
                if self.work.shares_items and rank > 0:
                    continue
                entry = record(item) | {"stamp": self.work.stamp(item.index)}
                make_folder((path := self.folder / self.work.names[item.index]).parent)
                write_image(path, item.values, replace(item.like, settings=mark), scratch=scratch)
                self._write(self._record(item.index), entry)
                records[item.index] = json.loads(json.dumps(entry))
                show(len(records) / len(wanted))
                del item  # before the next is solved
        return records

    def _record(self, index: int) -> Path:
        return self._record_of(self.work.names[index])

    def _record_of(self, name: str) -> Path:
        return self.notes / f"{_digest(name)}.item"

    def _finished(self, index: int) -> Record | None:
        if not (self._record(index).exists() and (self.folder / self.work.names[index]).exists()):
            return None
        record = json.loads(self._record(index).read_text())
        return record if record["stamp"] == self.work.stamp(index) else None

    def _write(self, path: Path, values: Record) -> None:
        with atomic(path, self.scratch) as partial:
            partial.write_text(json.dumps(values))

    def _planes(self, mark: dict[str, Any]) -> Iterator[Image]:
        """In the finest type that any of them has."""
        like, paths = self.work.like(self.choices), [self.folder / n for n in self.work.names]
        dtype = np.result_type(*{open_image(path).values.dtype for path in paths})
        for part in map(read_image, paths):
            values = part.values.astype(dtype, copy=False)
            yield replace(like, values=values, alpha=part.alpha, white=part.white, settings=mark)
