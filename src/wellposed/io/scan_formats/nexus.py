"""NeXus: NXtomo, and the files of beamlines that give their detector a name of its own."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io import hdf5
from wellposed.io.files import Lazy, asking_for_a_name
from wellposed.io.scan_formats.frames import Frames
from wellposed.io.scan_formats.quantities import degrees_of, millimeters

log = logging.getLogger(__name__)

PROJECTION, FLAT, DARK = range(3)  # image keys
NARROWEST_FAN = 1e-3  # radians across the detector; a synchrotron's beam is narrower
ROWS, BINS = 1, 2


def frames(path: Path, file: Any, name: str | None) -> Frames | None:
    """`name` is that of an entry, or of a detector in one."""
    wanted = f"{name.strip('/')}/" if name else ""
    found = {e: ds for e, ds in _detectors(file) if any(f"{d}/".startswith(wanted) for d in ds)}
    if len(found) > 1:
        raise asking_for_a_name(path, list(found))
    for entry, detectors in found.items():
        detectors = [d for d in detectors if f"{d}/".startswith(wanted)]
        cameras = [d for d in detectors if getattr(file[d].get("data"), "ndim", 0) == 3]
        if len(cameras) > 1:
            raise asking_for_a_name(path, cameras)
        for detector in detectors * (not cameras):
            hdf5.followed(file, f"{detector}/data")  # names a file that is missing
        if cameras:
            return _scan(path, file, entry, cameras[0])
    for link in [name] if name else file:  # the scan may be in a file that is missing
        hdf5.followed(file, link)
    return None


def _detectors(file: Any) -> Iterator[tuple[str, list[str]]]:
    """Each entry's path, and those of its detectors that have image keys."""
    seen = set()
    for name in file:
        if not hasattr(group := file.get(name), "keys") or group.id in seen:
            continue
        seen.add(group.id)
        entry = f"{name}/tomo_entry" if "tomo_entry/instrument" in group else name
        parts = [f"{entry}/instrument/{part}" for part in file.get(f"{entry}/instrument", ())]
        groups = [part for part in parts if hasattr(file.get(part), "keys")]
        yield entry, [part for part in groups if "image_key" in file[part]]


def _scan(path: Path, file: Any, entry_name: str, detector_name: str) -> Frames:
    entry, detector = file[entry_name], file[detector_name]
    stack = hdf5.lazy_dataset(path, f"{detector_name}/data")
    # The control key also marks the frames that were taken for alignment.
    keys = np.asarray(detector.get("image_key_control") or hdf5.followed(detector, "image_key"))
    if keys.shape != stack.shape[:1] or not (keys == PROJECTION).any():
        raise InputError(f"{path}: image_key marks no projections among frames {stack.shape}")
    data, flats, darks = (
        _some(stack, np.flatnonzero(keys == key)) for key in (PROJECTION, FLAT, DARK)
    )
    found = Frames(data, flats, darks).rearranged(range(3), _flipped_axes(entry, detector))
    if (degrees := _angles(entry, detector_name.rpartition("/")[2], len(keys))) is not None:
        degrees = degrees[keys == PROJECTION] if len(degrees) == len(keys) else degrees
    geometry = _geometry(entry, detector, stack.shape[BINS])
    width, height = (millimeters(detector, f"{axis}_pixel_size") for axis in "xy")
    return replace(
        found,
        degrees=degrees,
        geometry=geometry,
        unit="mm" if geometry else None,
        monitor=_monitor(entry, keys),
        aspect=height / width if width and height else 1,
    )


def _angles(entry: Any, detector: str, count: int) -> np.ndarray | None:
    """NXtomo's, or else a rotation among the axes of the detector's plot."""
    if (stated := hdf5.followed(entry, "sample/rotation_angle")) is not None:
        return degrees_of(stated)
    plot = entry.get(detector, {})
    for name in plot:
        axis = plot.get(name)
        if getattr(axis, "shape", None) == (count,) and np.ptp(axis) > 0:
            is_angle = re.search("theta|angle|rot|omega|phi", name, re.IGNORECASE)
            if is_angle or re.match("deg|rad", hdf5.units_of(axis)):
                return degrees_of(axis)
    return None


def _geometry(entry: Any, detector: Any, bins: int) -> dict[str, Any]:
    if (width := millimeters(detector, "x_pixel_size")) is None:
        return {}
    source = millimeters(entry, "instrument/source/distance")
    behind = millimeters(detector, "distance")
    if (
        "instrument/source/distance" in entry
        and "distance" in detector
        and bool(source) != bool(behind)
    ):
        log.info("a distance in the file is zero or has no unit, so the rays count as parallel")
    if source and behind and width * bins / (source + behind) > NARROWEST_FAN:
        return {"bin_width": width, "source_to_axis": source, "source_to_detector": source + behind}
    return {"bin_width": millimeters(entry, "sample/x_pixel_size") or width}


def _flipped_axes(entry: Any, detector: Any) -> set[int]:
    """By the detector's half turns, or else by its flags."""
    transformations = detector.get("transformations", {})
    # NeXus has y up and z along the beam. Before version 3, ESRF's library `nxtomo` had z up and x
    # along the beam. It always lists gravity, and since then it names the coordinate system.
    system = hdf5.text_of(entry.attrs.get("NeXus_Coordinate_System", ""))
    about = [{ROWS}, {BINS}, {ROWS, BINS}]
    if "gravity" in transformations and system.lower() != "mcstas":
        about = [{ROWS, BINS}, {ROWS}, {BINS}]
    turns = [
        each
        for each in transformations.values()
        if hdf5.text_of(each.attrs.get("transformation_type", "")) == "rotation"
    ]
    if not turns:
        flags = {BINS: "x_flipped", ROWS: "y_flipped"}
        return {axis for axis, flag in flags.items() if np.any(detector.get(flag, False))}
    flipped: set[int] = set()
    for turn in turns:
        if abs(degrees_of(turn)[0] % 360 - 180) < 1:
            flipped ^= about[np.abs(turn.attrs["vector"]).argmax()]
    return flipped


def _monitor(entry: Any, keys: np.ndarray) -> np.ndarray | None:
    readings = np.ravel(entry.get("control/data", ()))
    if readings.shape != keys.shape or readings.dtype.kind not in "iuf" or FLAT not in keys:
        return None
    views, flats = readings[keys == PROJECTION], readings[keys == FLAT]
    is_sound = all(np.isfinite(lit).all() and (lit > 0).all() for lit in (views, flats))
    return views / flats.mean() if is_sound else None


def _some(stack: Lazy, chosen: np.ndarray) -> Lazy | None:
    def read(index: tuple[Any, ...]) -> np.ndarray:
        numbers = chosen[index[0]]
        first = int(np.min(numbers))
        return stack[first : int(np.max(numbers)) + 1, *index[1:]][numbers - first]

    return replace(stack, shape=(len(chosen), *stack.shape[1:]), read=read) if len(chosen) else None
