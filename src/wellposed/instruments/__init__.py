"""All that is particular to a kind of data: one folder for each instrument."""

from wellposed.instruments.base import Instrument
from wellposed.instruments.camera import Camera
from wellposed.instruments.generic import Generic
from wellposed.instruments.microscope import Microscope
from wellposed.instruments.model import Model
from wellposed.instruments.scanner import Scanner, VolumeScanner
from wellposed.operators import Blur, Identity, Operator, Projection, VolumeBeam

__all__ = [
    "INSTRUMENTS",
    "Camera",
    "Generic",
    "Instrument",
    "Microscope",
    "Model",
    "Scanner",
    "VolumeScanner",
    "instrument_for",
]

# The instrument that measures as each class of operators does. The nearest ancestor counts.
INSTRUMENTS: dict[type, type[Generic]] = {
    Operator: Generic,
    Identity: Camera,
    Blur: Camera,
    Projection: Scanner,
    VolumeBeam: VolumeScanner,
}


def instrument_for(A: Operator, frame: bool = False) -> Generic:
    listed = (INSTRUMENTS[kind] for kind in type(A.unweighted).__mro__ if kind in INSTRUMENTS)
    kind, space = next(listed), A.image_space
    is_volume = kind is Camera and space.rank == 3 and not space.complex
    return (Microscope if is_volume else kind)(A, frame)
