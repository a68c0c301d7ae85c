"""Where each instrument's file keeps its frames, its angles and its geometry."""

from pathlib import Path

from wellposed.io import hdf5
from wellposed.io.files import HDF5_SUFFIXES, reading, split_name
from wellposed.io.scan_formats import exchange, helsinki, nexus
from wellposed.io.scan_formats.folders import from_folder
from wellposed.io.scan_formats.frames import Frames, stack_of

__all__ = ["Frames", "from_folder", "instrument_frames", "stack_of"]


def instrument_frames(source: Path) -> Frames | None:
    """Those of a file in one of the scan formats. FILE:NAME picks one scan of several."""
    path, name = split_name(source)
    if path.suffix.lower() == ".mat":
        return None if name else helsinki.frames(path)
    if path.suffix.lower() not in HDF5_SUFFIXES:
        return None
    with reading(path), hdf5.opened(path) as file:
        return exchange.frames(path, file, name) or nexus.frames(path, file, name)
