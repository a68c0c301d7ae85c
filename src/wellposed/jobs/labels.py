"""The regions of an image of labels, measured item by item and written as a table."""

import csv
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from wellposed import progress
from wellposed.api.gauge import Gauge
from wellposed.api.measure import pooled
from wellposed.errors import InputError
from wellposed.instruments.camera import mosaic
from wellposed.io.arrays import with_slices_first
from wellposed.io.images import open_image
from wellposed.io.marks import MEASUREMENT_COLUMNS
from wellposed.jobs.work import Solved
from wellposed.storage import atomic

MOST_LABELS = 10_000  # in one plane

Entry = dict[str, Any]  # one region's figures in one item, as JSON values


class Labels:
    """Zero is no region. One plane serves every item, and a stack has regions that span items."""

    def __init__(self, source: Path, count: int) -> None:
        self.source, self.image = source, with_slices_first(open_image(source), source)
        self.spans_items = math.prod(self.image.lead) > 1
        if self.spans_items and math.prod(self.image.lead) != count:
            raise InputError(
                f"{source} is {self.image.values.shape}: give one plane of labels, or one for each "
                f"of the {count} images"
            )
        planes = range(count if self.spans_items else 1)
        if not sum(len(self._plane(index)[1]) for index in planes):
            raise InputError(f"{source} is all zero: each region needs a number other than 0")

    def check_shape(self, shape: tuple[int, ...]) -> None:
        own = self.image.values.shape[len(self.image.lead) :][:2]
        if own != shape[:2]:
            raise InputError(f"the labels in {self.source} are {own}, and the image {shape[:2]}")

    def _plane(self, index: int) -> tuple[np.ndarray, list[int | str]]:
        """The regions numbered from 1, and their labels. A color is named as in #ff8000."""
        plane = self.image.plane(self.image.place(index if self.spans_items else 0))
        values = np.asarray(plane.values)
        if plane.color and (values == values[..., :1]).all():
            values = values[..., 0]
        if not np.isfinite(values).all() or np.iscomplexobj(values) or (values % 1).any():
            raise InputError(f"the labels in {self.source} must be whole numbers")
        codes = values.astype(np.int64) @ [2**32, 2**16, 1] if values.ndim == 3 else values
        found, first = np.unique(codes, return_index=True)
        found, first = found[found != 0], first[found != 0]
        if len(found) > MOST_LABELS:
            raise InputError(f"{self.source} has {len(found)} labels: the limit is {MOST_LABELS}")
        numbers = np.where(codes != 0, np.searchsorted(found, codes) + 1, 0)
        if values.ndim == 2:
            return numbers, [int(label) for label in found]
        colors = values.reshape(-1, 3)[first].astype(int)
        return numbers, ["#{:02x}{:02x}{:02x}".format(*color) for color in colors]

    @torch.no_grad()
    def read(self, item: Solved) -> list[Entry]:
        """The planes of a Bayer mosaic, or of one file's stack, count as channels."""
        self.check_shape(item.values.shape[len(item.like.lead) :])
        result, (numbers, labels) = item.result, self._plane(item.index)
        y = result.batch_of(item.data)
        planes = mosaic.split(numbers) if item.like.mosaic else numbers[None]
        places = range(len(y)) if item.place is None else [item.place]
        entries: list[Entry] = []
        for order, place in enumerate(places if labels else []):
            gauge, plane = Gauge(result, y[place][None], place), planes[order % len(planes)]
            boxes = ndimage.find_objects(plane)
            with progress.bar("measuring") as show:
                for number, box in enumerate(boxes, 1):
                    if box is None:
                        continue
                    inside = torch.from_numpy(plane[box] == number).to(y.device, y.dtype)
                    reading = gauge.read(inside, box)
                    for channel in range(y.shape[1]):
                        entry: Entry = {"label": labels[number - 1], "pixels": int(inside.sum())}
                        entry["channel"] = order * y.shape[1] + channel
                        entry["figures"] = reading and [float(f[channel]) for f in reading.figures]
                        entries.append(entry)
                    show(number / len(boxes))
        return entries

    def rows(self, entries: list[list[Entry]], names: list[str]) -> list[dict[str, Any]]:
        """From each item's entries. A region that no data measures has no figures."""
        groups = defaultdict(list)
        for name, own in zip(names, entries, strict=True):
            for entry in own:
                groups[
                    "all" if self.spans_items else name, entry["label"], entry["channel"]
                ].append(entry)
        rows = []
        for key, group in groups.items():
            known = [entry for entry in group if entry["figures"]]
            figures: list[float | None] = [None] * 4
            if known:
                parts = np.array([entry["figures"] for entry in known])
                figures = pooled(parts, [entry["pixels"] for entry in known]).tolist()
            pixels = sum(entry["pixels"] for entry in group)
            rows.append(dict(zip(MEASUREMENT_COLUMNS, (*key, pixels, *figures), strict=True)))
        return sorted(rows, key=lambda row: row["label"]) if self.spans_items else rows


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
