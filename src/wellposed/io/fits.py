"""FITS. Rows stay in the file's order, and its headers, with the sky coordinates, are kept."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wellposed.errors import InputError
from wellposed.io import marks
from wellposed.io.files import asking_for_a_name, check_size
from wellposed.io.image import Image

DISTORTIONS = ("WCSDVARR", "D2IMARR")
# Extensions that describe a picture, and are none.
ABOUT_THE_PICTURE = re.compile(
    r"ERR(ORS?)?|DQ|QUAL(ITY)?|(BAD|BP)?MASK|BPM|FLAGS?|UNCERT(AINTY)?|I?VAR(IANCE|_\w+)?|SIGMA"
    r"|STAT|WHT|WEIGHTS?|CTX|CON|SAMP|TIME|EXP(OSURE)?|AREA|PSF(IMAGE)?|WCSDVARR|D2IMARR"
)
# Keywords that belong to one array, and not to the observation.
OF_THE_ARRAY = re.compile(
    r"BUNIT|BAYERPAT|COLORTYP|WCSAXES|(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA)\d[A-Z]?"
    r"|(CD|PC|PV|PS)\d+_\d+[A-Z]?|[AB]P?_\w+"
)
STALE = ("BLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX")


class Extensions(NamedTuple):
    """The rest of a file, as far as an output keeps it."""

    primary: Any  # the header of a file with several images, unless the first of those is there
    headers: list[Any]  # one for each image, if there are several
    tables: list[Any]  # that the sky coordinates need


def read(path: Path, name: str | None = None) -> Image:
    from astropy.io import fits

    with fits.open(path, memmap=False) as file:
        units = _pictures(path, file, name)
        check_size(path, (len(units), *units[0].shape))
        values = units[0].data if len(units) == 1 else np.stack([unit.data for unit in units])
        headers = [_fresh(unit.header) for unit in units]
        primary = None if units[0] is file[0] else _fresh(file[0].header)
        header = headers[0] if primary is None else _inheriting(headers[0], primary)
        named = {value for each in headers for value in each["PS*_0*"].values()}
        tables = [unit.copy() for unit in file if unit.name in (*DISTORTIONS, *named)]
    extensions = Extensions(primary, headers if len(units) > 1 else [], tables)
    # Three planes are the colors of a frame that was demosaiced, and kept its header.
    pattern = str(header.get("BAYERPAT", header.get("COLORTYP", ""))).strip().upper()
    mosaic = sorted(pattern) == list("BGGR") and values.shape[:-2] != (3,)
    # Programs disagree on where the pattern of a shifted or a bottom-up frame starts.
    is_plain = not (header.get("XBAYROFF") or header.get("YBAYROFF"))
    is_plain &= header.get("ROWORDER", "TOP-DOWN") == "TOP-DOWN"
    image = Image(values, unit=header.get("BUNIT") or None, header=header, extensions=extensions)
    return replace(image, mosaic=mosaic, pattern=pattern if mosaic and is_plain else None)


def _pictures(path: Path, file: Any, name: str | None) -> list[Any]:
    """Those with the name or the number, or else all that are science images."""
    images = [u for u in file if u.is_image and len(u.shape) > 1 and 0 not in u.shape]
    if not images:
        kinds = ", ".join(dict.fromkeys(type(unit).__name__ for unit in file))
        raise InputError(f"{path} holds no image of two or more dimensions, but only {kinds}")
    if name is None:
        chosen = [unit for unit in images if unit.name == "SCI"]
        chosen = chosen or [u for u in images if not ABOUT_THE_PICTURE.fullmatch(u.name)] or images
    else:
        chosen = [unit for unit in images if name.upper() in (unit.name, str(file.index(unit)))]
    if len({unit.shape for unit in chosen}) != 1:
        names = [unit.name for unit in images]
        labels = [n if n and names.count(n) == 1 else None for n in names]
        pairs = zip(labels, images, strict=True)
        raise asking_for_a_name(path, [label or str(file.index(unit)) for label, unit in pairs])
    return chosen


def _fresh(header: Any) -> Any:
    header = header.copy(strip=True)
    for stale in STALE:
        header.remove(stale, ignore_missing=True)
    return header


def _inheriting(own: Any, primary: Any) -> Any:
    """By the INHERIT convention. Without that keyword, what describes the observation is kept."""
    header, inherits = own.copy(), own.get("INHERIT")
    if inherits is not False:
        cards = [c for c in primary.cards if inherits or not OF_THE_ARRAY.fullmatch(c.keyword)]
        header.extend(cards, unique=True)
    header.remove("INHERIT", ignore_missing=True)
    return header


def header_of_plane(image: Image, index: tuple[int, ...]) -> Any:
    """That of its own extension, with the coordinates of its place in a cube."""
    header = image.header
    if headers := image.extensions.headers:
        header, index = headers[index[0]], index[1:]
    header = header.copy()
    for axis, place in enumerate(reversed(index), 3):
        if f"CRPIX{axis}" in header:
            header[f"CRPIX{axis}"] -= place
    return header


def write(path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    from astropy.io import fits

    if image.color:
        raise InputError("FITS has no color images: write .tif or .png")
    primary, headers, tables = image.extensions or (None, [], [])
    if lead[:1] == (len(headers),):
        lead = lead[1:]
    else:
        primary, headers = None, [image.header]
    units = [(fits.ImageHDU, header) for header in headers]
    if primary is None:
        units[0] = fits.PrimaryHDU, headers[0]
    else:
        _marked(fits.PrimaryHDU(header=primary), image).writeto(path, "silentfix+ignore")
    planes = iter(planes)
    for kind, header in units:
        unit = kind(image.values, header)
        unit = _marked(unit, image) if kind is fits.PrimaryHDU else unit
        _stream(path, unit, lead, image, islice(planes, prod(lead)))
    if tables:
        with fits.open(path, "append") as file:
            for table in tables:
                file.append(table)


def _marked(primary: Any, image: Image) -> Any:
    primary.header["EXTEND"] = True
    primary.header["WELLPOSE"] = marks.signed(image.file_name), "the program that wrote this file"
    primary.header.add_history(f"{marks.SOFTWARE} {marks.as_text(image.settings)}")
    return primary


def _stream(
    path: Path, unit: Any, lead: tuple[int, ...], image: Image, planes: Iterable[np.ndarray]
) -> None:
    from astropy.io import fits

    unit.verify("silentfix+ignore")
    header, shape = unit.header, lead + image.values.shape
    header["NAXIS"] = len(shape)
    for axis, length in enumerate(shape[-3::-1], 3):
        header.set(f"NAXIS{axis}", length, after=f"NAXIS{axis - 1}")
    if image.unit and image.header is None:
        header["BUNIT"] = image.unit.encode("ascii", "replace").decode()
    if image.pattern and image.header is None:
        header.update(BAYERPAT=image.pattern, ROWORDER="TOP-DOWN")
    with fits.StreamingHDU(str(path), header) as stream:
        for plane in planes:
            stream.write(plane)


def software(path: Path) -> str:
    from astropy.io import fits

    return marks.if_signed(fits.getheader(path).get("WELLPOSE"), path.name)
