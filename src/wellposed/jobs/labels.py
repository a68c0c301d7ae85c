"""The regions of an image of labels, measured item by item and written as a table."""

import csv
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from natsort import natsorted
from scipy import ndimage

from wellposed import progress
from wellposed.api.gauge import Gauge
from wellposed.api.measure import pooled
from wellposed.api.result import Result
from wellposed.errors import InputError
from wellposed.instruments.camera import mosaic
from wellposed.io.labels import open_labels
from wellposed.io.marks import MEASUREMENT_COLUMNS
from wellposed.jobs.work import Solved
from wellposed.storage import atomic

MOST_LABELS = 10_000  # in one plane
AXES = {"C": "channel", "T": "time", "Q": "position", "V": "volume"}

Entry = dict[str, Any]  # one region's figures in one item, as JSON values


class Labels:
    """Zero is no region. One plane serves every item, and a stack has regions that span slices."""

    def __init__(
        self, source: Path, lead: tuple[int, ...], axes: str | None, rank: int = 2
    ) -> None:
        """The items are a stack of the shape `lead`, whose `axes` may be named as in "TZC". If they
        are volumes, of `rank` 3, one stack of labels serves them all."""
        self.source, self.image, self.lead = source, open_labels(source), lead
        self.axes, self.rank = axes or "Z" * len(lead), rank
        count = math.prod(self.image.lead) if rank == 2 else 1
        # Channels and times may share their labels, and are never averaged.
        self.slices = [k for k, name in enumerate(self.axes) if name not in "CTQ" and count > 1]
        spans = [[], self.slices, list(range(len(lead)))]
        fitting = [each for each in spans if math.prod(lead[k] for k in each) == count]
        if not fitting:
            raise InputError(
                f"{source} is {self.image.values.shape}: give one plane of labels, or one for each "
                f"of the {math.prod(lead)} images"
            )
        self._gauge: tuple[Result, Gauge] | None = None  # of the latest slab
        self.own_axes = fitting[0]  # along which the labels differ
        if not sum(len(self._plane(number)[1]) for number in range(count)):
            raise InputError(f"{source} is all zero: each region needs a number other than 0")

    def check_shape(self, shape: tuple[int, ...], name: str = "the image") -> None:
        own = self.image.values.shape[len(self.image.lead) :][:2]
        if self.rank == 3 and math.prod(self.image.lead) > 1:
            own, shape = (math.prod(self.image.lead), *own), shape[:3]
        else:
            shape = shape[self.rank - 2 : self.rank]
        if own != shape:
            raise InputError(f"the labels in {self.source} are {own}, and {name} is {shape}")

    def _number_for(self, index: int) -> int:
        """Of the plane that serves this item."""
        place, number = np.unravel_index(index, self.lead), 0
        for axis in self.own_axes:
            number = number * self.lead[axis] + int(place[axis])
        return number

    def _group_of(self, index: int, title: str) -> str:
        """The name of the items whose regions are one with this item's."""
        if not self.slices and set(self.axes) <= {"Z"}:
            return title
        place = enumerate(np.unravel_index(index, self.lead))
        names = [f"{AXES.get(self.axes[k], 'slice')} {n}" for k, n in place if k not in self.slices]
        return ", ".join(names) or "all"

    def _plane(self, number: int) -> tuple[np.ndarray, list[int | str]]:
        """The regions numbered from 1, and their labels. A color is named as in #ff8000."""
        plane = self.image.plane(self.image.place(number) if self.rank == 2 else ())
        values, color = np.asarray(plane.values), plane.color
        if color and (values == values[..., :1]).all():
            values, color = values[..., 0], False
        if not np.isfinite(values).all() or np.iscomplexobj(values) or (values % 1).any():
            raise InputError(f"the labels in {self.source} must be whole numbers")
        codes = values.astype(np.int64) @ [2**32, 2**16, 1] if color else values
        found, first = np.unique(codes, return_index=True)
        found, first = found[found != 0], first[found != 0]
        if len(found) > MOST_LABELS:
            raise InputError(f"{self.source} has {len(found)} labels: the limit is {MOST_LABELS}")
        numbers = np.where(codes != 0, np.searchsorted(found, codes) + 1, 0)
        if not color:
            return numbers, [int(label) for label in found]
        colors = values.reshape(-1, 3)[first].astype(int)
        return numbers, ["#{:02x}{:02x}{:02x}".format(*color) for color in colors]

    @torch.no_grad()
    def read(self, item: Solved, title: str) -> list[Entry]:
        """The planes of a Bayer mosaic, or of one file's stack, count as channels."""
        self.check_shape(item.values.shape[len(item.like.lead) - self.rank + 2 :], title)
        if item.depth is not None:
            return self._read_in_slab(item)
        result, (numbers, labels) = item.result, self._plane(self._number_for(item.index))
        y = result.batch_of(item.data)
        if y.ndim == 5:  # one plane of labels runs through all of a volume's slices
            numbers = np.broadcast_to(numbers.reshape(-1, *y.shape[3:]), y.shape[2:])
        planes = mosaic.split(numbers) if item.like.mosaic else numbers[None]
        places = range(len(y)) if item.place is None else [item.place]
        entries: list[Entry] = []
        for order, place in enumerate(places if labels else []):
            gauge, plane = Gauge(result, y[place][None], place), planes[order % len(planes)]
            entries += _entries(gauge, plane, labels, order * y.shape[1])
        return entries

    def _read_in_slab(self, item: Solved) -> list[Entry]:
        """The rows of a cone see several slices, so a region that spans slices is measured in one
        piece, along with the slab's first slice."""
        assert item.depth is not None
        count = len(item.result.image) if self.slices else 1
        if self.slices and item.depth:
            return []
        planes = [self._plane(self._number_for(item.index + k)) for k in range(count)]
        labels = list(dict.fromkeys(label for _, own in planes for label in own))
        if not labels:
            return []
        places = {label: number for number, label in enumerate(labels, 1)}
        volume = np.zeros((item.depth + count, *item.values.shape), np.int32)
        for plane, (numbers, own) in zip(volume[item.depth :], planes, strict=True):
            plane[:] = np.array([0, *map(places.get, own)])[numbers]
        if self._gauge is None or self._gauge[0] is not item.result:
            self._gauge = item.result, Gauge(item.result, item.result.batch_of(item.data), 0)
        return _entries(self._gauge[1], volume, labels, 0)

    def rows(self, entries: list[list[Entry]], titles: list[str]) -> list[dict[str, Any]]:
        """From each item's entries. A region that no data measures has no figures."""
        groups = defaultdict(list)
        for index, (title, own) in enumerate(zip(titles, entries, strict=True)):
            name = self._group_of(index, title)
            for entry in own:
                groups[name, entry["label"], entry["channel"]].append(entry)
        rows = []
        for key, group in groups.items():
            known = [entry for entry in group if entry["figures"]]
            figures: list[float | None] = [None] * 4
            if known:
                parts = np.array([entry["figures"] for entry in known])
                figures = pooled(parts, [entry["pixels"] for entry in known]).tolist()
            pixels = sum(entry["pixels"] for entry in group)
            rows.append(dict(zip(MEASUREMENT_COLUMNS, (*key, pixels, *figures), strict=True)))
        if self.slices:
            rows = natsorted(rows, key=lambda row: (row["item"], row["label"]))
        return rows


def _entries(gauge: Gauge, numbers: np.ndarray, labels: list[int | str], first: int) -> list[Entry]:
    """For each region and each channel. Those are counted from `first`."""
    entries, boxes, y = [], ndimage.find_objects(numbers), gauge.data
    with progress.bar("measuring") as show:
        for number, box in enumerate(boxes, 1):
            if box is None:
                continue
            inside = torch.from_numpy(numbers[box] == number).to(y.device, y.dtype)
            reading = gauge.read(inside, box)
            for channel in range(y.shape[1]):
                entry: Entry = {"label": labels[number - 1], "pixels": int(inside.sum())}
                entry["channel"] = first + channel
                entry["figures"] = reading and [float(f[channel]) for f in reading.figures]
                entry["notes"] = reading.notes if reading else []
                entries.append(entry)
            show(number / len(boxes))
    return entries


def write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    with (
        atomic(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.DictWriter(file, MEASUREMENT_COLUMNS)
        writer.writeheader()
        for row in rows:
            # A spreadsheet would run a file's name that begins like a formula.
            is_like_formula = row["item"].startswith(("=", "+", "-", "@", "\t", "\r"))
            writer.writerow(row | {"item": "'" * is_like_formula + row["item"]})
