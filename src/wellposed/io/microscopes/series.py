"""A file's series as one image, whose leading axes are in the order QTZC."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import Lazy, rearranged
from wellposed.io.image import Image, Optics, Spacing
from wellposed.io.optics import number

Place = dict[str, int]  # an index for each axis outside a frame

LONGEST_STEP = 1e4  # µm; an image that is not calibrated may state a meter


@dataclass(frozen=True)
class Series:
    """One acquisition. A frame is its last two axes, and S if it has colors."""

    name: str
    sizes: Mapping[str, int]  # of the axes longer than one, in the file's order
    dtype: np.dtype
    frame: Callable[[Place], np.ndarray]
    steps: Mapping[str, float | None]  # µm along X, Y and Z, and seconds along T
    optics: Optics | None

    def step(self, axis: str) -> float | None:
        return number(self.steps.get(axis), most=LONGEST_STEP)

    @property
    def kind(self) -> tuple[Any, ...]:
        """What the positions of one experiment have in common."""
        lengths = [f"{self.step(axis) or 0:.4g}" for axis in "ZYX"]
        return list(self.sizes.items()), self.dtype, lengths, self.optics


def as_image(path: Path, series: Sequence[Series]) -> Image:
    """A scan that has no y axis has its rows along z, or else along time."""
    first = series[0]
    rows = next((axis for axis in "YZT" if axis in first.sizes), None)
    if rows is None or "X" not in first.sizes or first.sizes.get("S", 3) != 3:
        raise InputError(f"{path} holds {dict(first.sizes)}, not a gray or an RGB image")
    values, stored = _stacked(path, series)
    lead = [axis for axis in "QTZC" if axis in stored and axis != rows]
    color = "S" in stored
    order = [stored.index(axis) for axis in [*lead, rows, "X", *"S" * color]]
    depth = first.step("Z") if "Z" in lead else None
    spacing = Spacing.of(first.step(rows), first.step("X"), "um", depth)
    return Image(
        rearranged(values, order),
        color=color,
        spacing=None if rows == "T" else spacing,
        axes="".join(lead) or None,
        interval=number(first.steps.get("T")) if "T" in lead else None,
        optics=replace(first.optics or Optics(), axial=True) if rows == "Z" else first.optics,
    )


def _stacked(path: Path, series: Sequence[Series]) -> tuple[Lazy, list[str]]:
    """The values and their axes. Series, tiles, views and all other such axes make up Q."""
    sizes, dtype = series[0].sizes, series[0].dtype.newbyteorder("=")
    outer = list(sizes)[: -2 - ("S" in sizes)]
    others = [axis for axis in outer if axis not in ("T", "Z", "C", "Y")]
    positions = [
        (each, dict(zip(others, index, strict=True)))
        for each in series
        for index in np.ndindex(*(sizes[axis] for axis in others))
    ]
    stored = {"Q": len(positions)} if len(positions) > 1 else {}
    stored |= {axis: size for axis, size in sizes.items() if axis not in others}
    axes, shape = list(stored), tuple(stored.values())
    rank = len(shape) - len(sizes) + len(outer)

    def frame(count: int) -> np.ndarray:
        index = map(int, np.unravel_index(count, shape[:rank]))
        place = dict(zip(axes[:rank], index, strict=True))
        each, position = positions[place.pop("Q", 0)]
        return each.frame(place | position)

    return Lazy.of_frames(path, shape, dtype, rank, frame), axes
