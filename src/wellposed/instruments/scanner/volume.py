"""A scanner whose projections are solved as one volume."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import torch
from scipy.ndimage import binary_closing
from torch import Tensor

from wellposed.arrays import Map, Shape
from wellposed.choices.settings import Settings
from wellposed.instruments.camera.survey import SMALLEST_SIDE
from wellposed.instruments.generic import Axis, Generic
from wellposed.instruments.microscope import survey
from wellposed.instruments.model import Model
from wellposed.instruments.scanner.blocked import Blocked, obstacle
from wellposed.instruments.scanner.rows import Rows
from wellposed.instruments.scanner.sampling import glimpsed_views, sampled_of, typical_slice
from wellposed.instruments.scanner.scanner import BLANK, Scanner
from wellposed.memory import check_solvable
from wellposed.methods.slabs import Slab, as_slice, gain_factor, slabs_of
from wellposed.noise import Noise
from wellposed.noise.gaps import WIDEST, Bridging, LayerFillings
from wellposed.operators import Operator, VolumeBeam
from wellposed.operators.base import Window
from wellposed.spaces import middle

LEAN, RAY = 0.3, 0.2  # the memory for a voxel under `convex`, and for a ray, over that for a pixel
NEIGHBORS = 3  # rows on each side of the typical one, on which a choice is confirmed


def as_sinograms(y: Tensor) -> Tensor:
    """One item's rows, as (rows, channels, views, bins)."""
    return y[0].movedim(2, 0)


@dataclass(frozen=True)
class RowFillings:
    """A linear map that fills each row's own holes, in projections (..., views, rows, bins). It
    then bridges the rows that are dead."""

    in_rows: LayerFillings
    across_rows: Map | None

    def __call__(self, y: Tensor) -> Tensor:
        y = self.in_rows(y)
        return y if self.across_rows is None else self.across_rows(y.mT).mT


