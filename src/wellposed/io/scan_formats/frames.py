"""A scan's frames, as any format gives them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import Lazy, rearranged
from wellposed.io.images import open_image

STACKS = ("data", "flats", "darks")


@dataclass(frozen=True)
class Frames:
    """Stacks (count, rows, bins), as arrays or lazy ones. `geometry` holds arguments of `ct`."""

    data: Any
    flats: Any = None
    darks: Any = None
    degrees: np.ndarray | None = None
    geometry: dict[str, Any] = field(default_factory=dict)
    unit: str | None = None  # of its lengths
    monitor: np.ndarray | None = None  # the beam during each view, over that during the flats
    aspect: float = 1  # a row's height, in bins
    shifts: np.ndarray | None = None  # (views, 2): by how many rows and bins each view is off
    white: float | str | None = None  # what the open beam reads once the scanner has applied flats
    labels: np.ndarray | None = None  # a number in each view's file name, which may be its angle

    def rearranged(self, order: Sequence[int], flipped: Collection[int] = ()) -> Frames:
        stacks = {name: stack for name in STACKS if (stack := getattr(self, name)) is not None}
        return replace(self, **{name: rearranged(s, order, flipped) for name, s in stacks.items()})

    def turned(self) -> Frames:
        """With rows for columns."""
        geometry = dict(self.geometry)
        if "bin_width" in geometry:
            geometry["bin_width"] *= self.aspect
        shifts = None if self.shifts is None else self.shifts[:, ::-1]
        turned = self.rearranged((0, 2, 1))
        return replace(turned, geometry=geometry, aspect=1 / self.aspect, shifts=shifts)

    def check_none_is_missing(self) -> None:
        """Angles can be spread evenly over the files only if their numbers have no gap."""
        if self.labels is None or len(steps := np.diff(self.labels)) < 2:
            return
        if steps.max() > 1.5 * np.median(steps):
            raise InputError(
                f"a file is missing after the number {self.labels[steps.argmax()]:g}: give the "
                "angles of those that are there in a list"
            )

    def with_degrees(self, degrees: np.ndarray) -> Frames:
        """If the files are named by these very angles, each gets the one in its name."""
        labels = self.labels
        if labels is not None and labels.shape == degrees.shape:
            in_order = np.sort(degrees)
            if np.abs(np.sort(labels) - in_order).max() < 0.051:  # a name may have one decimal
                degrees = in_order[np.argsort(np.argsort(labels))]
        return replace(self, degrees=degrees)


def stack_of(paths: Sequence[Path]) -> Any:
    """Gray files as one stack. One file may be a stack itself."""
    first = open_image(paths[0])
    shape = first.values.shape
    if first.color or len(shape) > 3:
        raise InputError(f"{paths[0]} is {shape}, not gray (views, [rows,] bins)")
    if first.column_major and len(shape) == 3 and shape[0] == shape[1] != shape[2]:
        raise InputError(
            f"{paths[0]} is {shape}: are its views last, as in MATLAB? Save them first"
        )
    if len(shape) == 3:
        return (
            first.values if len(paths) == 1 else np.concatenate([stack_of([p])[:] for p in paths])
        )

    def frame(path: Path, index: tuple[Any, ...]) -> np.ndarray:
        if (values := open_image(path).values).shape != shape:
            raise InputError(f"{path} has shape {values.shape}, but {paths[0].name} has {shape}")
        return np.array(values[index])

    def read(index: tuple[Any, ...]) -> np.ndarray:
        if not isinstance(index[0], slice):
            return frame(paths[index[0]], index[1:])
        return np.stack([frame(path, index[1:]) for path in paths[index[0]]])

    seekable = isinstance(first.values, Lazy) and first.values.seekable
    return Lazy(paths[0], (len(paths), *shape), first.values.dtype, read, seekable)
