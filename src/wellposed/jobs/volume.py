"""A scan, streamed through in chunks of slices that share one set of choices."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import as_tensor
from wellposed.errors import InputError
from wellposed.io.image import Image, Spacing
from wellposed.io.scans import Scan, ScanFile
from wellposed.jobs.work import Solved, numbered, stamp
from wellposed.operators.projection import checked_degrees
from wellposed.tasks.choose import Options, Study
from wellposed.tasks.ct import Field, Geometry, Tomography
from wellposed.tasks.reconstruct import busiest, candidates

log = logging.getLogger("wellposed")

CHUNK_VALUES = 2**26  # of projections, and of images, that are held at once
CHUNK_SLICES, DEVICE_CHUNK_SLICES = 16, 32


@dataclass(frozen=True)
class Window:
    """The selected views and bins, with bins averaged in groups."""

    shape: tuple[int, int]  # of the whole sinogram
    views: slice
    bins: range
    binning: int

    @classmethod
    def of(cls, shape: tuple[int, int], views: slice, bins: slice, binning: int) -> "Window":
        chosen = range(shape[1])[bins]
        chosen = chosen[: len(chosen) // binning * binning]
        if not chosen or not range(shape[0])[views]:
            raise InputError(f"nothing is selected of {shape[0]} views and {shape[1]} bins")
        return cls(shape, views, chosen, binning)

    @property
    def pitch(self) -> int:
        """Detector bins from one selected bin to the next."""
        return self.bins.step * self.binning

    def to_detector(self, position: float) -> float:
        return self.bins.start + self.bins.step * (self.binning - 1) / 2 + position * self.pitch

    def to_binned(self, position: float) -> float:
        return (position - self.to_detector(0)) / self.pitch

    def binned(self, data: np.ndarray) -> np.ndarray:
        data = data[..., self.bins.start : self.bins.stop : self.bins.step]
        if self.binning == 1:
            return data
        return data.reshape(*data.shape[:-1], -1, self.binning).mean(-1, dtype=np.float32)

    def crop_mask(self, mask: np.ndarray) -> np.ndarray:
        if mask.shape != self.shape:
            raise InputError(f"the mask has shape {mask.shape}, but a sinogram is {self.shape}")
        return self.binned(mask[self.views]) == 1


class Volume:
    shares_choices = True

    def __init__(
        self,
        file: ScanFile,
        rows: range,
        window: Window,
        geometry: Geometry,
        rings: bool,
        options: Options,
        device: torch.device,
    ) -> None:
        """`geometry` is that of the whole detector."""
        assert file.frames.degrees is not None
        self.file, self.rows, self.window, self.rings = file, rows, window, rings
        self.options, self.device = options, device
        self.degrees = checked_degrees(file.frames.degrees)[window.views]
        own = dict(file.frames.geometry)
        if window.pitch > 1:
            own.pop("size", None)
        g = geometry.over(own)
        self.row_pitch, center = g.spacing * rows.step, g.center and window.to_binned(g.center)
        if g.pixel_size is not None and geometry.pixel_size is None:
            g = replace(g, pixel_size=g.pixel_size * window.pitch)
        self.geometry = replace(g, bin_width=(g.bin_width or 1) * window.pitch, center=center)
        self.names, self.typical = numbered(rows), len(rows) // 2
        self.lead: tuple[int, ...] = (len(rows),) * (len(rows) > 1)
        self.repaired = 0

    def stamp(self, index: int | None) -> Any:
        return stamp(self.file.path) if index is None else None

    def _read(self, file: ScanFile, rows: range) -> tuple[Tensor, Scan]:
        scan, name = file.read(rows), f"the data in {file.path}"
        values = self.window.binned(scan.projections[self.window.views])
        exposure = None if scan.exposure is None else self.window.binned(scan.exposure)
        y = as_tensor(values, name, finite=self.options.get("mask") is None).to(self.device)
        return y, replace(scan, projections=values, exposure=exposure)

    def _task(self, field: Field) -> Tomography:
        bins = len(self.window.bins) // self.window.binning
        return field.task(self.degrees, bins, self.options, self.rings, volume=True)

    def choose(self) -> dict[str, Any]:
        y, scan = self._read(self.file, self.rows[candidates(len(self.rows))])
        best = busiest(y.unbind(1))
        field = Field.of(y[:, best], self.degrees, self.geometry, self.options)
        task = self._task(field)
        task.exposure = None if scan.exposure is None else scan.exposure[best][None]
        task.prepare(y[:, best][:, None])
        assert task.study is not None
        self._ready = task  # its operator has measured its norm
        return {"field": asdict(field), "study": task.study.describe()}

    def _field(self, choices: dict[str, Any]) -> Field:
        return Field(**choices["field"] | {"geometry": Geometry(**choices["field"]["geometry"])})

    def like(self, choices: dict[str, Any]) -> Image:
        pixel, unit = self._field(choices).geometry.pixel_size or 1, self.file.frames.unit
        known = unit is not None or pixel != 1
        spacing = Spacing(pixel, pixel, unit or "unit", self.row_pitch) if known else None
        return Image(
            np.zeros((1, 1), np.float32),
            spacing=spacing,
            unit=f"1/{unit or ('unit' if known else 'pixel')}",
        )

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Solved]:
        task = getattr(self, "_ready", None) or self._task(self._field(choices))
        task.study, like = Study.described(choices["study"]), self.like(choices)
        largest = max(self.window.shape[0] * self.window.shape[1], int(np.prod(task.A.image_shape)))
        on_cpu = self.device.type == "cpu"
        size = max(1, min(CHUNK_VALUES // largest, CHUNK_SLICES if on_cpu else DEVICE_CHUNK_SLICES))
        together = 1 if on_cpu and task.adapts else size  # a slow slice is saved at once
        chunks = [share[k : k + size] for k in range(0, len(share), size)]
        chunks = [chunk for chunk in chunks if wanted.intersection(chunk)]
        file = self.file
        if len(chunks) > 1 and scratch is not None:
            file = file.spooled(self.rows[chunks[0].start : chunks[-1].stop], scratch)
        for chunk in chunks:
            y, scan = self._read(file, self.rows[chunk.start : chunk.stop])
            self.repaired += scan.repaired
            for k in range(0, len(chunk), together):
                part = slice(k, k + together)
                if wanted.intersection(chunk[part]):
                    task.exposure = None if scan.exposure is None else scan.exposure[part]
                    yield from self._each(task, y[:, part], chunk[part], wanted, like)
        if self.repaired:
            log.info("repaired %d values: dead pixels, or counts at the dark level", self.repaired)

    def _each(
        self, task: Tomography, y: Tensor, indices: range, wanted: set[int], like: Image
    ) -> Iterator[Solved]:
        result = task(y)
        result = replace(result, center=self.window.to_detector(result.center or 0))
        for index, image in zip(indices, result.image.cpu().numpy(), strict=True):
            if index in wanted:
                yield Solved(index, image, like, result, y)
