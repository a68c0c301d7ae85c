"""TIFF in the dialect that keeps the most of an image: OME by its name, ImageJ's, or plain."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from wellposed.io import marks
from wellposed.io.curves import profile_for
from wellposed.io.image import Image
from wellposed.io.tiff.metadata import CFA_COLORS, SETTINGS_TAG, WHITE_TAG

LARGEST_CLASSIC = 2**32 - 2**26  # bytes; beyond it, BigTIFF


def write(path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    first = image.samples()
    big = first.nbytes * math.prod(lead) > LARGEST_CLASSIC
    axes = image.axes if image.axes and len(image.axes) == len(lead) else "TZC"[-1 - len(lead) : -1]
    suits_imagej = first.ndim == 2 and first.dtype == np.float32 and not big and not image.mosaic
    suits_imagej &= len(axes) == len(lead) and list(axes) == sorted(axes, key="TZC".index)
    has_odd_unit = image.spacing is not None and image.spacing.unit not in ("inch", "cm")
    if ".ome." in path.name.lower() and not image.mosaic:
        options = _as_ome(image, axes if len(axes) == len(lead) else "TZC"[-len(lead) :])
    elif suits_imagej and (image.axes or has_odd_unit or image.unit or image.interval):
        options = _as_imagej(image, axes)
    else:
        options = _as_plain(image)
    options |= {"software": marks.SOFTWARE, "extratags": _extra_tags(image)}
    if image.mosaic:
        with tifffile.TiffWriter(path, bigtiff=big, ome=False) as file:
            for plane in planes:  # tifffile takes the pages of a mosaic only one by one
                file.write(plane, photometric="cfa", **options)
        return
    profile = image.profile
    if profile is None and (image.srgb or image.gamma):
        profile = profile_for(None if image.srgb else image.gamma, image.color)
    tifffile.imwrite(
        path,
        iter(planes),
        shape=lead + first.shape,
        dtype=first.dtype,
        bigtiff=big,
        photometric="rgb" if image.color else "miniswhite" if image.inverted else "minisblack",
        planarconfig="contig" if first.ndim > 2 else None,
        extrasamples=None if image.alpha is None else ["unassalpha"],
        iccprofile=profile,
        **options,
    )


def _as_ome(image: Image, axes: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": axes + "YX" + "S" * (image.samples().ndim > 2)}
    if spacing := image.spacing and image.spacing.in_unit("um"):  # OME's default unit
        metadata |= {"PhysicalSizeX": spacing.across, "PhysicalSizeY": spacing.down}
        metadata |= {"PhysicalSizeZ": spacing.depth} if spacing.depth else {}
    metadata |= {"TimeIncrement": image.interval} if image.interval else {}
    return {"ome": True, "metadata": metadata}


def _as_imagej(image: Image, axes: str) -> dict[str, Any]:
    metadata = {"axes": axes + "YX", "finterval": image.interval, "vunit": _ascii(image.unit)}
    resolution = None
    if spacing := image.spacing:
        resolution = 1 / spacing.across, 1 / spacing.down
        metadata |= {"unit": _ascii(spacing.unit), "spacing": spacing.depth}
    stated = {name: value for name, value in metadata.items() if value}
    return {"imagej": True, "metadata": stated, "resolution": resolution}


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
