"""Where each instrument's file keeps its frames, its angles and its geometry."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io.arrays import lazy_dataset, read_variables
from wellposed.io.files import Lazy, reading
from wellposed.io.folders import image_paths
from wellposed.io.image import MILLIMETERS, length_unit
from wellposed.io.images import open_image
from wellposed.io.tables import TEXT_SUFFIXES, read_angles

FLAT_WORDS = {"flat", "flats", "flatfield", "white", "whites", "bright", "ff", "ob"}
DARK_WORDS = {"dark", "darks", "darkfield", "df"}
NARROWEST_FAN = 1e-3  # radians across the detector; a synchrotron's beam is narrower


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

    def turned(self) -> Frames:
        """With rows for columns."""
        stacks = ("data", "flats", "darks")
        return replace(self, **{name: _turned(getattr(self, name)) for name in stacks})


def _turned(stack: Any) -> Any:
    if not isinstance(stack, Lazy):
        return None if stack is None else np.swapaxes(stack, -1, -2)

    def read(index: tuple[Any, ...]) -> np.ndarray:
        views, rows, bins = (*index, slice(None), slice(None))[:3]
        return np.swapaxes(stack[views, bins, rows], -1, -2)

    count, rows, bins = stack.shape
    return replace(stack, shape=(count, bins, rows), read=read, seekable=False)


def from_hdf5(path: Path) -> Frames | None:
    import h5py

    with reading(path), h5py.File(path, "r") as file:
        if "exchange/data" in file:
            return _data_exchange(path, file)
        groups = [
            g
            for g in (*file.values(), *(file.get(f"{n}/tomo_entry") for n in file))
            if isinstance(g, h5py.Group)
        ]
        entries = [
            group
            for group in groups
            if "instrument/detector/image_key" in group and "sample" in group
        ]
        if len(entries) > 1:
            raise InputError(f"{path} holds {len(entries)} NXtomo scans, not one")
        return _nxtomo(path, entries[0]) if entries else None


def _text(value: Any) -> str:
    return str(
        np.ravel(value).astype(object)[0].decode()
        if np.asarray(value).dtype.kind == "S"
        else np.ravel(value)[0]
    )


def _units(dataset: Any) -> str:
    return _text(dataset.attrs.get("units", dataset.attrs.get("unit", "")))


def _degrees(theta: Any) -> np.ndarray:
    angles = np.asarray(theta, np.float64).ravel()
    return np.rad2deg(angles) if "rad" in _units(theta).lower() else angles


def _millimeters(group: Any, name: str) -> float | None:
    """A length, if the file has it and says in which unit."""
    factor = name in group and MILLIMETERS.get(length_unit(_units(group[name])))
    return factor * abs(float(np.ravel(group[name])[0])) or None if factor else None


def _data_exchange(path: Path, file: Any) -> Frames:
    stacks = (f"exchange/{name}" for name in ("data", "data_white", "data_dark"))
    data, flats, darks = (
        lazy_dataset(path, n) if n in file and file[n].size else None for n in stacks
    )
    if data is None or data.ndim != 3:
        raise InputError(f"{path} is not a Data Exchange scan: it has no 3-D exchange/data")
    if _text(file["exchange/data"].attrs.get("axes", "")).startswith("y:"):
        raise InputError(f"{path} is stored in sinogram order: save it as theta:y:x")
    degrees = _degrees(file["exchange/theta"]) if "exchange/theta" in file else None
    width = _millimeters(file, "measurement/instrument/detector/actual_pixel_size_x")
    return Frames(
        data, flats, darks, degrees, {"bin_width": width} if width else {}, "mm" if width else None
    )


def _nxtomo(path: Path, entry: Any) -> Frames:
    detector = entry["instrument/detector"]
    frames = lazy_dataset(path, f"{entry.name}/instrument/detector/data")
    # 0 is a projection, 1 a flat and 2 a dark. The control key also marks alignment frames.
    keys = np.asarray(detector.get("image_key_control", detector["image_key"]))
    if frames.ndim != 3 or keys.shape != frames.shape[:1] or not (keys == 0).any():
        raise InputError(f"{path}: image_key marks no projections among frames {frames.shape}")
    data, flats, darks = (_some(frames, np.flatnonzero(keys == key)) for key in (0, 1, 2))
    degrees = _degrees(entry["sample/rotation_angle"])
    geometry, width = {}, _millimeters(detector, "x_pixel_size")
    if width:
        geometry["bin_width"] = _millimeters(entry, "sample/x_pixel_size") or width
        source, behind = (
            _millimeters(entry, "instrument/source/distance"),
            _millimeters(detector, "distance"),
        )
        if source and behind and width * frames.shape[2] / (source + behind) > NARROWEST_FAN:
            geometry = {
                "bin_width": width,
                "source_to_axis": source,
                "source_to_detector": source + behind,
            }
    degrees = degrees[keys == 0] if len(degrees) == len(keys) else degrees
    return Frames(
        data, flats, darks, degrees, geometry, "mm" if width else None, _monitor(entry, keys)
    )


def _monitor(entry: Any, keys: np.ndarray) -> np.ndarray | None:
    readings = np.ravel(entry.get("control/data", ()))
    if readings.shape != keys.shape or readings.dtype.kind not in "iuf" or not (keys == 1).any():
        return None
    lit = readings[(keys == 0) | (keys == 1)]
    is_sound = np.isfinite(lit).all() and (lit > 0).all()
    return readings[keys == 0] / readings[keys == 1].mean() if is_sound else None


def _some(stack: Lazy, chosen: np.ndarray) -> Lazy | None:
    def read(index: tuple[Any, ...]) -> np.ndarray:
        numbers = chosen[index[0]]
        first = int(np.min(numbers))
        return stack[first : int(np.max(numbers)) + 1, *index[1:]][numbers - first]

    return replace(stack, shape=(len(chosen), *stack.shape[1:]), read=read) if len(chosen) else None


def from_mat(path: Path) -> Frames | None:
    """The structs of the University of Helsinki's scanner, as in the HTC 2022 data."""
    with reading(path):
        structs = [v for v in read_variables(path).values() if isinstance(v, dict)]
        scan = next((v for v in structs if {"sinogram", "parameters"} <= v.keys()), None)
        if scan is None:
            return None
        given, sinogram = scan["parameters"], scan["sinogram"]
        if sinogram.ndim != 2:
            raise InputError(f"{path} holds cone-beam projections, which need a 3-D reconstruction")
        geometry = {
            "bin_width": float(given.get("pixelSizePost") or given["pixelSize"]),
            "source_to_axis": float(given["distanceSourceOrigin"]),
            "source_to_detector": float(given["distanceSourceDetector"]),
        }
        if str(given.get("projectName")).startswith("htc2022"):
            geometry["size"] = 512  # the challenge's grid
        degrees, unit = (
            np.asarray(given["angles"], float),
            length_unit(given.get("distanceUnit", "mm")),
        )
        return Frames(sinogram[:, None], degrees=degrees, geometry=geometry, unit=unit)