@dataclass(frozen=True)
class VolumeScanner(Generic):
    """Its operator is a `VolumeBeam`. Each row is corrected as the sinogram of a slice would be."""

    priors: ClassVar[str] = "ct-volume"
    drift: ClassVar[float] = Scanner.drift
    masks_hide_pixels: ClassVar[bool] = False

    of_rows: Scanner | None = None  # which has the corrections, if there are any
    wanted: range | None = None  # the slices that the user gets, if not all
    typical: int | None = None  # the row that shows the most, if that is known
    share_of: float | None = None  # for one slab: the gain factor of all of them

    @property
    def beam(self) -> VolumeBeam:
        return cast(VolumeBeam, self.operator.unweighted)

    @cached_property
    def scanner(self) -> Scanner:
        return self.of_rows or Scanner(self.beam.plane)

    @property
    def kept(self) -> range:
        return self.wanted or range(self.beam.image_shape[0])

    @cached_property
    def slabs(self) -> list[Slab]:
        if self.share_of is None:
            return slabs_of(self.beam, self.kept)
        return [Slab(self.kept, range(self.beam.rows), range(self.beam.image_shape[0]))]

    @property
    def gain_factor(self) -> float:
        return self.share_of or gain_factor(self.slabs)

    def of_slab(self, slab: Slab, rows: Rows, factor: float) -> VolumeScanner:
        """`rows` is what the file says of the slab's, and `factor` the gain factor of all slabs."""
        start = slab.solved.start
        return replace(
            self,
            operator=slab.operator(self.beam),
            of_rows=replace(self.scanner, rows=rows),
            wanted=range(slab.kept.start - start, slab.kept.stop - start),
            typical=None,
            share_of=factor,
        )

    @property
    def axis(self) -> Axis:
        return self.scanner.axis._replace(tilt=self.beam.tilt)

    @property
    def likely_cause(self) -> str:
        return self.scanner.likely_cause

    def check_memory(self, A: Operator, y: Tensor, settings: Settings) -> None:
        self.check_slabs(self.slabs, settings, y.shape[1], len(y) * A.image_space.pixels)

    def check_slabs(
        self, slabs: list[Slab], settings: Settings, channels: int = 1, results: int = 0
    ) -> None:
        remedy = "bin the detector, lower the size, or take the method fbp"
        at_once = self.held_values(slabs, settings)
        check_solvable(channels * at_once, channels * results, settings.adapts, remedy)

    def held_values(self, slabs: list[Slab], settings: Settings) -> int:
        """As many pixels of a slice take as much memory as the largest slab does."""
        plane = self.beam.plane
        voxels = plane.image_space.pixels * max(len(slab.solved) for slab in slabs)
        rays = plane.value_count * max(len(slab.rows) for slab in slabs)
        return round(voxels * (LEAN if settings.method == "convex" else 1) + RAY * rays)

    def find_noise(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings, index: int
    ) -> Noise:
        noise, blocked = self.examined(A, y, given, settings)
        return noise if blocked is None else replace(noise, obstacle=obstacle(self.beam, blocked))

    def examined(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings
    ) -> tuple[Noise, Blocked | None]:
        """As `Scanner.examined`, for all rows."""
        maps: dict[str, Tensor] = {}

        def put(name: str, row: int, values: Tensor | np.ndarray | None, usual: float) -> None:
            if values is not None:
                values = torch.as_tensor(values)
                if name not in maps:
                    maps[name] = values.new_full(A.data_shape, usual)
                maps[name][:, row] = values

        fillings: dict[int, Map] = {}
        notes, repaired, is_dead = [], 0, _stuck_rows(y) & self.scanner.corrections.repair
        for row, (own, blocked) in enumerate(self._rows(A, y, given, settings)):
            put("offsets", row, cast(Tensor | None, own.offsets), 0)
            put("weights", row, own.weights, 1)
            put("spread", row, own.spread, 1)
            put("starved", row, blocked and blocked.starved, False)
            put("excess", row, blocked and blocked.excess, 0)
            fillings |= {} if own.fill is None else {row: own.fill}
            notes += [note for note in own.notes if note != BLANK]
            repaired += own.repaired
            is_dead[row] |= BLANK in own.notes
        across_rows = None
        if is_dead.any():
            notes.append("Dead rows of the detector were left out.")
            if settings.adapts:
                for row in np.flatnonzero(is_dead).tolist():
                    put("weights", row, y.new_zeros(self.beam.plane.data_shape), 1)
                    fillings.pop(row, None)
            else:
                across_rows = Bridging.of(np.tile(is_dead, (self.beam.bins, 1)))
        fill = RowFillings(LayerFillings(fillings, axis=-2), across_rows)
        noise = replace(
            given,
            offsets=maps.get("offsets"),
            weights=maps.get("weights"),
            spread=maps.get("spread", given.spread),
            fill=fill if fillings or across_rows else None,
            notes=tuple(dict.fromkeys(notes)),
            repaired=repaired,
        )
        if "starved" not in maps:
            return noise, None
        return noise, Blocked(maps["starved"].numpy(), maps["excess"].numpy())

    def _rows(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings
    ) -> Iterator[tuple[Noise, Blocked | None]]:
        scanner, weighted = self.scanner, given.weighted(A)
        planes = [scanner.operator_of(scanner.beam, row) for row in range(self.beam.rows)]

        def examine(row: int) -> tuple[Noise, Blocked | None]:
            own = Noise(given.level, given.is_given, weights=_weights_of(weighted, row))
            return scanner.examined(planes[row], y[..., row, :], own, settings, row)

        with ThreadPoolExecutor(torch.get_num_threads() if y.is_cpu else 1) as pool:
            yield from pool.map(examine, range(len(planes)))

    def _typical_row(self, y: Tensor) -> int:
        if self.typical is not None:
            return self.typical
        sinograms = as_sinograms(y)
        return typical_slice(sinograms, sampled_of(sinograms))

    def _row(self, A: Operator, y: Tensor, row: int) -> tuple[Model, Tensor]:
        """Of data that is whitened already."""
        plane = self.scanner.operator_of(self.scanner.beam, row)
        noise = Noise(weights=_weights_of(A, row))
        return Model(self.scanner, plane, (noise,)), y[..., row, :].contiguous()

    def typical_row(self, A: Operator, y: Tensor) -> tuple[Model, Tensor]:
        return self._row(A, y, self._typical_row(y))

    def typical_slab(self, A: Operator, y: Tensor) -> tuple[Operator, Tensor]:
        """The operator and the data of a few rows around the typical one."""
        slab = self.slab_at(self._typical_row(y))
        return slab.operator(A), y[..., as_slice(slab.rows), :].contiguous()

    def slab_at(self, row: int) -> Slab:
        """All that this row and its neighbors see."""
        rows = range(max(row - NEIGHBORS, 0), min(row + NEIGHBORS + 1, self.beam.rows))
        seen = self.beam.slices_seen(rows)
        return Slab(seen, rows, seen)

    def noise_level(self, A: Operator, y: Tensor) -> float:
        if self.scanner.level is not None:
            return self.scanner.level
        row, sinogram = self.typical_row(A, y)
        return self.scanner.noise_level(row.weighted_operator, sinogram)

    def is_inconsistent(self, A: Operator, y: Tensor, noise: Noise) -> bool:
        """Only the row in the source's plane is a sinogram of one slice."""
        is_parallel = math.isinf(self.beam.plane.source_to_axis)
        index = self._typical_row(y) if is_parallel else round(self.beam.center_row)
        if index not in range(self.beam.rows):
            return False
        corrected = replace(noise, weights=None).whiten(A, y.nan_to_num(0, 0, 0))
        row, sinogram = self._row(noise.weighted(A), corrected, index)
        own = replace(row.noise, level=noise.level)
        return self.scanner.is_inconsistent(row.operator, sinogram, own)

    def noise_for_errors(self, A: Operator, y: Tensor, noise: Noise) -> Noise:
        """Each view is a picture, whose pixels may share their noise."""
        if noise.is_given or y.shape[1] > 1 or min(y.shape[-2:]) < SMALLEST_SIDE:
            return noise
        corrected = replace(noise, weights=None).whiten(A, y.nan_to_num(0, 0, 0))
        values = corrected.where(noise.as_measured(A, y), torch.nan)[0, 0]
        model = survey.noise_model(values.cpu().numpy())
        if model is None or not model.level or (model.is_white and noise.spread is not None):
            return noise
        return survey.following(Noise(), model, values)

    def with_surroundings(self, A: Operator, y: Tensor, x: Tensor) -> tuple[Operator, Tensor]:
        """FDK leaves out the part of a sample that lies beyond the image."""
        if not (border := self.scanner.field.unsolved):
            return A, x
        shape = [n + 2 * border for n in self.beam.plane.image_shape]
        wide = self.beam.changed(plane=self.beam.plane.changed(image_shape=shape, axis=None))
        whole = wide.filtered_backprojection(self.overhang)(y)
        whole[..., border:-border, border:-border] = x
        return wide, whole

    def crop(self, x: Tensor) -> Tensor:
        return self.scanner.crop(x)[..., as_slice(self.kept), :, :]

    def window_of(self, shown: Shape, within: Shape) -> Window:
        return as_slice(self.kept), *middle(within[1:], shown[1:])


def _stuck_rows(y: Tensor) -> np.ndarray:
    """Those that hold one value throughout, in narrow gaps between rows that do not."""
    glimpse = y[0, :, glimpsed_views(y.shape[2])]
    is_live = (glimpse.amax((0, 1, 3)) != glimpse.amin((0, 1, 3))).cpu().numpy()
    return ~is_live & binary_closing(is_live, np.ones(WIDEST))


def _weights_of(A: Operator, row: int) -> Tensor | None:
    weights = getattr(A, "weights", None)
    return None if weights is None else weights[:, row]
