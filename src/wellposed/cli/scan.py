"""The part of a scan that the options of `ct` select."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wellposed.cli import parse
from wellposed.errors import InputError
from wellposed.io.images import read_image
from wellposed.io.scans import SCAN_SUFFIXES, Scan, line_integrals, read_scan

log = logging.getLogger("wellposed")


def load_scan(
    source: Path, angles: str | None, flats: Path | None, darks: Path | None, slices: slice
) -> tuple[Scan, bool]:
    """The scan with its angles, and whether the file was a sinogram stored as (bins, views)."""
    transposed = False
    if source.suffix.lower() in SCAN_SUFFIXES:
        if flats or darks:
            raise InputError(f"{source} has its own flats and darks: leave out --flats and --darks")
        scan = read_scan(source, slices=slices)
    else:
        image = read_image(source)
        if image.color or image.values.ndim > 3:
            raise InputError(f"{source} is {image.values.shape}, not (views, [slices,] bins)")
        scan = Scan(image.values if image.values.ndim == 3 else image.values[:, None], None)
    if angles is not None:
        scan = replace(scan, degrees=parse.angles(angles, len(scan.projections)))
    if scan.degrees is None:
        raise InputError(f"{source} does not hold its angles: give them, as in --angles 0:180")
    views, rows, bins = scan.projections.shape
    if scan.degrees.size != views:
        if scan.degrees.size != bins or rows > 1:
            raise InputError(
                f"there are {scan.degrees.size} angles, but {source} has {views} views"
            )
        log.info("%s is stored as (bins, views), to judge by the number of angles", source)
        scan, transposed = replace(scan, projections=scan.projections.T), True
    if source.suffix.lower() in SCAN_SUFFIXES:
        return scan, transposed

    if darks and not flats:
        raise InputError("--darks needs --flats")
    if flats:
        shape = scan.projections.shape[1:]
        fields = _frames(flats, shape), _frames(darks, shape) if darks else None
        projections, repaired = line_integrals(scan.projections.astype(np.float32), *fields)
        scan = Scan(projections, scan.degrees, repaired)
    if not range(rows)[slices]:
        raise InputError(f"{source} has {rows} slices, and none is selected")
    return replace(scan, projections=scan.projections[:, slices]), transposed


def _frames(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    values = read_image(path).values
    if values.shape[-2:] != shape and (shape[0], values.shape[-1]) != (1, shape[1]):
        raise InputError(f"{path} has shape {values.shape}, but a projection is {shape}")
    return values.reshape(-1, *shape)


@dataclass(frozen=True)
class Window:
    """The selected views and bins, with bins averaged in groups."""

    shape: tuple[int, int]  # of the whole sinogram
    views: slice
    bins: range
    binning: int

    @classmethod
    def of(cls, scan: Scan, views: str | None, bins: str | None, binning: int) -> "Window":
        view_count, _, bin_count = scan.projections.shape
        chosen = range(bin_count)[parse.selection(bins, "--bins")]
        chosen = chosen[: len(chosen) // binning * binning]
        window = cls((view_count, bin_count), parse.selection(views, "--views"), chosen, binning)
        if not chosen or not range(view_count)[window.views]:
            raise InputError(f"nothing is selected of {view_count} views and {bin_count} bins")
        return window

    @property
    def pitch(self) -> int:
        """Detector bins from one selected bin to the next."""
        return self.bins.step * self.binning

    def to_detector(self, position: float) -> float:
        return self.bins.start + self.bins.step * (self.binning - 1) / 2 + position * self.pitch

    def to_binned(self, position: float) -> float:
        return (position - self.to_detector(0)) / self.pitch

    def crop(self, data: np.ndarray) -> np.ndarray:
        data = data[self.views, ..., self.bins.start : self.bins.stop : self.bins.step]
        return data.reshape(*data.shape[:-1], -1, self.binning).mean(-1, dtype=np.float32)

    def crop_mask(self, mask: np.ndarray) -> np.ndarray:
        if mask.shape != self.shape:
            raise InputError(f"the mask has shape {mask.shape}, but a sinogram is {self.shape}")
        return self.crop(mask) == 1