def from_folder(folder: Path, excluded: Sequence[Path]) -> Frames:
    """One projection a file. Flats, darks and a list of angles are told by their names."""
    taken = {path.resolve() for source in excluded for path in image_paths(source)}
    paths = [path for path in image_paths(folder, natural=True) if path.resolve() not in taken]
    names = {path: str(path.relative_to(folder)).lower() for path in paths}
    words = {path: set(re.findall("[a-z]+", name)) for path, name in names.items()}
    shared = set.intersection(*words.values()) if words else set()
    flats, darks = (
        [p for p in paths if (words[p] - shared) & kind] for kind in (FLAT_WORDS, DARK_WORDS)
    )
    views = sorted(
        set(paths) - {*flats, *darks}, key={p: k for k, p in enumerate(paths)}.__getitem__
    )
    patterns = sorted({re.sub(r"\d+", "#", names[path]) for path in views})
    if len(patterns) != 1:
        raise InputError(
            f"{folder} should hold one numbered series of projections, not {len(patterns)} "
            f"({', '.join(patterns[:3])}): name the others with --flats and --darks, or move them"
        )
    lists = [
        p
        for p in folder.iterdir()
        if p.suffix.lower() in TEXT_SUFFIXES and re.match("angle|theta", p.name.lower())
    ]
    data, *fields = (stack_of(chosen) if chosen else None for chosen in (views, flats, darks))
    return Frames(data, fields[0], fields[1], read_angles(lists[0]) if len(lists) == 1 else None)


def stack_of(paths: Sequence[Path]) -> Any:
    """Gray files as one stack. One file may be a stack itself."""
    first = open_image(paths[0])
    shape = first.values.shape
    if first.color or len(shape) > 3:
        raise InputError(f"{paths[0]} is {shape}, not gray (views, [rows,] bins)")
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
