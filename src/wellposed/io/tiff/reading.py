"""A TIFF's planes, in the order that its metadata gives them."""

import math
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from wellposed.errors import InputError
from wellposed.io import marks
from wellposed.io.files import TIFF_SUFFIXES, Lazy, check_size, reading
from wellposed.io.image import Image
from wellposed.io.tiff import metadata, samples

BYTE_ORDERS: dict[str, Any] = {"<": "little", ">": "big"}


class Planes(NamedTuple):
    shape: tuple[int, ...]
    axes: str
    parts: list[Any]  # the series, or if those would lose the file's order, the pages


def read(path: Path, name: str | None = None) -> Image:
    with tifffile.TiffFile(path) as file:
        series, acquisition = metadata.chosen(path, file, name)
        page = file.pages.first if name is None else series[0].keyframe
        image = _pixels(path, name, file, page, _planes(path, file, series))
        image = metadata.calibrated(image, path, file)
        image = metadata.with_mosaic(replace(image, **acquisition._asdict()), page)
        image = replace(image, inverted=page.photometric == PHOTOMETRIC.MINISWHITE)
        if page.photometric not in samples.LAB:
            image = image.with_profile(page.iccprofile)
        if marks.is_ours(page.software):
            image = replace(image, white=page.tags.valueof(metadata.WHITE_TAG))
        return image.upright(page.tags.valueof("Orientation", 1))


def _planes(path: Path, file: tifffile.TiffFile, parts: list[Any]) -> Planes:
    if len(parts) > 1 and parts[0].kind == "generic":  # which sorts pages by their compression
        parts = [page.aspage() for page in file.pages if not page.aspage().is_reduced]
    elif file.is_ome:
        _check_whole(path, file, parts)
    if len({(part.shape, part.dtype) for part in parts}) > 1:
        raise InputError(f"{path} holds images of different shapes or types: save one series alone")
    # Positions have a series each, and so do pages that were written one at a time.
    count = (len(parts),) * (len(parts) > 1)
    _check_length(path, file, math.prod(count + parts[0].shape))
    return Planes(count + parts[0].shape, "Q" * len(count) + parts[0].axes, parts)


def _check_length(path: Path, file: tifffile.TiffFile, values: int) -> None:
    """tifffile gives the pages that it can reach. The last of a whole file points to no other."""
    stated = (file.imagej_metadata or {}).get("images", 0) * file.pages.first.size
    file.filehandle.seek(file.pages.next_page_offset or 0)
    following = int.from_bytes(
        file.filehandle.read(file.tiff.offsetsize), BYTE_ORDERS[file.byteorder]
    )
    if values < stated or following >= file.filehandle.size:
        raise InputError(f"{path} is truncated: it ends before its last page")


def _check_whole(path: Path, file: tifffile.TiffFile, series: Sequence[Any]) -> None:
    """tifffile reads the planes that it cannot find as zeros."""
    if any(page is None for each in series for page in each):
        named = metadata.named_files(file)
        gone = sorted(name for name in named if not (path.parent / name).is_file())
        cause = f"{gone[0]} is missing" if gone else "was the acquisition stopped?"
        raise InputError(f"{path} lacks some of the planes that its OME metadata lists: {cause}")


def without_companions(paths: Sequence[Path]) -> list[Path]:
    """Each file of an OME-TIFF set reads as the whole set, so the first stands for all."""
    tiffs = [path for path in paths if path.suffix.lower() in TIFF_SUFFIXES]
    covered: set[Path] = set()
    for path in tiffs:
        if path not in covered:
            # A file that is damaged is named when its turn comes.
            with suppress(InputError), reading(path), tifffile.TiffFile(path) as file:
                if not file.is_ome:  # then the thousands that may follow need not be opened
                    break
                if any(series.is_multifile for series in file.series):
                    covered |= {path.parent / name for name in metadata.named_files(file)} - {path}
    return [path for path in paths if path not in covered]


def _pixels(
    path: Path, name: str | None, file: tifffile.TiffFile, page: tifffile.TiffPage, planes: Planes
) -> Image:
    shape, axes, parts = planes
    if page.photometric == PHOTOMETRIC.SEPARATED:
        raise InputError(f"{path} is CMYK: convert it to RGB")
    # ImageJ keeps a gray image's display colors as a palette.
    palette = page.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej
    plain = not (palette or "S" in axes or len(page.shape) > 2)
    check_size(path, shape, in_memory=not plain)
    is_one = len(parts) == 1 and isinstance(parts[0], tifffile.TiffPageSeries)
    if plain and is_one and not parts[0].is_multifile and (offset := parts[0].dataoffset):
        mapped = np.memmap(path, file.byteorder + parts[0].dtype.char, "r", offset, shape)
        image = Image(Lazy.raw(path, mapped))
    elif plain and len(shape) > 2 and len(_pages(parts)) == math.prod(shape[:-2]):
        image = Image(_by_page(path, name, shape, parts[0].dtype))
    elif palette:
        colors = [pages[k].aspage().colormap.T[pages[k].asarray()] for pages, k in _pages(parts)]
        image = Image(np.reshape(colors, (*shape, 3)), color=True)
    else:
        values = np.stack([part.asarray() for part in parts]).reshape(shape)
        image = Image(values)
        if "S" in axes and samples.has_bands(page):
            image = Image(np.moveaxis(values, axes.index("S"), -3))
            axes = axes.replace("S", "")[:-2] + "CYX"
        elif "S" in axes:
            image = samples.interpreted(np.moveaxis(values, axes.index("S"), -1), page)
    lead = axes.replace("S", "")[:-2]
    is_known = len(set(lead) & set("TZC")) == len(lead.removeprefix("Q")) > 0
    is_known |= file.is_ome and lead == "Q" and len(parts) > 1
    return replace(image, axes=lead if is_known else None)


def _pages(parts: Sequence[Any]) -> list[tuple[Any, int]]:
    """A sequence and an index for each, so that none is parsed before it is read."""
    sequences = [part if isinstance(part, tifffile.TiffPageSeries) else [part] for part in parts]
    return [(sequence, k) for sequence in sequences for k in range(len(sequence))]


def _by_page(path: Path, name: str | None, shape: tuple[int, ...], dtype: np.dtype) -> Lazy:
    file = tifffile.TiffFile(path)
    series, _ = metadata.chosen(path, file, name)
    pages = _pages(_planes(path, file, series).parts)

    def plane(number: int) -> np.ndarray:
        sequence, k = pages[number]
        with warnings.catch_warnings(action="ignore"):  # that another file of the set is reopened
            return sequence[k].asarray()

    weakref.finalize(plane, file.close)
    return Lazy.of_frames(path, shape, dtype, len(shape) - 2, plane)
