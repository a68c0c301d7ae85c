"""DICOM files and series, in physical values."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import check_size, reading
from wellposed.io.image import Image, Spacing


def read(path: Path) -> Image:
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    file = pydicom.dcmread(path, defer_size=2**16)
    check_size(path, (int(file.get("NumberOfFrames") or 1), file.Rows, file.Columns))
    # An enhanced file keeps these in functional groups.
    groups = [
        *file.get("SharedFunctionalGroupsSequence", []),
        *file.get("PerFrameFunctionalGroupsSequence", []),
    ]
    measures = next(
        (g.PixelMeasuresSequence[0] for g in groups if "PixelMeasuresSequence" in g), file
    )
    rescales = [
        g.PixelValueTransformationSequence[0]
        for g in groups
        if "PixelValueTransformationSequence" in g
    ]
    pitch = measures.get("PixelSpacing") or file.get("ImagerPixelSpacing")
    spacing = Spacing(float(pitch[0]), float(pitch[1]), "mm") if pitch and min(pitch) > 0 else None

    stored, kind = file.pixel_array, file.get("PhotometricInterpretation")
    if file.get("SamplesPerPixel", 1) == 3 or kind == "PALETTE COLOR":
        colors = apply_color_lut(stored, file) if kind == "PALETTE COLOR" else stored
        return Image(colors, color=True, spacing=spacing)
    if len(rescales) > 1:
        values = np.stack(
            [apply_modality_lut(*pair) for pair in zip(stored, rescales, strict=True)]
        )
    else:
        values = apply_modality_lut(stored, rescales[0] if rescales else file)
    values = values.astype(np.float32)
    if (padding := file.get("PixelPaddingValue")) is not None and (stored != padding).any():
        values[stored == padding] = values[stored != padding].min()
    is_ct = file.get("Modality") == "CT"
    values = np.maximum(values, -1024) if is_ct else values
    return Image(
        values, spacing=spacing, unit="HU" if is_ct else None, inverted=kind == "MONOCHROME1"
    )


def series(paths: Sequence[Path]) -> tuple[list[Path], float | None]:
    """The files of one series from end to end, and the distance between them if it is even."""
    import pydicom

    names, places, located = set(), [], True
    for path in paths:
        with reading(path):
            file = pydicom.dcmread(path, stop_before_pixels=True)
            names.add(file.get("SeriesInstanceUID"))
            axes, position = file.get("ImageOrientationPatient"), file.get("ImagePositionPatient")
            located &= bool(axes and position)
            height = np.cross(*np.reshape(axes, (2, 3))) @ position if located else 0
            places.append((float(height), int(file.get("InstanceNumber") or 0)))
    if len(names) > 1:
        raise InputError(f"{paths[0].parent} mixes {len(names)} DICOM series: write to a folder")
    order = sorted(range(len(paths)), key=lambda k: places[k][not located :])
    gaps = np.diff([places[k][0] for k in order])
    even = located and len(gaps) and 0 < gaps.max() < 1.01 * gaps.min()
    return [paths[k] for k in order], float(gaps.mean()) if even else None
