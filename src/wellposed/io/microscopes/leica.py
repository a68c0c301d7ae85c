"""LIF. Each image of a project is a series."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from wellposed.errors import InputError
from wellposed.io.image import Optics
from wellposed.io.microscopes.series import Series
from wellposed.io.optics import Channel, number, optics_of

HARDWARE = "Data/Image/Attachment[@Name='HardwareSetting']"
CONFOCAL, CAMERA = "ATLConfocalSettingDefinition", "ATLCameraSettingDefinition"


def series_in(path: Path, opened: ExitStack) -> list[Series]:
    import liffile

    file = opened.enter_context(liffile.LifFile(path))
    images = [image for image in file.images if not image.is_flim]
    if not all(_is_whole(image, file.filesize) for image in images):
        raise InputError(f"{path} is truncated: it ends before its last image")
    return [_series(image) for image in images if image.memory_block.size]


def _is_whole(image: Any, length: int) -> bool:
    try:
        return image.memory_block.offset + image.memory_block.size <= length
    except KeyError:
        return False


def _series(image: Any) -> Series:
    steps = {}
    for axis, factor in {"X": 1e6, "Y": 1e6, "Z": 1e6, "T": 1}.items():  # from meters and seconds
        if (places := image.coords.get(axis)) is not None:
            steps[axis] = abs(places[1] - places[0]) * factor
    return Series(
        image.path,
        image.sizes,
        image.dtype,
        lambda place: image.frame(**place),
        steps,
        _optics(image),
    )


def _optics(image: Any) -> Optics | None:
    count, element = image.sizes.get("C", 1), image.xml_element
    if (setting := element.find(f"{HARDWARE}/{CONFOCAL}")) is not None:
        steps = element.findall(f"{HARDWARE}//LDM_Block_Sequential_List/{CONFOCAL}")
        channels = [channel for step in steps for channel in _detectors(step, setting)]
        if len(channels) != count:  # the channels were scanned at once
            channels = list(_detectors(setting, setting))
    elif (setting := element.find(f"{HARDWARE}/{CAMERA}")) is not None:
        cubes = setting.findall("WideFieldChannelConfigurator/WideFieldChannelInfo")
        channels = [_cube(each) for each in cubes if each.get("ThisIsHSAutofocusInstance") != "1"]
    else:  # LAS AF, the older program, lists records
        records = element.iter("FilterSettingRecord")
        stated = {record.get("Attribute"): record.get("Variant") for record in records}
        na, immersion = stated.get("NumericalAperture"), stated.get("RefractionIndex")
        return optics_of([], count, na=na, immersion=immersion)
    return optics_of(
        channels,
        count,
        na=setting.get("NumericalAperture"),
        immersion=setting.get("RefractionIndex"),
        medium=setting.get("Immersion"),
    )


def _detectors(step: Element, main: Element) -> Iterator[Channel]:
    """A step of a sequence may leave out what it shares with the main setting."""
    for detector in step.findall(".//Detector[@IsActive='1']"):
        query = f".//MultiBand[@Channel='{detector.get('Channel')}']"
        bands = step.findall(query) or main.findall(query)
        if "Trans" in detector.get("Name", "") or detector.get("ScanType") == "TLD":
            yield Channel(detector.get("Name"), mode="transmitted")
        elif bands:
            yield _band(bands[0], step, main)
        else:
            yield Channel(detector.get("Name"))


def _band(band: Element, step: Element, main: Element) -> Channel:
    """It emits in its middle, and is excited by the nearest laser line below that."""
    name = band.get("DyeName", "").removeprefix("Leica/")
    low, high = number(band.get("LeftWorld")), number(band.get("RightWorld"))
    if not (low and high):
        return Channel(name, mode="confocal")
    emission = (low + high) / 2
    lit = [line for line in step.iter("LaserLineSetting") if number(line.get("IntensityDev"))]
    lines = [number(line.get("LaserLine"), most=emission) for line in lit]
    excitation = max(filter(None, lines), default=None)
    # Leica states Airy units for one wavelength, whatever the channel's.
    stated = main.attrib | step.attrib
    airy = number(stated.get("PinholeAiry"))
    reference = number(stated.get("EmissionWavelengthForPinholeAiryCalculation"))
    pinhole = airy and reference and airy * reference / emission
    return Channel(name, emission, excitation, pinhole, "confocal")


def _cube(element: Element) -> Channel:
    method = element.get("ContrastingMethodName", "")
    name = element.get("UserDefName") or element.get("FluoCubeName")
    if method.startswith("TL"):
        return Channel(name, mode="transmitted")
    mode = "widefield" if method == "FLUO" else None
    return Channel(name, element.get("EmissionWavelength"), mode=mode)
