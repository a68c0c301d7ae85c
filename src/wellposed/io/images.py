"""The tables of formats: images are read and written at their full depth, in their own units."""

import logging
import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wellposed.errors import InputError
from wellposed.io import arrays, dicom, fits, hdf5, marks, microscopes, mrc, pictures, tiff
from wellposed.io.files import (
    FITS_SUFFIXES,
    HDF5_SUFFIXES,
    PACKED_FITS_SUFFIXES,
    TIFF_SUFFIXES,
    check_size,
    reading,
    split_name,
    suffix_of,
)
from wellposed.io.image import Image
from wellposed.storage import atomic

log = logging.getLogger(__name__)

Write = Callable[[Path, Image, tuple[int, ...], Iterable[np.ndarray]], None]


class Writer(NamedTuple):
    write: Write  # gets the first plane as an `Image`, the stack's shape, and every plane's samples
    software: Callable[[Path], str] | None  # reads who wrote a file, if the format can say that
    has_alpha: bool = False


READERS: dict[str, Callable[..., Image]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg"), pictures.read),
    **dict.fromkeys(TIFF_SUFFIXES, tiff.read),
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mat": arrays.read_mat,
    **dict.fromkeys(HDF5_SUFFIXES, hdf5.read),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), dicom.read),
    **dict.fromkeys(FITS_SUFFIXES + PACKED_FITS_SUFFIXES, fits.read),
    **dict.fromkeys(mrc.SUFFIXES, mrc.read),
    **dict.fromkeys(microscopes.FORMATS, microscopes.read),
}
WRITERS = {
    ".png": Writer(pictures.write_png, pictures.software, has_alpha=True),
    **dict.fromkeys(TIFF_SUFFIXES, Writer(tiff.write, tiff.software, has_alpha=True)),
    ".npy": Writer(arrays.write_npy, None),
    **dict.fromkeys((".h5", ".hdf5"), Writer(hdf5.write, hdf5.software)),
    ".dcm": Writer(dicom.write, dicom.software),
    **dict.fromkeys(FITS_SUFFIXES, Writer(fits.write, fits.software)),
    **dict.fromkeys((".mrc", ".mrcs"), Writer(mrc.write, mrc.software)),
}


def reader(path: Path) -> Callable[..., Image] | None:
    """By the suffix. Scanners give DICOM files none, or a number."""
    if suffix_of(path) in READERS or not path.is_file() or path.name == "DICOMDIR":
        return READERS.get(suffix_of(path))
    from pydicom.misc import is_dicom

    return dicom.read if is_dicom(path) else None


def has_our_mark(path: Path) -> bool:
    """Whether an image's file says that wellposed wrote it."""
    writer = WRITERS.get(suffix_of(path))
    if writer is None or writer.software is None:
        return False
    with suppress(InputError), reading(path), warnings.catch_warnings(action="ignore"):
        return marks.is_ours(writer.software(path))
    return False


def _open(source: str | Path) -> Image:
    path, name = split_name(source)
    with reading(path):
        if (read := reader(path)) is None:
            raise InputError(f"{path}: the formats that can be read are {', '.join(READERS)}")
        if not path.stat().st_size:
            raise InputError(f"{path} is empty")
        return read(path) if name is None else read(path, name)


def read_array(source: str | Path) -> np.ndarray:
    """Of any shape."""
    check_size(Path(source), (values := _open(source).values).shape)
    return values[()]


def open_image(source: str | Path) -> Image:
    """An image whose values may stay in the file until they are indexed."""
    path, image = Path(source), _open(source)
    values = image.values
    if values.ndim < 2 or values.dtype.kind not in "biuf" or 0 in values.shape:
        raise InputError(f"{path} holds {values.dtype} {values.shape}, not an image")
    check_size(path, values.shape, in_memory=False)
    return image


def read_image(source: str | Path) -> Image:
    """A file's `values`, with what it says of them. FILE:NAME picks one array of several."""
    image = open_image(source)
    check_size(Path(source), image.values.shape)
    return image.plane(())


def check_writable(path: Path, lead: tuple[int, ...] = (), like: Image | None = None) -> None:
    if path.suffix.lower() not in WRITERS:
        raise InputError(
            f"{path}: the formats that can be written are {', '.join(WRITERS)}, or a FOLDER/"
        )
    if path.suffix.lower() == ".png" and math.prod(lead) > 1:
        raise InputError(f"{path}: a PNG holds one image, not {math.prod(lead)}; write .tif")
    if path.suffix.lower() == ".dcm" and like is not None:
        dicom.check_source(like, lead)


def write_image(
    path: str | Path, values: np.ndarray, like: Image | None = None, *, scratch: Path | None = None
) -> None:
    """Write values that have the units, channels and pixel size of the image `like`.

    PNG and DICOM round and clip. PNG takes the bit depth of `like`; for other sources it is 16-bit,
    from 0 to 1, or from the minimum to the maximum if the values do not roughly span that.
    """
    path, like = Path(path), like or Image.bare(values)
    is_rare_type = values.dtype.name in ("bool", "float16", "int64", "uint64")
    if is_rare_type or path.suffix.lower() in FITS_SUFFIXES:
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    white = like.white or (like.full_scale if like.curve and values.dtype.kind == "f" else None)
    image = replace(like, values=values, white=white)
    if path.suffix.lower() == ".png":
        image = _quantized(path, image, like)
    write_planes(path, image.lead, map(image.plane, np.ndindex(image.lead)), scratch)


def write_planes(
    path: Path, lead: tuple[int, ...], planes: Iterable[Image], scratch: Path | None = None
) -> None:
    """Write a stack of shape `lead` without holding it."""
    check_writable(path, lead)
    writer, remaining = WRITERS[path.suffix.lower()], iter(planes)
    first = replace(next(remaining), file_name=path.name)

    def samples(plane: Image) -> np.ndarray:
        """In the first plane's type, and with alpha if that has it."""
        if not writer.has_alpha or first.alpha is None:
            return plane.values.astype(first.values.dtype, copy=False)
        if plane.alpha is None:
            plane = replace(plane, alpha=np.full_like(first.alpha, first.alpha.max()))
        return plane.samples().astype(first.values.dtype, copy=False)

    with atomic(path, scratch) as partial:
        writer.write(partial, first, lead, map(samples, chain([first], remaining)))


def _quantized(path: Path, image: Image, like: Image) -> Image:
    values, alpha, dtype = image.values, image.alpha, like.values.dtype.newbyteorder("=")
    if like.white in (255, 65535):
        dtype = np.min_scalar_type(int(like.white))
    elif like.full_scale > 1 and like.inverted:  # which a PNG cannot say
        values = like.full_scale - values
    elif like.full_scale == 1:
        dtype, low, high = np.dtype(np.uint16), float(values.min()), float(values.max())
        if like.unit is None and low > -0.5 and 0.05 < high < 1.5:
            low, high = 0, 1
        low, high = (high, low) if like.inverted else (low, high)
        log.info("%s maps %.6g to black and %.6g to white; .tif keeps values", path, low, high)
        values = (values - low) / (high - low or 1) * 65535
        alpha = None if alpha is None else alpha * 65535
    values, white = values.round(), np.iinfo(dtype).max
    if clipped := np.count_nonzero((values < 0) | (values > white)):
        log.info("%s clips %d values that a PNG cannot hold; .tif keeps them", path, clipped)
    return replace(image, values=values.clip(0, white, out=values).astype(dtype), alpha=alpha)
