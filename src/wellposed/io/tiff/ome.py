"""Optics in OME-XML, both ways. What its schema has no field for is in a map annotation."""

import json
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from wellposed.io.image import Optics, in_length_unit
from wellposed.io.optics import Channel, mode_of, number, optics_of

NAMESPACE = "wellposed/optics"
ANNOTATED = "sample", "pinholes", "axial"
MODE_ATTRIBUTES = "AcquisitionMode", "IlluminationType", "ContrastMethod"
MODES = {
    "widefield": {"AcquisitionMode": "WideField"},
    "confocal": {"AcquisitionMode": "LaserScanningConfocalMicroscopy"},
    "transmitted": {"IlluminationType": "Transmitted"},
}


def optics_in(root: Element, image: Element) -> Optics | None:
    settings = _attributes(image, "{*}ObjectiveSettings")
    objectives = root.findall("{*}Instrument/{*}Objective")
    if settings:
        objectives = [each for each in objectives if each.get("ID") == settings.get("ID")]
    objective = objectives[0].attrib if len(objectives) == 1 else {}
    entries = root.findall(f".//{{*}}MapAnnotation[@Namespace='{NAMESPACE}']//{{*}}M")
    annotated = {entry.get("K"): json.loads(entry.text or "null") for entry in entries}

    channels = [_channel(each) for each in image.findall("{*}Pixels/{*}Channel")]
    if len(pinholes := annotated.get("pinholes", ())) == len(channels):
        channels = [each._replace(pinhole=p) for each, p in zip(channels, pinholes, strict=True)]
    samples = int(_attributes(image, "{*}Pixels/{*}Channel").get("SamplesPerPixel", 1))
    optics = optics_of(
        channels,
        int(_attributes(image, "{*}Pixels").get("SizeC", 1)) // samples,
        na=objective.get("LensNA"),
        immersion=settings.get("RefractiveIndex"),
        medium=settings.get("Medium") or objective.get("Immersion"),
        sample=annotated.get("sample"),
    )
    return replace(optics or Optics(), axial=True) if annotated.get("axial") else optics


def _attributes(parent: Element, query: str) -> dict[str, str]:
    element = parent.find(query)
    return {} if element is None else element.attrib


def _channel(element: Element) -> Channel:
    def nanometers(name: str) -> float:
        unit = element.get(f"{name}Unit", "nm")
        return in_length_unit(number(element.get(name)) or 0, unit, "nm")

    return Channel(
        name=element.get("Name"),
        emission=nanometers("EmissionWavelength"),
        excitation=nanometers("ExcitationWavelength"),
        mode=mode_of(map(element.get, MODE_ATTRIBUTES)),
    )


def with_optics(xml: str, optics: Optics) -> bytes:
    """From the XML that tifffile writes, which cannot describe an objective."""
    root = ElementTree.fromstring(xml)
    root.set("xmlns", root.tag[1:].partition("}")[0])
    for element in root.iter():  # or each would be written with a prefix
        element.tag = element.tag.partition("}")[2]
    images = root.findall("Image")
    for image in images:
        _describe_channels(image.findall("Pixels/Channel"), optics)
    if optics.na or optics.immersion:
        _add_objective(root, images, optics)
    _annotate(root, images, optics)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _describe_channels(channels: list[Element], optics: Optics) -> None:
    """One channel that is written without the others is not known to be any of them."""

    def paired(values: tuple[Any, ...]) -> list[tuple[Element, Any]]:
        pairs = zip(channels, values, strict=True) if len(values) == len(channels) else ()
        return [(channel, value) for channel, value in pairs if value]

    for channel, name in paired(optics.names):
        channel.set("Name", "".join(filter(str.isprintable, name)))
    for channel, mode in paired(optics.modes):
        channel.attrib |= MODES[mode]
    for kind, wavelengths in ("Emission", optics.wavelengths), ("Excitation", optics.excitations):
        for channel, wavelength in paired(wavelengths):
            channel.set(f"{kind}Wavelength", f"{wavelength * 1000:.10g}")
            channel.set(f"{kind}WavelengthUnit", "nm")


def _add_objective(root: Element, images: list[Element], optics: Optics) -> None:
    """The schema fixes the order of the elements."""
    instrument = Element("Instrument", ID="Instrument:0")
    aperture = {"LensNA": str(optics.na)} if optics.na else {}
    SubElement(instrument, "Objective", aperture, ID="Objective:0")
    root.insert(0, instrument)
    index = {"RefractiveIndex": str(optics.immersion)} if optics.immersion else {}
    for image in images:
        image.insert(0, Element("InstrumentRef", ID="Instrument:0"))
        image.insert(1, Element("ObjectiveSettings", index, ID="Objective:0"))


def _annotate(root: Element, images: list[Element], optics: Optics) -> None:
    if not (names := [name for name in ANNOTATED if getattr(optics, name)]):
        return
    annotations = SubElement(root, "StructuredAnnotations")
    annotation = SubElement(annotations, "MapAnnotation", ID="Annotation:0", Namespace=NAMESPACE)
    entries = SubElement(annotation, "Value")
    for name in names:
        SubElement(entries, "M", K=name).text = json.dumps(getattr(optics, name))
    for image in images:
        SubElement(image, "AnnotationRef", ID="Annotation:0")
