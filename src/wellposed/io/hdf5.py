"""HDF5 datasets, by way of any link. What a link or a virtual dataset lacks is named."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io import marks
from wellposed.io.files import HDF5_SUFFIXES, Lazy, chosen_array, reading, suffix_of
from wellposed.io.image import Image, Spacing

DEEPEST = 16  # of virtual datasets that are made of others


def opened(path: str | Path) -> Any:
    import h5py
    import hdf5plugin  # noqa: F401  (registers the detectors' compression filters)

    return h5py.File(path, "r")


def text_of(value: Any) -> str:
    first = np.ravel(value)[0]
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first)


def units_of(dataset: Any) -> str:
    return text_of(dataset.attrs.get("units", dataset.attrs.get("unit", "")))


def followed(group: Any, name: str) -> Any:
    """The object, or None if there is no such name. A link that leads nowhere is refused."""
    for part in filter(None, name.split("/")):
        link = group.get(part, getlink=True) if hasattr(group, "get") else None
        if link is None:
            return None
        if (item := group.get(part)) is None:
            if not hasattr(link, "filename"):  # the link that it leads to may be the broken one
                followed(group.file if link.path.startswith("/") else group, link.path)
            target = f"{link.filename}:{link.path}" if hasattr(link, "filename") else link.path
            raise InputError(f"{group.file.filename}: {part} links to {target}, which is missing")
        group = item
    return group


def whole(dataset: Any, depth: int = 0) -> Any:
    """The dataset, unless it is virtual and lacks a source, which HDF5 would read as zeros."""
    own = Path(dataset.file.filename)
    sources = dataset.virtual_sources() if dataset.is_virtual and depth < DEEPEST else []
    for file_name, name in dict.fromkeys((s.file_name, s.dset_name) for s in sources):
        if "%b" in file_name + name:  # a pattern, for as many files as there are
            continue
        path = own if file_name == "." else _source_file(own, Path(file_name))
        with opened(path or own) as file:
            if path is None or (source := followed(file, name)) is None:
                raise InputError(f"{own} takes values from {file_name}:{name}, which is missing")
            whole(source, depth + 1)
    return dataset


def _source_file(virtual: Path, source: Path) -> Path | None:
    """In the order in which HDF5 looks for it."""
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(virtual.parent))
    folders = [*filter(None, prefixes.split(os.pathsep)), str(virtual.parent), "."]
    relative = source.name if source.is_absolute() else source
    places = [source] * source.is_absolute() + [Path(folder, relative) for folder in folders]
    return next((place for place in places if place.is_file()), None)


def lazy_dataset(path: Path, name: str) -> Lazy:
    def read(index: tuple[Any, ...]) -> np.ndarray:
        with opened(path) as file:
            return file[name][index]

    with opened(path) as file:
        data = whole(followed(file, name))
        is_packed = data.id.get_create_plist().get_nfilters() > 0
        seekable = not is_packed or data.ndim < 2 or data.chunks[-2] <= 32
        return Lazy(path, data.shape, data.dtype, read, seekable)


def _holds_numbers(item: Any) -> bool:
    return bool(getattr(item, "shape", None)) and item.dtype.kind in "biuf"


def _walk(group: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Each object once, by the first of its names. It is None for a link that leads nowhere."""
    for name in group:
        if (item := group.get(name)) is None or item.id not in seen:
            seen.add(item and item.id)
            yield prefix + name, item
            if hasattr(item, "keys"):
                yield from _walk(item, f"{prefix}{name}/", seen)


def shapes_in(path: Path) -> dict[str, tuple[int, ...]]:
    """Of the arrays of numbers. A broken link is refused, unless the user must choose anyway."""
    with opened(path) as file:
        items = dict(_walk(file, "", set()))
        shapes = {name: item.shape for name, item in items.items() if _holds_numbers(item)}
        if sum(len(shape) > 1 for shape in shapes.values()) < 2:
            for name in (name for name, item in items.items() if item is None):
                followed(file, name)
    return shapes


def linked_files(path: Path) -> set[Path]:
    """Those from which the file takes values, by a link or a virtual dataset."""
    found: set[Path | None] = set()
    with reading(path), opened(path) as file:
        for item in (item for _, item in _walk(file, "", set()) if _holds_numbers(item)):
            found.add(own := Path(item.file.filename))
            if item.is_virtual:
                found |= {_source_file(own, Path(s.file_name)) for s in item.virtual_sources()}
    return {each for each in found if each is not None}


def all_linked_files(paths: Iterable[Path]) -> list[Path]:
    """The `linked_files` of those paths that are HDF5 files."""
    masters = [path for path in paths if suffix_of(path) in HDF5_SUFFIXES and path.is_file()]
    return [linked for master in masters for linked in linked_files(master)]


def read(path: Path, name: str | None = None) -> Image:
    with opened(path) as file:
        if name is None or not _holds_numbers(followed(file, name)):
            name = chosen_array(path, shapes_in(path), name)
        size = file[name].attrs.get("element_size_um")  # as Fiji and ilastik write it
        unit = units_of(file[name]) or None
    image = replace(Image.bare(lazy_dataset(path, name)), unit=unit)
    if np.size(size) < 2:
        return image
    depth = float(size[0]) if len(size) > 2 else None
    return replace(image, spacing=Spacing.of(size[-2], size[-1], "um", depth))


def write(path: Path, image: Image, lead: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    import h5py

    # Through a Python file, a full disk is an OSError like any other.
    with path.open("wb+") as raw, h5py.File(raw, "w") as file:
        file.attrs.update(creator=marks.SOFTWARE, settings=marks.as_text(image.settings))
        data = file.create_dataset("data", lead + image.values.shape, image.values.dtype)
        for index, plane in zip(np.ndindex(lead), planes, strict=True):
            data[index] = plane
        if spacing := image.spacing_in("um"):
            depth = spacing.depth or spacing.across
            data.attrs["element_size_um"] = [depth, spacing.down, spacing.across]
        if image.unit:
            data.attrs["units"] = image.unit


def software(path: Path) -> str:
    """A file that someone has added to is theirs."""
    with opened(path) as file:
        return text_of(file.attrs.get("creator", "")) if list(file) == ["data"] else ""
