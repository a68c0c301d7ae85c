"""What a job is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from wellposed.api.result import Result
from wellposed.io.files import split_name
from wellposed.io.image import Image


@dataclass(frozen=True)
class Written:
    index: int
    values: np.ndarray
    like: Image  # whose units, channels and pixel size they have


@dataclass(frozen=True)
class Solved(Written):
    result: Result  # perhaps of several items
    data: Tensor  # that it came from
    facts: dict[str, Any] = field(default_factory=dict)  # what else to record, as JSON values
    place: int | None = None  # among the result's items, unless they are all its own
    depth: int | None = None  # among the slices of the result, if that is a slab


class Work(Protocol):
    names: list[str]  # of the items' files
    titles: list[str]  # of the items, for a reader
    lead: tuple[int, ...]  # their shape as one stack
    axes: str | None  # of that stack, if they have names
    rank: int  # 3 if each item is a volume
    shares_choices: bool
    shares_items: bool  # whether all processes work on each item together
    typical: int  # the item to report on

    def stamp(self, index: int | None) -> Any:
        """What changes when the input of that item does; for None, the input of all."""

    def choose(self) -> dict[str, Any]:
        """What all items share, as JSON values."""

    def shape(self, choices: dict[str, Any]) -> tuple[int, ...]:
        """Of the first item's result."""

    def like(self, choices: dict[str, Any]) -> Image:
        """An image with the metadata of the whole stack."""

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Solved]:
        """The `wanted` items within this process's `share`."""


@runtime_checkable
class InGroups(Protocol):
    """Work whose items are solved several at once, and so are not to be split among processes."""

    def starts(self, choices: dict[str, Any]) -> list[int]:
        """The index of each group's first item."""


def solved_alone(work: Work, choices: dict[str, Any], index: int) -> Solved:
    (item,) = work.solved(choices, range(index, index + 1), {index}, None)
    return item


def stamp(source: str | Path | None) -> Any:
    """The sizes and times of a file, or of the files under a folder. Other text is itself."""
    path = split_name(source or "")[0]
    try:
        files = (
            [path]
            if path.is_file()
            else sorted(path.rglob("[!.]*"))
            if source and path.is_dir()
            else []
        )
    except OSError:
        files = []
    return [[f.name, f.stat().st_size, f.stat().st_mtime_ns] for f in files if f.is_file()] or str(
        source
    )


def numbered(indices: Sequence[int], suffix: str | None = None) -> list[str]:
    return [f"slice_{index:05d}{suffix or '.tif'}" for index in indices]
