"""Where each instrument's file keeps its frames, its angles and its geometry."""

from pathlib import Path

from wellposed.errors import InputError
from wellposed.io import hdf5
from wellposed.io.files import HDF5_SUFFIXES, reading, split_name
from wellposed.io.scan_formats import exchange, helsinki, laboratory, nexus
from wellposed.io.scan_formats.folders import from_folder
from wellposed.io.scan_formats.frames import Frames, stack_of

__all__ = ["Frames", "from_folder", "header_in", "instrument_frames", "stack_of"]


HEADERS = {".xtekct": laboratory.nikon, ".log": laboratory.bruker}


def header_in(folder: Path) -> Path | None:
    """That of a laboratory scanner, if this is a folder with one."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    headers = [path for path in paths if path.suffix.lower() == ".xtekct"]
    logs = (path for path in paths if path.suffix.lower() == ".log" and path.is_file())
    headers += [path for path in logs if laboratory.is_bruker(path)]
    if len(headers) > 1:
        raise InputError(f"{folder} holds the headers of {len(headers)} scans: name one of them")
    return headers[0] if headers else None


def instrument_frames(source: Path) -> Frames | None:
    """Those of a file in one of the scan formats. FILE:NAME picks one scan of several."""
    path, name = split_name(source)
    if path.suffix.lower() in HEADERS:
        return HEADERS[path.suffix.lower()](path)
    if path.suffix.lower() == ".mat":
        return None if name else helsinki.frames(path)
    if path.suffix.lower() not in HDF5_SUFFIXES:
        return None
    with reading(path), hdf5.opened(path) as file:
        return exchange.frames(path, file, name) or nexus.frames(path, file, name)
