"""Scans: from an instrument's files to line integrals, a few detector rows at a time."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from wellposed.errors import InputError, positive
from wellposed.io.counts import as_counts, line_integrals, typical_frame
from wellposed.io.files import Lazy, check_size, rearranged
from wellposed.io.folders import image_paths
from wellposed.io.image import Image
from wellposed.io.images import open_image, write_planes
from wellposed.io.scan_formats import Frames, from_folder, header_in, instrument_frames, stack_of
from wellposed.io.tables import read_angles

ALL, AIR = slice(None), "air"


@dataclass(frozen=True)
class Scan:
    """Line integrals (views, rows, bins), and what the file says of them."""

    projections: np.ndarray
    degrees: np.ndarray | None
    repaired: int = 0  # values that were interpolated
    exposure: np.ndarray | None = None  # of raw counts: the open beam (rows, bins), up to 1
    geometry: dict[str, Any] = field(default_factory=dict)  # arguments of `ct`
    unit: str | None = None  # of its lengths
    unmeasured: np.ndarray | None = None  # where the interpolated values are
    heights: np.ndarray | None = None  # of its rows, from the middle row of the whole detector
    needs_air: bool = False  # whether the open beam is still to be read beside the sample
    aspect: float = 1  # the height of one of the detector's rows, in bins


@dataclass(frozen=True)
class ScanFile:
    """A scan that is read in parts."""

    path: Path
    frames: Frames
    needs_air: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.frames.data.shape

    def _mean(self, stack: Any, name: str) -> np.ndarray:
        rows, bins = self.shape[1:]
        if stack.shape[-2:] == (rows, bins):
            return typical_frame(stack if stack.ndim > 2 else stack[()][None])
        if (rows, bins) != (1, stack.shape[-1]):
            raise InputError(
                f"{self.path}: the {name} are {stack.shape}, but a projection is {(rows, bins)}"
            )
        return typical_frame(stack[:].reshape(-1, 1, bins))

    @cached_property
    def _fields(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The open beam, the dark level, and the beam's brightest."""
        flat = self._mean(self.frames.flats, "flats")
        dark = 0 * flat if self.frames.darks is None else self._mean(self.frames.darks, "darks")
        if not (flat > dark).mean() > 0.5:
            raise InputError("most flats are at or below the dark level: are they swapped?")
        return flat - dark, dark, float(np.nanquantile(flat - dark, 0.95))

    def rows(self, selection: slice) -> range:
        chosen = range(self.shape[1])[selection]
        if not chosen or chosen.step < 0:
            raise InputError(f"{self.path} has {self.shape[1]} slices, and none is selected")
        return chosen

    def read(self, rows: range, views: slice = ALL) -> Scan:
        """Recorded shifts are undone after the flats, which stay with the detector."""
        if self.frames.shifts is None:
            return self._as_recorded(rows, views)
        shifts = self.frames.shifts[views]
        reach = math.ceil(np.abs(shifts[:, 0]).max())
        wider = range(max(0, rows[0] - reach), min(self.shape[1], rows[-1] + 1 + reach))
        scan = self._as_recorded(wider, views)
        own = slice(rows[0] - wider.start, rows[-1] + 1 - wider.start, rows.step)

        def unshifted(stack: np.ndarray) -> np.ndarray:
            pairs = zip(stack.astype(np.float32, copy=False), shifts, strict=True)
            return np.stack([ndimage.shift(v, -s, order=1, mode="nearest")[own] for v, s in pairs])

        assert scan.heights is not None
        return replace(
            scan,
            projections=unshifted(scan.projections),
            unmeasured=None if scan.unmeasured is None else unshifted(scan.unmeasured) > 0.5,
            exposure=None if scan.exposure is None else scan.exposure[own],
            heights=scan.heights[own],
        )

    def _as_recorded(self, rows: range, views: slice) -> Scan:
        frames, part = self.frames, slice(rows.start, rows.stop, rows.step)
        check_size(self.path, (len(range(self.shape[0])[views]), len(rows), self.shape[2]))
        geometry = dict(frames.geometry)
        if "center_row" in geometry:
            geometry["center_row"] = (geometry["center_row"] - rows.start) / rows.step
        scan = Scan(
            frames.data[views, part],
            None if frames.degrees is None else frames.degrees[views],
            geometry=geometry,
            unit=frames.unit,
            heights=(np.array(rows) - (self.shape[1] - 1) / 2) * frames.aspect,
            needs_air=self.needs_air,
            aspect=frames.aspect,
        )
        if frames.flats is None:
            return replace(scan, projections=scan.projections.astype(np.float32))
        beam, dark, brightest = self._fields
        integrals, unmeasured = line_integrals(scan.projections, beam[part], dark[part])
        repaired = int(np.count_nonzero(unmeasured))
        if repaired > integrals.size / 2 and (beam[part] > 0.1 * brightest).mean() > 0.9:
            raise InputError("most counts are at or below the dark level: are they line integrals?")
        if frames.monitor is not None:
            integrals += np.log(frames.monitor)[views, None, None]
        return replace(
            scan,
            projections=integrals,
            repaired=repaired,
            unmeasured=unmeasured if repaired else None,
            exposure=beam[part] / brightest,
        )

    def spooled(self, rows: range, folder: Path) -> ScanFile:
        """The same, with these rows unpacked once into `folder`, if each read would unpack all."""
        data = self.frames.data
        if not isinstance(data, Lazy) or data.seekable or self.frames.shifts is not None:
            return self
        planes = (Image(data[k, rows.start : rows.stop]) for k in range(data.shape[0]))
        write_planes(folder / "rows.npy", data.shape[:1], planes)
        raw = open_image(folder / "rows.npy").values

        def read(index: tuple[Any, ...]) -> np.ndarray:
            views, part = index[:2]
            return raw[views, part.start - rows.start : part.stop - rows.start : part.step]

        return replace(
            self, frames=replace(self.frames, data=replace(data, read=read, seekable=True))
        )


