"""FITS. Rows stay in the file's order, and its header, with the sky coordinates, is kept."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import check_size
from wellposed.io.image import Image


def read(path: Path) -> Image:
    from astropy.io import fits

    with fits.open(path, memmap=False) as file:
        images = [unit for unit in file if unit.is_image and len(unit.shape) > 1]
        images = [unit for unit in images if unit.name == "SCI"] or images[:1]
        if len(images) != 1:
            raise InputError(f"{path} holds {len(images)} science images, not one")
        check_size(path, images[0].shape)
        values, header = images[0].data, images[0].header.copy(strip=True)
    if images[0] is not file[0]:
        header.extend(file[0].header, unique=True)
    for stale in ("BLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX"):
        header.remove(stale, ignore_missing=True)
    # Three planes are the colors of a frame that was demosaiced, and kept its header.
    pattern = str(header.get("BAYERPAT", header.get("COLORTYP", ""))).strip().upper()
    mosaic = sorted(pattern) == list("BGGR") and values.shape[:-2] != (3,)
    # Programs disagree on where the pattern of a shifted or a bottom-up frame starts.
    is_plain = not (header.get("XBAYROFF") or header.get("YBAYROFF"))
    is_plain &= header.get("ROWORDER", "TOP-DOWN") == "TOP-DOWN"
    image = Image(values, unit=header.get("BUNIT") or None, header=header, mosaic=mosaic)
    return replace(image, pattern=pattern if mosaic and is_plain else None)


def write(path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    from astropy.io import fits

    if image.color:
        raise InputError("FITS has no color images: write .tif or .png")
    unit = fits.PrimaryHDU(image.values, image.header)
    unit.verify("silentfix+ignore")
    header, shape = unit.header, lead + image.values.shape
    header["NAXIS"] = len(shape)
    for axis, length in enumerate(shape[-3::-1], 3):
        header.set(f"NAXIS{axis}", length, after=f"NAXIS{axis - 1}")
    if image.unit:
        header["BUNIT"] = image.unit
    if image.pattern and image.header is None:
        header.update(BAYERPAT=image.pattern, ROWORDER="TOP-DOWN")
    with fits.StreamingHDU(str(path), header) as stream:
        for plane in planes:
            stream.write(plane)
