"""Laboratory scanners, whose header lies beside one file for each projection.

Readers disagree on the signs of the axis's offsets in these headers. So those are left out, and the
axis is found from the data, which also checks the direction of rotation.
"""

import configparser
import re
from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import reading
from wellposed.io.scan_formats.frames import Frames, stack_of


class Header:
    """One section of an INI file. Keys are in any case."""

    def __init__(self, path: Path, section: str, maker: str) -> None:
        parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
        with reading(path):
            text = path.read_text("utf-8-sig", "replace")
        start = text.find(f"[{section}]")
        if start < 0:
            raise InputError(f"{path} has no [{section}], so it is no header of a {maker} scan")
        with reading(path):
            parser.read_string(text[start:])
        self.path, self.values = path, parser[section]

    def text(self, key: str, default: str | None = None) -> str:
        if (value := self.values.get(key) or default) is None:
            raise InputError(f"{self.path} does not state {key}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        """A decimal comma counts as a point, as Windows writes it in many countries."""
        text = self.text(key, None if default is None else str(default))
        try:
            return float(text.replace(",", "."))
        except ValueError:
            raise InputError(f"{self.path}: {key} is {text!r}, and no number") from None


def nikon(path: Path) -> Frames:
    header = Header(path, "XTekCT", "Nikon")
    count, width = int(header.number("Projections")), header.number("DetectorPixelSizeX")
    prefix = header.text("InputName", header.text("Name", path.stem))
    prefix += header.text("InputSeparator", "_")
    folder = path.parent / header.text("InputFolderName", "").replace("\\", "/")
    shape = header.number("DetectorPixelsY"), header.number("DetectorPixelsX")
    data = _projections(path, folder, prefix, (count, count + 1), shape, count)
    turned = header.number("InitialAngle", 0) + header.number("AngularStep") * np.arange(count)
    return Frames(
        data,
        degrees=-turned,
        geometry={
            "bin_width": width,
            "source_to_axis": header.number("SrcToObject"),
            "source_to_detector": header.number("SrcToDetector"),
        },
        unit=header.text("Units", "mm"),
        aspect=header.number("DetectorPixelSizeY", width) / width,
        white=header.number("WhiteLevel"),
    )


def is_bruker(path: Path) -> bool:
    with reading(path), path.open("rb") as file:
        return b"Object to Source" in file.read(2**14)


def bruker(path: Path) -> Frames:
    """The last file may be missing, as it only repeats a view."""
    header = Header(path, "Acquisition", "Bruker")
    if header.text("Scanning Trajectory", "ROUND").upper() != "ROUND":
        raise InputError(f"{path} is of a spiral scan, and only circular ones are reconstructed")
    count, rows = int(header.number("Number Of Files")), header.number("Number Of Rows")
    shape = rows, header.number("Number Of Columns")
    prefix = header.text("Filename Prefix", path.stem)
    data = _projections(path, path.parent, prefix, (count, count - 1), shape, count)
    to_axis = header.number("Object to Source (mm)")
    to_detector = header.number("Camera to Source (mm)")
    sign = -1 if header.text("Rotation Direction", "CC").upper() == "CW" else 1
    white = header.number("Reference Intensity", 0) or "air"
    corrects_flats = header.text("Flat Field Correction", "ON").upper() == "ON"
    return Frames(
        data,
        degrees=sign * header.number("Rotation Step (deg)") * np.arange(data.shape[0]),
        geometry={
            # The camera's own pixel size leaves out its binning.
            "bin_width": header.number("Image Pixel Size (um)") / 1000 * to_detector / to_axis,
            "source_to_axis": to_axis,
            "source_to_detector": to_detector,
            # Lines count from the bottom.
            "center_row": rows - 1 - header.number("Optical Axis (line)", (rows - 1) / 2),
        },
        unit="mm",
        white=white if corrects_flats else None,
    )


def _projections(
    header: Path,
    folder: Path,
    prefix: str,
    counts: tuple[int, int],
    shape: tuple[float, float],
    most: int,
) -> np.ndarray:
    """The files that are named by the prefix and a number, of which there may be these `counts`."""
    pattern = re.compile(re.escape(prefix) + r"(\d+)\.(tiff?|png|bmp)", re.IGNORECASE)
    numbered = {int(m[1]): p for p in folder.glob("*") if (m := pattern.fullmatch(p.name))}
    if len(numbered) not in counts or max(numbered) - min(numbered) >= len(numbered):
        raise InputError(
            f"{header} describes {counts[0]} projections, but {folder} holds {len(numbered)} files "
            f"named {prefix}NUMBER.tif, or their numbers have a gap"
        )
    data = stack_of([numbered[k] for k in sorted(numbered)[:most]])
    if data.shape[1:] != shape:
        raise InputError(
            f"{header} describes {shape[0]:g} rows of {shape[1]:g} bins, but a projection is "
            f"{data.shape[1:]}"
        )
    return data
