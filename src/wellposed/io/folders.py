"""Folders of images, and their planes in the units of training and audits."""

import logging
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from wellposed.errors import InputError
from wellposed.io import dicom, tiff
from wellposed.io.arrays import with_slices_first
from wellposed.io.files import CONTAINER_SUFFIXES
from wellposed.io.images import READERS, read_image, reader
from wellposed.spaces import middle

log = logging.getLogger(__name__)


def image_paths(source: Path, natural: bool = False) -> list[Path]:
    """The images under a folder, without hidden ones, or the one file.

    In `natural` order, 2 comes before 10. Files of named arrays and other images are not mixed.
    """
    if not source.is_dir():
        return [source]
    paths = sorted(
        path
        for path in source.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(source).parts)
        and path.is_file()
        and reader(path)
    )
    if not paths:
        raise InputError(f"{source} holds no images ({', '.join(READERS)})")
    containers = [path for path in paths if path.suffix.lower() in CONTAINER_SUFFIXES]
    if 0 < len(containers) < len(paths):
        # The fewer of the two are previews, or notes on the others.
        others = sorted(set(paths) - set(containers))
        paths, left = sorted([others, containers], key=len, reverse=True)
        log.info("%d files of another kind were left out, such as %s", len(left), left[0])
    paths = natsorted(paths, alg=ns.PATH | ns.IGNORECASE) if natural else paths
    return tiff.without_companions(paths)


def read_clean_images(source: Path, color: bool = False) -> list[np.ndarray]:
    """Every image under a folder, or in one file, in gray and in the papers' units.

    8-bit and 16-bit images run from 0 to 1, and each DICOM slice from its minimum to its maximum.
    With `color`, a color image stays (3, rows, columns).
    """
    planes = []
    for path in image_paths(source):
        stretch = reader(path) is dicom.read
        images = read_data(path, color)
        planes += [(x - x.min()) / (np.ptp(x) or 1) if stretch else x for x in images]
    return planes


def read_clean_volumes(source: Path) -> list[np.ndarray]:
    """Each file under a folder, or one file, as a stack in the same units."""
    return [read_data(path) for path in image_paths(source)]


def read_data(path: Path, color: bool = False) -> np.ndarray:
    """A file as gray planes (count, rows, columns), where 8 and 16 bits run from 0 to 1."""
    image = with_slices_first(read_image(path), path)
    color = color and image.color
    values = np.moveaxis(image.values, -1, -3) if color else image.gray()
    values = (values / image.full_scale).astype(np.float32, order="C")
    if not np.isfinite(values).all():
        raise InputError(f"{path} has NaN or infinite values")
    return values.reshape(-1, *values.shape[-2 - color :])


def read_measured(source: Path) -> np.ndarray:
    """All the data under a folder, or in one file, as one array of planes."""
    planes = [plane for path in image_paths(source) for plane in read_data(path)]
    if len({plane.shape for plane in planes}) > 1:
        raise InputError(f"the files in {source} differ in shape")
    return np.stack(planes)


def central(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = middle(plane.shape[-2:], shape)
    if min(rows.start, columns.start) < 0:
        raise InputError(f"the operator takes images of {shape}, larger than {plane.shape}")
    return plane[..., rows, columns]
