"""CZI. Each scene is a series, with its tiles joined."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from wellposed.io.image import Optics
from wellposed.io.microscopes.series import Place, Series
from wellposed.io.optics import Channel, mode_of, optics_of

MODE_TAGS = "AcquisitionMode", "IlluminationType", "ContrastMethod"


def series_in(path: Path, opened: ExitStack) -> list[Series]:
    import czifile

    file = opened.enter_context(czifile.CziFile(path))
    information = None if file.xml_element is None else file.xml_element.find("*/Information")
    if information is None:
        information = Element("Information")
    return [_series(file, key, information) for key in file.scenes]


def _series(file: Any, key: int, information: Element) -> Series:
    scene = file.scenes[key]
    starts = dict(zip(scene.dims, scene.start, strict=True))
    sizes = dict(scene.sizes)
    if "S" in sizes:
        sizes["S"] = 3  # without alpha

    def frame(place: Place) -> np.ndarray:
        part = scene(**{axis: starts[axis] + k for axis, k in place.items()})
        return part.asarray()[..., :3] if "S" in sizes else part.asarray()

    steps = {axis: scene.coord_scales.get(axis, 0) * 1e6 for axis in "ZYX"}  # from meters
    steps["T"] = _interval(file, scene)
    described = information.find(f"Image/Dimensions/S/Scenes/Scene[@Index='{key}'][@Name]")
    name = str(key) if described is None else described.attrib["Name"]
    return Series(name, sizes, scene.dtype, frame, steps, _optics(information, sizes.get("C", 1)))


def _interval(file: Any, scene: Any) -> float | None:
    """As it was measured, or else as it was set."""
    count = scene.sizes.get("T", 1)
    times = file.timestamps if file.header.attachment_directory_position else None
    if count > 1 and times is not None and len(times) == count:
        return float(np.diff(times).mean())
    return scene.coord_scales.get("T")


def _optics(information: Element, count: int) -> Optics | None:
    used = information.find("Image/ObjectiveSettings/ObjectiveRef[@Id]")
    objective = "Instrument/Objectives/Objective"
    if used is not None:
        objective += f"[@Id='{used.get('Id')}']"
    text = information.findtext
    return optics_of(
        [_channel(each) for each in information.findall("Image/Dimensions/Channels/Channel")],
        count,
        na=text(f"{objective}/LensNA"),
        immersion=text("Image/ObjectiveSettings/RefractiveIndex")
        or text(f"{objective}/ImmersionRefractiveIndex"),
        medium=text("Image/ObjectiveSettings/Medium") or text(f"{objective}/Immersion"),
    )


def _channel(element: Element) -> Channel:
    text = element.findtext
    return Channel(
        name=element.get("Name"),
        emission=text("EmissionWavelength"),
        excitation=text("ExcitationWavelength"),
        pinhole=text("PinholeSizeAiry"),
        mode=mode_of(map(text, MODE_TAGS)),
    )
