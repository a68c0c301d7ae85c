"""Bare arrays: NPY, NPZ, MAT and HDF5. A last axis of three is color."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import Lazy, check_size
from wellposed.io.image import Image, Spacing


def _bare(values: Any) -> Image:
    return Image(values, color=values.ndim > 2 and values.shape[-1] == 3)


def _chosen(path: Path, shapes: Mapping[str, tuple[int, ...]], name: str | None) -> str:
    """The named array, or the only one that could be an image."""
    images = [key for key, shape in shapes.items() if sum(n > 1 for n in shape) > 1] or list(shapes)
    if name is None and len(images) == 1:
        return images[0]
    if name is not None and name.strip("/") in shapes:
        return name.strip("/")
    if not images:
        raise InputError(f"{path} holds no array of numbers")
    listed = ", ".join(images[:8]) + ", …" * (len(images) > 8)
    raise InputError(f"{path} holds {listed}: name one, as in {path}:{images[0]}")


def read_npy(path: Path) -> Image:
    return _bare(Lazy.raw(path, np.lib.format.open_memmap(path, "r")))  # refuses pickles


def read_npz(path: Path, name: str | None = None) -> Image:
    npy, shapes = np.lib.format, {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                old = npy.read_magic(file) == (1, 0)
                header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
                shapes[member.removesuffix(".npy")] = header[0]
    check_size(path, shapes[key := _chosen(path, shapes, name)])
    with np.load(path, allow_pickle=False) as arrays:
        return _bare(arrays[key])


def read_variables(path: Path) -> dict[str, Any]:
    """A MAT file of any version, with structs as dictionaries."""
    import h5py
    from pymatreader import read_mat
    from scipy.io import whosmat

    for shape in _datasets(path).values() if h5py.is_hdf5(path) else [v[1] for v in whosmat(path)]:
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
    return _bare(arrays[_chosen(path, {key: a.shape for key, a in arrays.items()}, name)])


def _datasets(path: Path) -> dict[str, tuple[int, ...]]:
    import h5py

    shapes = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.shape:
            shapes[name] = item.shape

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return shapes


def lazy_dataset(path: Path, name: str) -> Lazy:
    import h5py

    def read(index: tuple[Any, ...]) -> np.ndarray:
        with h5py.File(path, "r") as file:
            return file[name][index]

    with h5py.File(path, "r") as file:
        data = file[name]
        seekable = data.compression is None or data.ndim < 2 or data.chunks[-2] <= 32
        return Lazy(path, data.shape, data.dtype, read, seekable)


def read_hdf5(path: Path, name: str | None = None) -> Image:
    import h5py

    key = _chosen(path, _datasets(path), name)
    with h5py.File(path, "r") as file:
        size = file[key].attrs.get("element_size_um")  # as Fiji and ilastik write it
    spacing = None if size is None else Spacing(*map(float, size[-2:]), "um", float(size[0]))  # type: ignore[call-arg,arg-type]
    return replace(_bare(lazy_dataset(path, key)), spacing=spacing)


def write_npy(
    path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]
) -> None:
    header = {"descr": image.values.dtype.str, "shape": lead + image.values.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header | {"fortran_order": False})
        for plane in planes:
            file.write(np.ascontiguousarray(plane).data)


def write_hdf5(
    path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]
) -> None:
    import h5py

    # Through a Python file, a full disk is an OSError like any other.
    with path.open("wb+") as raw, h5py.File(raw, "w") as file:
        data = file.create_dataset("data", lead + image.values.shape, image.values.dtype)
        for index, plane in zip(np.ndindex(lead), planes, strict=True):
            data[index] = plane
        if (spacing := image.spacing) and (density := spacing.per("um")):
            depth = (spacing.depth or spacing.across) / spacing.across / density[0]
            data.attrs["element_size_um"] = [depth, 1 / density[1], 1 / density[0]]
        if image.unit:
            data.attrs["units"] = image.unit
