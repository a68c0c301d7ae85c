"""TIFF in the dialect that keeps the most of an image: ImageJ's, OME, or plain."""

import math
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from wellposed.io import marks
from wellposed.io.curves import profile_for
from wellposed.io.image import Image
from wellposed.io.tiff import ome
from wellposed.io.tiff.metadata import CFA_COLORS, SETTINGS_TAG, WHITE_TAG

LARGEST_CLASSIC = 2**32 - 2**26  # bytes; beyond it, BigTIFF


def write(path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    first = image.samples()
    big = first.nbytes * math.prod(lead) > LARGEST_CLASSIC
    is_stated = image.axes is not None and len(image.axes) == len(lead)
    guessed = "TZC"[-1 - len(lead) : -1] if len(lead) < 3 else "TZC".rjust(len(lead), "Q")
    axes = str(image.axes) if is_stated else guessed
    suits_imagej = first.ndim == 2 and first.dtype == np.float32 and not big
    suits_imagej &= axes == "".join(axis for axis in "TZC" if axis in axes)
    has_odd_unit = image.spacing is not None and image.spacing.unit not in ("inch", "cm")
    has_steps = is_stated or image.interval or (lead and image.spacing and image.spacing.depth)
    options: dict[str, Any] = {"software": marks.SOFTWARE, "extratags": _extra_tags(image)}
    # A file has one series or several, and a series has this shape.
    dialect, shape = {}, lead
    if image.mosaic:  # tifffile takes its pages only one by one
        options, shape = options | _as_plain(image), ()
    elif ".ome." in path.name.lower() or (has_steps and not suits_imagej):
        options, shape = options | _as_ome(image, axes.lstrip("Q")), lead[axes.count("Q") :]
        dialect = {"ome": True}
    elif suits_imagej and (has_steps or has_odd_unit or image.unit):
        options, dialect = options | _as_imagej(image, axes), {"imagej": True}
    else:
        options |= _as_plain(image)

    planes, count = iter(planes), math.prod(shape)
    with tifffile.TiffWriter(path, bigtiff=big, **{"ome": False} | dialect) as file:  # type: ignore[arg-type]
        for _ in range(math.prod(lead) // count):
            series = islice(planes, count) if shape else next(planes)
            file.write(
                series, shape=shape + first.shape, dtype=first.dtype, **options, **_look(image)
            )
    if image.optics and "ome" in dialect:
        tifffile.tiffcomment(path, ome.with_optics(str(tifffile.tiffcomment(path)), image.optics))


def _look(image: Image) -> dict[str, Any]:
    if image.mosaic:
        return {"photometric": "cfa"}
    profile = image.profile
    if profile is None and (image.srgb or image.gamma):
        profile = profile_for(None if image.srgb else image.gamma, image.color)
    return {
        "photometric": "rgb" if image.color else "miniswhite" if image.inverted else "minisblack",
        "planarconfig": "contig" if image.color or image.alpha is not None else None,
        "extrasamples": None if image.alpha is None else ["unassalpha"],
        "iccprofile": profile,
    }


def _as_ome(image: Image, axes: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": axes + "YX" + "S" * (image.samples().ndim > 2)}
    if spacing := image.spacing_in("um"):  # OME's default unit
        metadata |= {"PhysicalSizeX": spacing.across, "PhysicalSizeY": spacing.down}
        metadata |= {"PhysicalSizeZ": spacing.depth} if spacing.depth else {}
    metadata |= {"TimeIncrement": image.interval} if image.interval else {}
    return {"metadata": metadata}


def _as_imagej(image: Image, axes: str) -> dict[str, Any]:
    metadata = {"axes": axes + "YX", "finterval": image.interval, "vunit": _ascii(image.unit)}
    resolution = None
    if spacing := image.spacing:
        resolution = 1 / spacing.across, 1 / spacing.down
        metadata |= {"unit": _ascii(spacing.unit), "spacing": spacing.depth}
    stated = {name: value for name, value in metadata.items() if value}
    return {"metadata": stated, "resolution": resolution}


def _as_plain(image: Image) -> dict[str, Any]:
    options: dict[str, Any] = {"metadata": {"vunit": _ascii(image.unit)}} if image.unit else {}
    spacing = image.spacing
    if spacing and spacing.per(unit := "inch" if spacing.unit == "inch" else "cm"):
        options |= {"resolution": spacing.per(unit), "resolutionunit": 2 + (unit == "cm")}
    return options


def _ascii(text: str | None) -> str | None:
    return text and text.encode("ascii", "replace").decode()


def _extra_tags(image: Image) -> list[tuple]:
    tags: list[tuple] = [(SETTINGS_TAG, "s", 0, marks.as_text(image.settings), True)]
    if image.white:
        tags.append((WHITE_TAG, "d", 1, image.white, True))
    if image.mosaic:
        tags.append(("CFARepeatPatternDim", "H", 2, (2, 2), False))
    if image.pattern:
        tags.append(("CFAPattern", "B", 4, bytes(map(CFA_COLORS.index, image.pattern)), False))
    return tags


def software(path: Path) -> str:
    with tifffile.TiffFile(path) as file:
        return file.pages.first.software
