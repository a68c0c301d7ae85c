"""What a TIFF's tags, ImageJ and OME say of its lengths, times and values."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from wellposed.errors import InputError
from wellposed.io.files import chosen_series, converted
from wellposed.io.image import Image, Optics, Spacing, in_length_unit, length_unit
from wellposed.io.optics import number
from wellposed.io.tiff import ome

CFA_COLORS = "RGBCMYW"  # by their numbers in TIFF/EP
SETTINGS_TAG, WHITE_TAG = 65020, 65021  # from the range that is free for private use
SECONDS = {"h": 3600, "min": 60, "s": 1, "sec": 1, "ms": 1e-3, "msec": 1e-3, "µs": 1e-6, "us": 1e-6}
RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
IMAGEJ_POLYNOMIALS = range(4)  # its calibration functions of degree 1 to 4


class Acquisition(NamedTuple):
    spacing: Spacing | None
    optics: Optics | None
    interval: float | None


def chosen(path: Path, file: tifffile.TiffFile, name: str | None) -> tuple[list[Any], Acquisition]:
    """The series to read, and how they were taken. Only OME's have names."""
    series = [each for each in file.series if not each.keyframe.is_reduced] or list(file.series)
    root = _ome_root(file)
    if not (images := root.findall("{*}Image")):
        if name is not None:
            raise InputError(f"{path} is no OME-TIFF, so it has no series named {name}")
        imagej = file.imagej_metadata or {}
        interval = _seconds(imagej.get("finterval"), imagej.get("tunit", "s"))
        return series, Acquisition(_spacing(file), None, interval)
    if len(images) != len(series):  # tifffile leaves out those whose planes it cannot find
        by_name = {image.get("Name"): image for image in images}
        images = [by_name.get(each.name, images[0]) for each in series]
    taken = [_ome_acquisition(file, root, image) for image in images]
    kinds = [
        (each.shape, each.axes, each.dtype, how.spacing, how.optics)
        for each, how in zip(series, taken, strict=True)
    ]
    numbers = chosen_series(path, [each.name for each in series], kinds, name)
    return [series[k] for k in numbers], taken[numbers[0]]


def _ome_root(file: tifffile.TiffFile) -> ElementTree.Element:
    return ElementTree.fromstring(file.ome_metadata or "<none/>")


def named_files(file: tifffile.TiffFile) -> set[str]:
    """The files of the OME-TIFF set that this one belongs to."""
    uuids = _ome_root(file).findall(".//{*}UUID")
    return {name for uuid in uuids if (name := uuid.get("FileName"))}


def _ome_acquisition(
    file: tifffile.TiffFile, root: ElementTree.Element, image: ElementTree.Element
) -> Acquisition:
    pixels = image.findall("{*}Pixels")[0]
    interval = _seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    return Acquisition(_ome_spacing(pixels) or _spacing(file), ome.optics_in(root, image), interval)


def _seconds(amount: str | float | None, unit: str) -> float | None:
    return (number(amount) or 0) * SECONDS.get(unit, 0) or None


def _ome_spacing(pixels: ElementTree.Element) -> Spacing | None:
    unit = length_unit(pixels.get("PhysicalSizeXUnit", "um"))
    down, across, depth = (
        in_length_unit(
            float(pixels.get(f"PhysicalSize{axis}", 0)),
            pixels.get(f"PhysicalSize{axis}Unit", "um"),
            unit,
        )
        for axis in "YXZ"
    )
    return Spacing.of(down or across, across, unit, depth)


def _spacing(file: tifffile.TiffFile) -> Spacing | None:
    page, imagej = file.pages.first, file.imagej_metadata or {}
    name = str(imagej.get("unit") or RESOLUTION_UNITS.get(page.resolutionunit, ""))
    if not name or "XResolution" not in page.tags or min(page.resolution) <= 0:
        return None
    unit, (across, down) = length_unit(name), 1 / np.array(page.resolution)
    down = in_length_unit(down, str(imagej.get("yunit", name)), unit)
    depth = in_length_unit(abs(imagej.get("spacing", 0)), str(imagej.get("zunit", name)), unit)
    return Spacing.of(down, across, unit, depth)


def calibrated(image: Image, path: Path, file: tifffile.TiffFile) -> Image:
    """With the values that ImageJ shows. That is also how it stores signed ones."""
    imagej = file.imagej_metadata or {}
    unit = str(imagej.get("vunit", ""))
    image = replace(image, unit=None if unit.lower() in ("", "gray value") else unit)
    if "cf" not in imagej or image.color or image.values.dtype.kind == "f":
        return image
    if imagej["cf"] not in IMAGEJ_POLYNOMIALS:
        raise InputError(
            f"{path} has an ImageJ calibration that is no polynomial: convert it to 32-bit there"
        )
    terms = np.polynomial.Polynomial([imagej.get(f"c{k}", 0) for k in range(imagej["cf"] + 2)])
    return replace(image, values=converted(image.values, lambda x: terms(x).astype(np.float32)))


def with_mosaic(image: Image, page: tifffile.TiffPage) -> Image:
    is_bayer = page.tags.valueof("CFARepeatPatternDim", (2, 2)) == (2, 2)
    if page.photometric != tifffile.PHOTOMETRIC.CFA or not is_bayer:
        return image
    pattern = "".join(CFA_COLORS[k : k + 1] for k in page.tags.valueof("CFAPattern", b""))
    return replace(image, mosaic=True, pattern=pattern if len(pattern) == 4 else None)
