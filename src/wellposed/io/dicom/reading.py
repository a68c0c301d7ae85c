"""A DICOM file in physical values."""

import warnings
from collections import ChainMap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io.dicom.order import dataset, stacked
from wellposed.io.files import check_size
from wellposed.io.image import Image, Spacing

PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
LOWEST_HU, AIR = -1024, -1000


def read(path: Path) -> Image:
    from pydicom.pixels import apply_color_lut, pixel_array

    from wellposed.io.dicom import decoding

    file = dataset(path, defer_size=2**16)
    if not any(name in file for name in PIXEL_DATA):
        kind = getattr(file.get("SOPClassUID"), "name", None)
        raise InputError(
            f"{path} holds no pixels: it is {f'of the kind {kind}' if kind else 'no DICOM image'}"
        )
    if "Rows" not in file or "Columns" not in file:
        raise InputError(f"{path} has pixels, but does not say in how many rows and columns")
    decoding.register()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of what pydicom mends
        check_size(path, (int(file.get("NumberOfFrames") or 1), file.Rows, file.Columns))
        stored = pixel_array(file)
    is_color = file.get("SamplesPerPixel", 1) == 3
    if file.get("PhotometricInterpretation") == "PALETTE COLOR":
        stored, is_color = apply_color_lut(stored, file)[..., :3], True
    stored = stored.reshape(-1, *stored.shape[-2 - is_color :])
    for name in PIXEL_DATA:
        file.pop(name, None)

    groups = file.get("PerFrameFunctionalGroupsSequence") or []
    frames = frames_of(file, len(stored))
    order, lead, depth = stacked(frames)
    if len(groups) == len(stored):
        file.PerFrameFunctionalGroupsSequence = [groups[k] for k in order]
    planes = [stored[k] if is_color else _physical(stored[k], frames[k]) for k in order]
    values = np.reshape(planes, (lead if len(stored) > 1 else ()) + stored.shape[1:])
    image = Image(values, is_color, spacing=_spacing(frames[0], depth), dicom=file)
    inverted = file.get("PhotometricInterpretation") == "MONOCHROME1"
    return image if is_color else replace(image, unit=_unit(frames[0]), inverted=inverted)


def frames_of(file: Any, count: int) -> list[ChainMap]:
    """Each frame's elements by keyword. An enhanced file keeps them in functional groups."""

    def flattened(group: Any) -> dict[str, Any]:
        items = (element.value[0] for element in group if element.VR == "SQ" and element.value)
        return {element.keyword: element.value for item in items for element in item}

    own = [flattened(group) for group in file.get("PerFrameFunctionalGroupsSequence") or []]
    shared = [flattened(group) for group in file.get("SharedFunctionalGroupsSequence") or []]
    plain = _ByKeyword(file)
    return [ChainMap(each, *shared, plain) for each in (own if len(own) == count else [{}] * count)]


class _ByKeyword(dict):
    """A dataset as a mapping. Its elements are parsed only when they are asked for."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def __contains__(self, keyword: object) -> bool:
        return keyword in self.file

    def __missing__(self, keyword: str) -> Any:
        return self.file[keyword].value


def rescale_of(frame: ChainMap) -> tuple[float, float]:
    """The slope and the intercept."""
    slope = float(frame.get("RescaleSlope") or 1) * float(frame.get("DoseGridScaling") or 1)
    return slope, float(frame.get("RescaleIntercept") or 0)


def _physical(stored: np.ndarray, frame: ChainMap) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    if frame.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored, frame.maps[-1].file).astype(np.float32)  # type: ignore[attr-defined]
    else:
        slope, intercept = rescale_of(frame)
        values = (stored * slope + intercept).astype(np.float32)
    is_padding = np.zeros(stored.shape, bool)
    if (padding := frame.get("PixelPaddingValue")) is not None:
        limit = frame.get("PixelPaddingRangeLimit")
        ends = np.array([padding, padding if limit is None else limit]).astype(stored.dtype)
        is_padding = (stored >= ends.min()) & (stored <= ends.max())
    if _unit(frame) == "HU":  # some scanners do not state their padding
        return np.where(is_padding, np.float32(AIR), values.clip(LOWEST_HU))
    if not is_padding.all():
        black = np.max if frame.get("PhotometricInterpretation") == "MONOCHROME1" else np.min
        values[is_padding] = black(values[~is_padding])
    return values


def _unit(frame: ChainMap) -> str | None:
    """A CT image is in Hounsfield units, unless it says otherwise or is a scout view."""
    is_slice = frame.get("Modality") == "CT" and "LOCALIZER" not in (frame.get("ImageType") or ())
    unit = frame.get("RescaleType") or frame.get("DoseUnits") or ("HU" if is_slice else None)
    return None if unit == "US" else unit  # unspecified


def _spacing(frame: ChainMap, depth: float | None) -> Spacing | None:
    pitch: Any = frame.get("PixelSpacing") or frame.get("ImagerPixelSpacing")
    steps = np.diff(np.array(frame.get("GridFrameOffsetVector") or [], float, ndmin=1))
    if len(steps) and np.allclose(steps, steps[0]):
        depth = abs(float(steps[0]))
    return Spacing.of(pitch[0], pitch[1], "mm", depth) if np.size(pitch) == 2 else None
