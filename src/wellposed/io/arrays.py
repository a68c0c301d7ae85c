"""Bare arrays: NPY, NPZ and MAT."""

import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io import hdf5
from wellposed.io.files import Lazy, check_size, chosen_array
from wellposed.io.image import Image


def read_npy(path: Path) -> Image:
    return Image.bare(Lazy.raw(path, np.lib.format.open_memmap(path, "r")))  # refuses pickles


def read_npz(path: Path, name: str | None = None) -> Image:
    npy, shapes = np.lib.format, {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                old = npy.read_magic(file) == (1, 0)
                header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
                shapes[member.removesuffix(".npy")] = header[0]
    check_size(path, shapes[key := chosen_array(path, shapes, name)])
    with np.load(path, allow_pickle=False) as arrays:
        return Image.bare(arrays[key])


def read_variables(path: Path) -> dict[str, Any]:
    """A MAT file of any version, with structs as dictionaries."""
    import h5py
    from pymatreader import read_mat
    from scipy.io import whosmat

    is_hdf5 = h5py.is_hdf5(path)
    for shape in hdf5.shapes_in(path).values() if is_hdf5 else [v[1] for v in whosmat(path)]:
        check_size(path, shape)
    return read_mat(path)


def _leaves(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for key, value in variables.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            yield prefix + key, value


def read_mat(path: Path, name: str | None = None) -> Image:
    arrays = dict(_leaves(read_variables(path)))
    key = chosen_array(path, {key: array.shape for key, array in arrays.items()}, name)
    return replace(Image.bare(arrays[key]), column_major=True)


def with_slices_first(image: Image, path: Path) -> Image:
    """MATLAB's stacks have their slices last, but those that Python saved have them first.

    Square images tell which it is, and else an axis that is less than half as long as the others.
    """
    if not (image.column_major and image.lead):
        return image
    shape = image.values.shape
    if len(shape) == 4 and shape[2] == 3 and not image.color:
        return Image(np.moveaxis(image.values, -1, 0), color=True)
    axes = shape[: len(shape) - image.color]
    is_first, is_last = axes[-1] == axes[-2], axes[0] == axes[1]
    if is_first == is_last:
        is_first, is_last = 2 * max(axes[:-2]) < min(axes[-2:]), 2 * max(axes[2:]) < min(axes[:2])
    if is_first == is_last:
        raise InputError(
            f"{path} is {shape}, and MATLAB keeps slices last, but other programs keep slices "
            "first: save it as a TIFF stack, which says along which axis they lie"
        )
    if is_first:
        return image
    return Image(np.moveaxis(image.values, (0, 1), (len(axes) - 2, len(axes) - 1)), image.color)


def write_npy(
    path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]
) -> None:
    header = {"descr": image.values.dtype.str, "shape": lead + image.values.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header | {"fortran_order": False})
        for plane in planes:
            file.write(np.ascontiguousarray(plane).data)
