"""MRC, as electron microscopes and IMOD write it. Rows stay in the file's order."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io import marks
from wellposed.io.files import Lazy, converted, rearranged
from wellposed.io.image import Image, Spacing

SUFFIXES = (".mrc", ".mrcs", ".st", ".ali", ".rec")
IMOD_STAMP = 1146047817  # word 39 of the header. Word 40 then says whether bytes are signed.
STARTS = "nxstart", "nystart", "nzstart"  # of the columns, the rows and the sections
LABEL_LENGTH, LABELS = 80, 10


def read(path: Path) -> Image:
    import mrcfile

    # Microscopes leave out the stamps of the 2014 standard, which is what `permissive` is for.
    with warnings.catch_warnings(record=True, action="always") as complaints:
        file = mrcfile.mmap(path, permissive=True)
    with file:
        if file.data is None:
            raise InputError(f"cannot read {path}: {complaints[-1].message}")
        values, header, size = Lazy.raw(path, file.data), file.header.copy(), file.voxel_size
    if values.dtype == np.int8 and _has_unsigned_bytes(header):
        values = converted(values, lambda stored: stored.view(np.uint8))
    stored_axes = [int(header[name]) for name in ("maps", "mapr", "mapc")]  # 1 is x, and 3 is z
    if values.ndim == 3 and sorted(stored_axes) == [1, 2, 3]:
        values = rearranged(values, [stored_axes.index(axis) for axis in (3, 2, 1)])
    across, down, depth = map(float, size.item())
    is_stated = across != 1 or header["ispg"]  # cameras write 1 if they know nothing
    depth = depth if header["ispg"] else 0  # a stack of images has none
    spacing = Spacing.of(down, across, "angstrom", depth) if is_stated else None
    return Image(values, spacing=spacing, mrc=header)


def _has_unsigned_bytes(header: Any) -> bool:
    stamp, flags = np.frombuffer(header.tobytes(), header["mode"].dtype)[38:40]
    return bool(stamp == IMOD_STAMP and not flags & 1)


def write(path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    import mrcfile

    if image.color or len(lead) > 2:
        raise InputError("MRC holds gray images of up to four dimensions: write .tif")
    with mrcfile.new_mmap(path, lead + image.values.shape, mrc_mode=2) as file:
        for index, plane in zip(np.ndindex(lead), planes, strict=True):
            file.data[index] = plane
        file.reset_header_stats()  # to "not determined": finding them would hold the whole stack
        spacing = image.spacing_in("angstrom")
        if spacing:
            file.voxel_size = spacing.across, spacing.down, spacing.depth or spacing.across
        if len(lead) == 1 and not (spacing and spacing.depth):
            size = file.voxel_size.item()
            file.set_image_stack()
            file.voxel_size = size
        if image.mrc is not None:  # so that a map still fits its model
            file.header.origin, file.header.cellb = image.mrc["origin"], image.mrc["cellb"]
            for stored, axis in zip(STARTS, ("mapc", "mapr", "maps"), strict=True):
                file.header[STARTS[image.mrc[axis] - 1]] = image.mrc[stored]
        text = marks.SOFTWARE.ljust(LABEL_LENGTH) + marks.as_text(image.settings)
        starts = range(0, len(text), LABEL_LENGTH)[:LABELS]
        file.header.label[: len(starts)] = [text[k : k + LABEL_LENGTH] for k in starts]
        file.header.nlabl = len(starts)


def software(path: Path) -> str:
    import mrcfile

    with mrcfile.open(path, header_only=True) as file:
        return str(file.header.label[0].decode())
