"""DeltaVision. Its rows are stored from the bottom up, and are turned as Fiji turns them."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.io.files import Lazy
from wellposed.io.image import Optics
from wellposed.io.microscopes.series import Place, Series
from wellposed.io.optics import Channel, optics_of

MOST_CHANNELS = 5  # for which the header has a wavelength


def series_in(path: Path, opened: ExitStack) -> list[Series]:
    import mrc

    file = opened.enter_context(mrc.DVFile(path))
    values, outer = Lazy.raw(path, file.data), file.axes[:-2]

    def frame(place: Place) -> np.ndarray:
        return values[tuple(place.get(axis, 0) for axis in outer)][::-1]

    sizes = {axis: size for axis, size in file.sizes.items() if size > 1}
    steps = {}
    if file.voxel_size != (1, 1, 1):  # which is written where it is not known
        steps = dict(zip("XYZ", file.voxel_size, strict=True))
    if (last := file.sizes["T"] - 1) and (end := _record(file, {"T": last})):
        steps["T"] = (end.timeStampSeconds - _record(file, {}).timeStampSeconds) / last
    return [Series(path.stem, sizes, file.dtype, frame, steps, _optics(file))]


def _record(file: Any, place: Place) -> Any:
    """What the extended header says of a frame, if it is laid out as mrc expects."""
    if file.ext_hdr is None or file.hdr.n_ints != 8 or file.hdr.n_floats < 14:
        return None
    index = [place.get(axis, 0) for axis in file.axes[:-2]]
    return file.ext_hdr.frame(int(np.ravel_multi_index(index, file.shape[:-2])))


def _optics(file: Any) -> Optics | None:
    from mrc.lenses import D as LENSES

    lens, count = LENSES.get(file.hdr.lens_num, {}), file.sizes["C"]
    channels = [_channel(file, k) for k in range(min(count, MOST_CHANNELS))]
    return optics_of(channels, count, na=lens.get("lensNA"), medium=lens.get("immersion"))


def _channel(file: Any, index: int) -> Channel:
    emission, record = getattr(file.hdr, f"wave{index + 1}"), _record(file, {"C": index})
    mode = "widefield" if emission > 0 else None
    return Channel(emission=emission, excitation=record and record.exWavelen, mode=mode)
