"""A scan's corrected rows on disk, from which FDK takes a few views at a time."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wellposed.choices.settings import Settings
from wellposed.instruments.scanner import Rows, VolumeScanner
from wellposed.methods.slabs import Slab, as_slice

CHUNK_VALUES = 2**24


class CorrectedRows:
    """Slabs overlap and come in order. So each row is corrected once, and kept while needed."""

    def __init__(
        self,
        scanner: VolumeScanner,
        settings: Settings,
        read: Callable[[range], tuple[Tensor, Rows]],
        rows: range,
        folder: Path,
    ) -> None:
        self.scanner, self.settings, self._read, self.folder = scanner, settings, read, folder
        step = math.ceil(CHUNK_VALUES / scanner.beam.plane.value_count)
        self.chunks = [rows[k : k + step] for k in range(0, len(rows), step)]
        self.held: dict[range, tuple[str, ...]] = {}  # with their notes
        self.rows = rows

    def _path(self, chunk: range) -> Path:
        return self.folder / f"corrected_{chunk.start}.npy"

    def hold(self, rows: range) -> tuple[list[str], int]:
        """Returns what was corrected in these rows, and how many values were newly repaired."""
        self.rows, repaired = rows, 0
        for chunk in self.chunks:
            is_needed = chunk.start < rows.stop and rows.start < chunk.stop
            if is_needed and chunk not in self.held:
                repaired += self._correct(chunk)
            elif chunk in self.held and not is_needed:
                self._path(chunk).unlink()
                del self.held[chunk]
        return list(dict.fromkeys(note for notes in self.held.values() for note in notes)), repaired

    def _correct(self, chunk: range) -> int:
        data, rows = self._read(chunk)
        y, any_slice = data[None, None], range(1)
        part = self.scanner.of_slab(Slab(any_slice, chunk, any_slice), rows, 1)
        given = part.given_noise(y, self.settings)
        noise, blocked = part.examined(part.operator, y, given, self.settings)
        values = noise.whiten(part.operator, y)[0, 0].cpu().numpy()
        if blocked is not None:  # no image is at hand to find the obstacle in, so its rays stay
            values = values + blocked.excess * blocked.starved
        np.save(self._path(chunk), values)
        self.held[chunk] = noise.notes
        return noise.repaired

    def read(self, views: slice) -> Tensor:
        """Of the rows that are held, as (1, views, rows, bins)."""
        parts = []
        for chunk in self.held:
            shared = range(max(chunk.start, self.rows.start), min(chunk.stop, self.rows.stop))
            parts.append(np.load(self._path(chunk), "r")[views, as_slice(shared, chunk.start)])
        return torch.from_numpy(np.concatenate(parts, 1))[None]
