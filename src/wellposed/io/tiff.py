"""TIFF, with ImageJ's and OME's metadata."""

import math
import weakref
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from wellposed.errors import InputError
from wellposed.io.files import Lazy, check_size
from wellposed.io.image import Image, Spacing, length_unit
from wellposed.io.srgb import has_srgb_curve, srgb_profile

LARGEST_CLASSIC = 2**32 - 2**26  # bytes; beyond it, BigTIFF
CFA_COLORS = "RGBCMYW"  # by their numbers in TIFF/EP


def read(path: Path) -> Image:
    file = tifffile.TiffFile(path)
    try:
        page, image = file.pages.first, _pixels(path, file)
        profile = page.iccprofile
        image = replace(
            image, spacing=_spacing(file), srgb=has_srgb_curve(profile), profile=profile
        )
        is_bayer = page.tags.valueof("CFARepeatPatternDim", (2, 2)) == (2, 2)
        if page.photometric == tifffile.PHOTOMETRIC.CFA and is_bayer:
            colors = [CFA_COLORS[k : k + 1] for k in page.tags.valueof("CFAPattern", b"")]
            pattern = "".join(colors)
            image = replace(image, mosaic=True, pattern=pattern if len(pattern) == 4 else None)
        return image.upright(page.tags.valueof("Orientation", 1))
    finally:
        file.close()


def _pixels(path: Path, file: tifffile.TiffFile) -> Image:
    page = file.pages.first
    parts = [series for series in file.series if not series.keyframe.is_reduced] or file.series
    if len({part.shape for part in parts}) > 1:
        raise InputError(f"{path} holds images of different shapes: save one series alone")
    # A stack that was written one page at a time has a series for each.
    shape = (len(parts),) * (len(parts) > 1) + parts[0].shape
    axes, kind = "Q" * (len(parts) > 1) + parts[0].axes, page.photometric
    if kind == tifffile.PHOTOMETRIC.SEPARATED:
        raise InputError(f"{path} is CMYK: convert it to RGB")
    # ImageJ keeps a gray image's display colors as a palette.
    palette = kind == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej
    negative = kind == tifffile.PHOTOMETRIC.MINISWHITE and parts[0].dtype.kind in "bu"
    plain = not (palette or negative or "S" in axes or len(page.shape) > 2)
    check_size(path, shape, in_memory=not plain)
    if plain and len(parts) == 1 and (offset := parts[0].dataoffset) is not None:
        mapped = np.memmap(path, file.byteorder + parts[0].dtype.char, "r", offset, shape)
        image = Image(Lazy.raw(path, mapped))
    elif plain and len(shape) > 2 and len(file.pages) == math.prod(shape[:-2]):
        image = Image(_by_page(path, shape, parts[0].dtype))
    else:
        values = np.stack([part.asarray() for part in parts]).reshape(shape)
        image = Image(~values if negative else values)
        if palette and page.colormap is not None:
            image = Image(page.colormap.T[values], color=True)
        elif "S" in axes:
            image = Image.with_samples(np.moveaxis(values, axes.index("S"), -1))
    lead = axes.replace("S", "")[:-2]
    return replace(image, axes=lead if lead and set(lead) <= set("TZC") else None)


def _by_page(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Lazy:
    file, rank = tifffile.TiffFile(path), len(shape) - 2
    numbers = np.arange(math.prod(shape[:rank])).reshape(shape[:rank])

    def read(index: tuple[Any, ...]) -> np.ndarray:
        chosen = numbers[index[:rank]]
        pages = [file.pages[int(k)].asarray()[index[rank:]].copy() for k in np.ravel(chosen)]
        return np.reshape(pages, np.shape(chosen) + pages[0].shape)

    lazy = Lazy(path, shape, dtype, read, seekable=False)
    weakref.finalize(lazy, file.close)
    return lazy


def _spacing(file: tifffile.TiffFile) -> Spacing | None:
    pixels = file.is_ome and ElementTree.fromstring(file.ome_metadata or "").find(".//{*}Pixels")
    if isinstance(pixels, ElementTree.Element) and "PhysicalSizeX" in pixels.attrib:
        down, across, depth = (float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "YXZ")
        unit = length_unit(pixels.get("PhysicalSizeXUnit", "um"))
        return Spacing(down or across, across, unit, depth or None)
    page, imagej = file.pages.first, file.imagej_metadata or {}
    name = imagej.get("unit") or {2: "inch", 3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit)
    if not name or "XResolution" not in page.tags or min(page.resolution) <= 0:
        return None
    across, down = page.resolution
    return Spacing(1 / down, 1 / across, length_unit(str(name)), imagej.get("spacing"))


def write(path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    first, spacing = image.samples(), image.spacing
    big = first.nbytes * math.prod(lead) > LARGEST_CLASSIC
    axes = image.axes if image.axes and len(image.axes) == len(lead) else "TZC"[-1 - len(lead) : -1]
    options: dict[str, Any] = {}
    imagej = first.ndim == 2 and first.dtype == np.float32 and not big and len(axes) == len(lead)
    imagej &= list(axes) == sorted(axes, key="TZC".index) and not image.mosaic
    if imagej and (image.axes or (spacing and spacing.unit not in ("inch", "cm"))):
        options = {"imagej": True, "metadata": {"axes": axes + "YX"}}
        if spacing:
            options["resolution"] = (1 / spacing.across, 1 / spacing.down)
            options["metadata"]["unit"] = spacing.unit.encode("ascii", "replace").decode()
            options["metadata"] |= {"spacing": spacing.depth} if spacing.depth else {}
    elif spacing and spacing.per(unit := "inch" if spacing.unit == "inch" else "cm"):
        options = {"resolution": spacing.per(unit), "resolutionunit": 2 + (unit == "cm")}
    if image.unit:
        options.setdefault("metadata", {})["vunit"] = image.unit.encode("ascii", "replace").decode()
    if image.mosaic:
        options["extratags"] = _mosaic_tags(image.pattern)
        with tifffile.TiffWriter(path, bigtiff=big) as file:
            for plane in planes:  # tifffile takes the pages of a mosaic only one by one
                file.write(plane, photometric="cfa", **options)
        return
    tifffile.imwrite(
        path,
        iter(planes),
        shape=lead + first.shape,
        dtype=first.dtype,
        bigtiff=big,
        photometric="rgb" if image.color else "miniswhite" if image.inverted else "minisblack",
        planarconfig="contig" if first.ndim > 2 else None,
        extrasamples=None if image.alpha is None else ["unassalpha"],
        iccprofile=image.profile or (srgb_profile() if image.srgb else None),
        **options,
    )


def _mosaic_tags(pattern: str | None) -> list[tuple]:
    tags: list[tuple] = [("CFARepeatPatternDim", "H", 2, (2, 2), False)]
    if pattern:
        tags.append(("CFAPattern", "B", 4, bytes(map(CFA_COLORS.index, pattern)), False))
    return tags
