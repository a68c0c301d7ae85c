"""ND2. It holds one series, with its positions along an axis."""

import logging
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io.image import Optics
from wellposed.io.microscopes.series import Place, Series
from wellposed.io.optics import Channel, mode_of, optics_of

log = logging.getLogger(__name__)

WIDEFIELD_FLAGS = {"fluorescence", "camera"}  # any other flag names another technique


def series_in(path: Path, opened: ExitStack) -> list[Series]:
    import nd2

    file = opened.enter_context(nd2.ND2File(path))
    loops = {axis: size for axis, size in file.sizes.items() if axis not in "CYXS"}
    sizes = dict(file.sizes) | _finished(path, loops, file.attributes.sequenceCount)

    def count_of(place: Place) -> int:
        index = [place.get(axis, 0) for axis in loops]
        return int(np.ravel_multi_index(index, list(loops.values()))) if loops else 0

    def frame(place: Place) -> np.ndarray:
        channels = file.read_frame(count_of(place))
        plane = channels[place["C"]] if "C" in place else channels
        return plane[..., ::-1] if "S" in file.sizes else plane  # colors are stored blue first

    steps = _lengths(file)
    if (last := sizes.get("T", 1) - 1) and not file.is_legacy:
        steps["T"] = (_seconds(file, count_of({"T": last})) - _seconds(file, 0)) / last
    sizes = {axis: size for axis, size in sizes.items() if size > 1}
    return [Series(path.stem, sizes, file.dtype, frame, steps, _optics(file))]


def _finished(path: Path, loops: dict[str, int], frames: int) -> dict[str, int]:
    """The outermost loop's size, if it was stopped early. nd2 reads missing frames as zeros."""
    if not loops or frames >= math.prod(loops.values()):
        return {}
    axis, *inner = loops
    count = frames // math.prod(loops[each] for each in inner)
    if not count:
        raise InputError(f"{path} lacks some of its planes: was the acquisition stopped?")
    log.info("%s was stopped early: %d of %d along %s are whole", path, count, loops[axis], axis)
    return {axis: count}


def _lengths(file: Any) -> dict[str, float]:
    """An axis that is not calibrated states 1 µm."""
    if not file.metadata.channels:
        return {}
    volume = file.metadata.channels[0].volume
    axes = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
    return {axis: step for axis, step, is_calibrated in axes if is_calibrated}


def _seconds(file: Any, count: int) -> float:
    return file.frame_metadata(count).channels[0].time.relativeTimeMs / 1000


def _optics(file: Any) -> Optics | None:
    if not (channels := file.metadata.channels):
        return None
    microscope = channels[0].microscope
    return optics_of(
        [_channel(each.channel, each.microscope.modalityFlags) for each in channels],
        file.sizes.get("C", 1),
        na=microscope.objectiveNumericalAperture,
        immersion=microscope.immersionRefractiveIndex,
    )


def _channel(stated: Any, flags: list[str]) -> Channel:
    """The pinhole is stated in µm, without the magnification that would make that Airy units."""
    is_widefield = "fluorescence" in flags and set(flags) <= WIDEFIELD_FLAGS
    mode = "widefield" if is_widefield else mode_of(flags)
    return Channel(stated.name, stated.emissionLambdaNm, stated.excitationLambdaNm, mode=mode)
