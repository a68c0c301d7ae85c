"""Checks on where results go, and the JSON that commands print."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wellposed.errors import InputError
from wellposed.io.files import HDF5_SUFFIXES, split_name, suffix_of
from wellposed.io.hdf5 import all_linked_files
from wellposed.io.images import READERS
from wellposed.io.replacing import check_replaceable


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[str | Path | None], overwrite: bool
) -> None:
    """Refuse, before any work, outputs that cannot be written, or would replace an input or
    another program's file. An NPY has no room for a mark, so it is replaced."""
    taken = [split_name(path)[0] for path in inputs if path is not None]
    for output in filter(None, outputs):
        if output.is_dir():
            raise InputError(f"{output} is a folder: name a file to write")
        if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
            raise InputError(f"cannot write {output}: {output.parent} is not a writable folder")
        if output.exists() and suffix_of(output) in HDF5_SUFFIXES:
            taken += all_linked_files(taken)
        for path in taken:
            is_image = output.exists() and suffix_of(output) in READERS
            if is_image and path.resolve() in output.resolve().parents:
                raise InputError(f"{output} is in the input folder {path}: choose a new name")
            both_exist = output.exists() and os.path.exists(path)  # noqa: PTH110  (never raises)
            if output.samefile(path) if both_exist else output.absolute() == path.absolute():
                raise InputError(f"{output} is also an input or another output: choose a new name")
        if not overwrite and output.suffix.lower() != ".npy":
            check_replaceable(output)
        taken.append(output)


def mark_of(options: dict[str, Any]) -> dict[str, Any]:
    """The options as an output records them. Of a path, only the last name is anyone's business."""
    given = {name: value for name, value in options.items() if value is not None}
    return {
        name: Path(value).name if isinstance(value, str | Path) else value
        for name, value in given.items()
    }


def check_folder(output: Path, source: Path) -> None:
    if source.is_dir() and output.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{output} is also an input, or inside one: choose another folder")


def check_report_name(report: Path | None) -> None:
    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: a report is an HTML file, so its name ends in .html")


def print_json(values: dict[str, Any]) -> None:
    print(json.dumps(_plain(values), allow_nan=False))


def _plain(value: Any) -> Any:
    """Arrays as lists, paths as text, and infinities as null, which strict JSON needs."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
