"""Data Exchange, as the Advanced Photon Source and others write it."""

from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io import hdf5
from wellposed.io.files import rearranged
from wellposed.io.scan_formats.frames import Frames
from wellposed.io.scan_formats.quantities import degrees_of, millimeters

DETECTOR = "measurement/instrument/detector"


def frames(path: Path, file: Any, name: str | None) -> Frames | None:
    group = (name or "exchange").strip("/")
    if not group.startswith("exchange") or hdf5.followed(file, f"{group}/data") is None:
        return None
    stated = hdf5.text_of(file[f"{group}/data"].attrs.get("axes", "theta:y:x"))
    names = ("data", "data_white", "data_dark")
    data, flats, darks = (_stack(path, file, f"{group}/{name}", stated) for name in names)
    if data is None or data.ndim != 3:
        raise InputError(f"{path} is not a Data Exchange scan: it has no 3-D {group}/data")
    count = data.shape[0]
    scales = [axis for axis in stated.split(":") if axis not in ("x", "y")]
    theta = hdf5.followed(file, f"{group}/{scales[0]}") or hdf5.followed(file, f"{group}/theta")
    if flats is not None and not (flats[0].any() or flats[flats.shape[0] - 1].any()):
        flats = darks = None  # they only hold the place
    # The standard says that a scan without angles spans half a turn.
    degrees = np.linspace(0, 180, count) if theta is None else degrees_of(theta)
    width, height = (millimeters(file, f"{DETECTOR}/actual_pixel_size_{axis}") for axis in "xy")
    return Frames(
        data,
        flats,
        darks,
        degrees,
        geometry={"bin_width": width} if width else {},
        unit="mm" if width else None,
        aspect=height / width if width and height else 1,
        shifts=_shifts(path, file[group], count),
    )


def _stack(path: Path, file: Any, name: str, usual_axes: str) -> Any:
    if (dataset := hdf5.followed(file, name)) is None or not dataset.size:
        return None
    stack = hdf5.lazy_dataset(path, name)
    if stack.ndim != 3:
        return stack
    stated = hdf5.text_of(dataset.attrs.get("axes", usual_axes))
    axes = [axis if axis in ("x", "y") else "theta" for axis in stated.lower().split(":")]
    if sorted(axes) != ["theta", "x", "y"]:
        raise InputError(f"{path}: the axes of {name} are {stated}, and not theta, y and x")
    return rearranged(stack, [axes.index(axis) for axis in ("theta", "y", "x")])


def _shifts(path: Path, group: Any, count: int) -> np.ndarray | None:
    shifts = [np.ravel(group.get(f"data_shift_{axis}", np.zeros(count))) for axis in "yx"]
    if any(len(each) != count or not np.isfinite(each).all() for each in shifts):
        raise InputError(f"{path}: data_shift_x or _y lacks a number for each of {count} views")
    return np.stack(shifts, 1).astype(float) if np.any(shifts) else None
