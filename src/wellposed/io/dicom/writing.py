"""A result as a DICOM image that is derived from its source."""

import copy
import hashlib
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io import marks
from wellposed.io.dicom.order import dataset
from wellposed.io.dicom.reading import frames_of, rescale_of
from wellposed.io.image import Image

log = logging.getLogger(__name__)

# What described the source's own pixels.
STALE = (
    "PixelPaddingValue",
    "PixelPaddingRangeLimit",
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "IconImageSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "DigitalSignaturesSequence",
)


def check_source(image: Image, lead: tuple[int, ...]) -> None:
    file = image.dicom
    if file is None:
        raise InputError("DICOM is written only from DICOM, whose header it needs: write .tif")
    if math.prod(lead) < (frames := int(file.get("NumberOfFrames") or 1)):
        raise InputError("the frames of one DICOM file are written to one file, as in -o out.dcm")
    if math.prod(lead) > frames:
        raise InputError("a DICOM series is written to a FOLDER/, with --format dcm")
    if file.BitsAllocated not in (8, 16) or file.get("ModalityLUTSequence"):
        raise InputError("DICOM is written only with 8 or 16 bits and a linear scale: write .tif")


def write(path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    """In the source's bit depth and scale, which its kind of image may prescribe."""
    import pydicom

    check_source(image, lead)
    file = pydicom.Dataset(copy.deepcopy(dict(image.dicom.items())))
    is_implicit, is_little = image.dicom.original_encoding
    file.set_original_encoding(is_implicit, is_little, image.dicom.original_character_set)
    frames = frames_of(file, math.prod(lead))
    bits = file.BitsStored
    dtype = np.dtype(f"{'ui'[file.PixelRepresentation]}{file.BitsAllocated // 8}")
    if file.PhotometricInterpretation == "PALETTE COLOR":  # whose colors may have more bits
        bits = file.RedPaletteColorLookupTableDescriptor[2]
        dtype = np.dtype(f"u{bits // 8}")
    stored = [_stored(*pair, dtype, bits) for pair in zip(planes, frames, strict=True)]
    for element in list(file):
        if element.keyword in STALE or "PaletteColorLookupTable" in element.keyword:
            del file[element.tag]
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    kind = "RGB" if image.color else file.PhotometricInterpretation
    pixels = np.stack(stored) if len(stored) > 1 else stored[0]
    file.set_pixel_data(pixels, kind, bits, generate_instance_uid=False)
    settings = marks.as_text(image.settings)
    _derive(file, settings)
    file.DerivationDescription = f"{marks.signed(image.file_name)} {settings}"[:1024]
    pydicom.dcmwrite(path, file, enforce_file_format=True)


def _stored(values: np.ndarray, frame: Any, dtype: np.dtype, bits: int) -> np.ndarray:
    slope, intercept = rescale_of(frame)
    low = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
    exact = np.rint((values - intercept) / slope)
    stored = exact.clip(low, low + 2**bits - 1)
    if (stored != exact).any():
        log.info("DICOM clips the values that its %d bits cannot hold; .tif keeps them", bits)
    return stored.astype(dtype)


def _derive(file: Any, settings: str) -> None:
    """The same source and settings give the same UIDs, so a run that resumes makes one series."""
    import pydicom

    source = pydicom.Dataset()
    source.ReferencedSOPClassUID = file.SOPClassUID
    source.ReferencedSOPInstanceUID = file.SOPInstanceUID
    file.SourceImageSequence = [source]
    pixels = hashlib.sha256(file.PixelData).hexdigest()
    for name, content in {"SeriesInstanceUID": "", "SOPInstanceUID": pixels}.items():
        sources = [name, str(file.get(name)), marks.SOFTWARE, settings, content]
        setattr(file, name, pydicom.uid.generate_uid(entropy_srcs=sources))
    file.ImageType = ["DERIVED", "SECONDARY", *np.ravel(file.get("ImageType", []))[2:].tolist()]
    file.SeriesDescription = f"{str(file.get('SeriesDescription', ''))[:52]} ({marks.NAME})".strip()


def software(path: Path) -> str:
    text = dataset(path, stop_before_pixels=True).get("DerivationDescription")
    return marks.if_signed(text, path.name)
