"""The tables of formats: images are read and written at their full depth, in their own units."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io import arrays, dicom, fits, pictures, tiff
from wellposed.io.files import HDF5_SUFFIXES, check_size, reading, split_name
from wellposed.io.image import Image
from wellposed.storage import atomic

log = logging.getLogger(__name__)

FITS_SUFFIXES = (".fits", ".fit", ".fts")
READERS: dict[str, Callable[..., Image]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg"), pictures.read),
    **dict.fromkeys((".tif", ".tiff"), tiff.read),
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mat": arrays.read_mat,
    **dict.fromkeys(HDF5_SUFFIXES, arrays.read_hdf5),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), dicom.read),
    **dict.fromkeys((*FITS_SUFFIXES, ".fz"), fits.read),
}
# A writer gets the first plane as an `Image`, the stack's shape, and every plane's samples.
WRITERS: dict[str, Callable[[Path, Image, tuple[int, ...], Iterable[np.ndarray]], None]] = {
    ".png": pictures.write_png,
    **dict.fromkeys((".tif", ".tiff"), tiff.write),
    ".npy": arrays.write_npy,
    **dict.fromkeys((".h5", ".hdf5"), arrays.write_hdf5),
    **dict.fromkeys(FITS_SUFFIXES, fits.write),
}


def reader(path: Path) -> Callable[..., Image] | None:
    """By the suffix. Scanners give DICOM files none, or a number."""
    if path.suffix.lower() in READERS or not path.is_file() or path.name == "DICOMDIR":
        return READERS.get(path.suffix.lower())
    from pydicom.misc import is_dicom

    return dicom.read if is_dicom(path) else None


def _open(source: str | Path) -> Image:
    path, name = split_name(source)
    with reading(path):
        if (read := reader(path)) is None:
            raise InputError(f"{path}: the formats that can be read are {', '.join(READERS)}")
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


def check_writable(path: Path, lead: tuple[int, ...] = ()) -> None:
    if path.suffix.lower() not in WRITERS:
        raise InputError(
            f"{path}: the formats that can be written are {', '.join(WRITERS)}, or a FOLDER/"
        )
    if path.suffix.lower() == ".png" and math.prod(lead) > 1:
        raise InputError(f"{path}: a PNG holds one image, not {math.prod(lead)}; write .tif")


def write_image(
    path: str | Path, values: np.ndarray, like: Image | None = None, *, scratch: Path | None = None
) -> None:
    """Write values that have the units, channels and pixel size of the image `like`.

    Only PNG rounds and clips. It takes the bit depth of `like`; for other sources it is 16-bit,
    from 0 to 1, or from the minimum to the maximum if the values do not roughly span that.
    """
    path, like = Path(path), like or Image(values, color=values.ndim > 2 and values.shape[-1] == 3)
    image = replace(like, values=values)
    if path.suffix.lower() == ".png":
        image = _quantized(path, image, like)
    write_planes(path, image.lead, map(image.plane, np.ndindex(image.lead)), scratch)


def write_planes(
    path: Path, lead: tuple[int, ...], planes: Iterable[Image], scratch: Path | None = None
) -> None:
    """Write a stack of shape `lead` without holding it."""
    check_writable(path, lead)
    write, remaining = WRITERS[path.suffix.lower()], iter(planes)
    first, has_alpha = next(remaining), write in (pictures.write_png, tiff.write)
    samples = (
        plane.samples() if has_alpha else plane.values for plane in chain([first], remaining)
    )
    with atomic(path, scratch) as partial:
        write(partial, first, lead, samples)


def _quantized(path: Path, image: Image, like: Image) -> Image:
    values, alpha, dtype = image.values, image.alpha, like.values.dtype.newbyteorder("=")
    if like.full_scale == 1:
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