def open_scan(
    path: Path,
    flats: str | Path | float | None = None,
    darks: str | Path | None = None,
    axis: str = "vertical",
) -> ScanFile:
    """An instrument's file, a folder of projections, a stack of them, or one sinogram."""
    if axis not in ("vertical", "horizontal"):
        raise InputError(f"the axis is vertical or horizontal, not {axis!r}")
    level = _as_level(flats)
    named = {"flats": None if level else flats, "darks": darks}
    files = {name: Path(str(given)) for name, given in named.items() if given}
    path = header_in(path) or path
    if path.is_dir():
        frames = from_folder(path, list(files.values()))
    elif (found := instrument_frames(path)) is not None:
        for name, given in {"flats": flats, "darks": darks}.items():
            if given and getattr(found, name) is not None:
                raise InputError(f"{path} has its own {name}: leave out --{name}")
        level = level or (None if flats else found.white)
        if found.flats is None and not (flats or level) and found.data.dtype.kind in "iu":
            raise InputError(
                f"{path} holds counts but no flat fields: give --flats a file, or the word air"
            )
        frames = found
    else:
        stack = stack_of([path])  # of which a sinogram is the one plane
        stack = stack if open_image(path).lead else rearranged(stack, (1, 0, 2))
        frames = Frames(stack, degrees=_tilt_angles(path))
    frames = replace(frames, **{name: stack_of(image_paths(file)) for name, file in files.items()})
    if level:
        beam = _air_level(frames.data) if level == AIR else level
        frames = replace(frames, flats=np.full(frames.data.shape[1:], beam, np.float32)[None])
    if frames.darks is not None and frames.flats is None:
        raise InputError("dark fields need flat fields: give --flats")
    if axis == "horizontal" and frames.data.shape[1] == 1:
        raise InputError(f"{path} is one sinogram, whose axis has no direction: leave out --axis")
    return ScanFile(path, frames.turned() if axis == "horizontal" else frames, level == AIR)


def _tilt_angles(path: Path) -> np.ndarray | None:
    """IMOD keeps them beside a tilt series: the refined ones, or else the microscope's."""
    lists = (path.with_suffix(suffix) for suffix in (".tlt", ".rawtlt"))
    return next((read_angles(each) for each in lists if each.is_file()), None)


def _as_level(flats: str | Path | float | None) -> str | float | None:
    """The word "air" or a number, if that is what was given. A file of such a name is a `Path`."""
    if flats is None or isinstance(flats, Path):
        return None
    try:
        level = float(flats)
    except ValueError:
        return AIR if flats == AIR else None
    return positive(level, "the level of the flats")


def _air_level(data: Any) -> float:
    """Roughly what the open beam reads. `ct` then finds it for each view."""
    count = data.shape[0]
    views = (as_counts(data[k]) for k in range(0, count, -(-count // 5)))
    level = float(np.median([np.nanquantile(view, 0.97) for view in views]))
    return positive(level, "the brightest count")


def check_central(rows: np.ndarray) -> None:
    """Of a cone beam, only the middle row is a fan beam. The rows are counted from that one."""
    if len(rows) > 1 or abs(rows[0]) > 1:
        raise InputError(
            "rows seen from a point source are a cone beam, of which only the middle row is a "
            "slice by itself: solve several rows in 3 dimensions, or say --stacked-fans if each "
            "row was scanned by itself"
        )


def read_scan(
    path: str | Path,
    *,
    slices: slice = ALL,
    flats: str | Path | float | None = None,
    darks: str | Path | None = None,
    axis: str = "vertical",
) -> Scan:
    """Read the detector rows `slices` of a scan into memory, correcting flats and darks.

    The formats are Data Exchange, NXtomo, HTC 2022, the headers of Nikon's and Bruker's scanners,
    and folders or stacks of images. Data with no flats is taken to hold line integrals already.
    For counts that have none, `flats` may be the count of the open beam, or "air" to find that
    beside the sample. If the rotation `axis` is "horizontal" in the frames, their columns are the
    slices.
    """
    file = open_scan(Path(path), flats, darks, axis)
    return file.read(file.rows(slices))
