"""Where the files of a series, or the frames of one file, lie in a stack."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import reading

# What tells apart the images at one position, in this order.
REPEATS = (
    "EchoNumbers",
    "EffectiveEchoTime",
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
)


class Stack(NamedTuple):
    order: list[int]
    lead: tuple[int, ...]  # (slices,), or (echoes or times, slices)
    depth: float | None  # from slice to slice, if that is even


def dataset(path: Path, **options: Any) -> Any:
    """Old files have no preamble, and no word on how they are encoded."""
    import pydicom
    from pydicom import uid

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of odd text fields
        file = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in file.file_meta:
        is_implicit, is_little = file.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return file


def stacked(images: Sequence[Any]) -> Stack:
    """By position, if the images are parallel. Echoes or times make one volume after another."""
    numbers = [int(image.get("InstanceNumber") or 0) for image in images]
    axes = [image.get("ImageOrientationPatient") for image in images]
    positions = [image.get("ImagePositionPatient") for image in images]
    if not (all(axes) and all(positions) and np.ptp(np.array(axes, float), 0).max() < 1e-3):
        return Stack(np.argsort(numbers, kind="stable").tolist(), (len(images),), None)
    normal = np.cross(*np.array(axes[0], float).reshape(2, 3))
    heights = np.array(positions, float) @ normal
    levels, level = np.unique(heights.round(3), return_inverse=True)

    def place(k: int) -> tuple[float, ...]:
        repeats = [float(np.ravel(images[k].get(name) or 0)[0]) for name in REPEATS]
        return level[k], *repeats, numbers[k]

    order = np.array(sorted(range(len(images)), key=place))
    gaps, counts = np.diff(levels), np.bincount(level)
    if np.ptp(counts) or len(levels) == 1:
        return Stack(order.tolist(), (len(images),), None)
    depth = float(np.ptp(heights) / len(gaps)) if gaps.max() < 1.01 * gaps.min() else None
    volumes = order.reshape(len(levels), -1).T
    return Stack(volumes.ravel().tolist(), volumes.shape[int(len(volumes) == 1) :], depth)


def series(paths: Sequence[Path]) -> Stack:
    files = []
    for path in paths:
        with reading(path):
            files.append(dataset(path, stop_before_pixels=True))
    if len(names := {file.get("SeriesInstanceUID") for file in files}) > 1:
        raise InputError(f"{paths[0].parent} mixes {len(names)} DICOM series: write to a folder")
    with reading(paths[0]):
        _check_one_volume(paths, files)
        return stacked(files)


def _check_one_volume(paths: Sequence[Path], files: Sequence[Any]) -> None:
    """A scout view, a copy of a file, or an echo that lacks a slice would pass for more slices."""
    oddities = {
        "ImageOrientationPatient": "is turned against the other slices",
        "ImagePositionPatient": "shares its position with more files than other slices do",
    }
    for name, oddity in oddities.items():
        own = [tuple(np.array(file.get(name) or [], float).round(2)) for file in files]
        counts = Counter(own)
        if len(set(counts.values())) > 1:
            odd = (min if name == "ImageOrientationPatient" else max)(
                counts, key=counts.__getitem__
            )
            raise InputError(
                f"{paths[own.index(odd)]} {oddity}: mend the series, or write to a FOLDER/"
            )
