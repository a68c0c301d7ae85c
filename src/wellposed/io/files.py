"""What all readers share."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.memory import check_memory
from wellposed.spaces import LARGEST_IMAGE

LARGEST_ARRAY = 2**31  # values read into memory at once
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nx", ".nxs")
FITS_SUFFIXES = (".fits", ".fit", ".fts")
PACKED_FITS_SUFFIXES = (".fz", *(f"{suffix}.gz" for suffix in FITS_SUFFIXES))
CONTAINER_SUFFIXES = (".npz", ".mat", *HDF5_SUFFIXES)  # of files that hold arrays by name
TIFF_SUFFIXES = (".tif", ".tiff")
SERIES_SUFFIXES = (".czi", ".lif", *TIFF_SUFFIXES)  # of files that may hold several acquisitions


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into one line that names the file."""
    try:
        if not path.is_file():
            fault = " is a folder, not a file" if path.is_dir() else ": no such file"
            raise InputError(f"{path}{fault}")
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        if "greater than file size" in cause:  # as Python's mmap puts it
            cause = "it is truncated, and ends before the values that its header states"
        raise InputError(f"cannot read {path}: {cause}") from error


def suffix_of(path: Path) -> str:
    """In lower case. That of a gzipped file has two parts."""
    return "".join(
        path.suffixes[-2:] if path.suffix.lower() == ".gz" else path.suffixes[-1:]
    ).lower()


def split_name(source: str | Path) -> tuple[Path, str | None]:
    """FILE.npz:NAME as the file and the name of an array in it."""
    with_names = CONTAINER_SUFFIXES + FITS_SUFFIXES + PACKED_FITS_SUFFIXES + SERIES_SUFFIXES
    suffixes = "|".join(map(re.escape, with_names))
    named = re.fullmatch(f"(.*?(?:{suffixes})):(.+)", str(source), re.IGNORECASE)
    return (Path(named[1]), named[2]) if named else (Path(source), None)


def chosen_array(path: Path, shapes: Mapping[str, tuple[int, ...]], name: str | None) -> str:
    """The named array, or the only one that could be an image."""
    images = [key for key, shape in shapes.items() if sum(n > 1 for n in shape) > 1] or list(shapes)
    if name is None and len(images) == 1:
        return images[0]
    if name is not None and name.strip("/") in shapes:
        return name.strip("/")
    if not images:
        raise InputError(f"{path} holds no array of numbers")
    raise asking_for_a_name(path, images)


def chosen_series(
    path: Path, names: Sequence[str], kinds: Sequence[Any], name: str | None
) -> list[int]:
    """The number of the named series, or those of all if they are of one kind."""
    if not names:
        raise InputError(f"{path} holds no image")
    names = [
        each if each and names.count(each) == 1 else f"{each}#{k + 1}"
        for k, each in enumerate(names)
    ]
    if name in names:
        return [names.index(name)]
    if name is None and all(kind == kinds[0] for kind in kinds):
        return list(range(len(names)))
    raise asking_for_a_name(path, names, most=len(names))


def asking_for_a_name(path: Path, names: Sequence[str], most: int = 8) -> InputError:
    listed = ", ".join(names[:most]) + ", …" * (len(names) > most)
    return InputError(f"{path} holds {listed}: name one, as in {path}:{names[0]}")


def check_size(path: Path, shape: tuple[int, ...], in_memory: bool = True) -> None:
    if math.prod(sorted(shape)[-2:]) > LARGEST_IMAGE:
        raise InputError(f"{path}: {shape} is past the limit of 16384² pixels an image")
    if in_memory and math.prod(shape) > LARGEST_ARRAY:
        raise InputError(f"{path}: {shape} is past the limit of 2³¹ values; select a part of it")
    if in_memory:
        check_memory(4 * math.prod(shape), f"select a part of {path}")


@dataclass(frozen=True)
class Lazy:
    """An array that stays in its file until it is indexed, by whole numbers and slices."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[Any, ...]], np.ndarray]
    seekable: bool = True  # whether some rows of an image cost less than all of them

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        with reading(self.path):
            return self.read(index if isinstance(index, tuple) else (index,))

    @classmethod
    def raw(cls, path: Path, mapped: np.memmap) -> Lazy:
        """Map the file anew for each read, so that its pages do not pile up in memory."""
        layout: Any = (mapped.dtype, "r", mapped.offset, mapped.shape, "CF"[np.isfortran(mapped)])
        return cls(
            path, mapped.shape, mapped.dtype, lambda i: np.array(np.memmap(path, *layout)[i])
        )

    @classmethod
    def of_frames(
        cls,
        path: Path,
        shape: tuple[int, ...],
        dtype: np.dtype,
        rank: int,
        frame: Callable[[int], np.ndarray],
    ) -> Lazy:
        """From a function that reads one frame, by its number along the first `rank` axes."""
        numbers = np.arange(math.prod(shape[:rank])).reshape(shape[:rank])

        def read(index: tuple[Any, ...]) -> np.ndarray:
            chosen, part = numbers[index[:rank]], index[rank:]
            part_shape = np.broadcast_to(0, shape[rank:])[part].shape
            values = np.empty(chosen.shape + part_shape, dtype)
            for place, number in np.ndenumerate(chosen):
                values[place] = frame(int(number))[part]
            return values

        return cls(path, shape, dtype, read, seekable=False)


def converted(stack: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
    """An array or a lazy one, with a function applied to each value."""
    if not isinstance(stack, Lazy):
        return function(stack)
    dtype = function(np.zeros(1, stack.dtype)).dtype
    return replace(stack, dtype=dtype, read=lambda index: function(stack[index]))


def rearranged(stack: Any, order: Sequence[int], flipped: Collection[int] = ()) -> Any:
    """An array or a lazy one, transposed to this order of its axes, and then flipped along some."""
    if list(order) == sorted(order) and not flipped:
        return stack
    if not isinstance(stack, Lazy):
        return np.flip(np.transpose(stack, order), tuple(flipped))
    shape = tuple(stack.shape[axis] for axis in order)

    def read(index: tuple[Any, ...]) -> np.ndarray:
        index += (slice(None),) * (len(shape) - len(index))
        stored, picks = [slice(None)] * len(shape), []
        for axis, (part, length) in enumerate(zip(index, shape, strict=True)):
            places = range(length)[:: -1 if axis in flipped else 1][part]
            picks.append(0 if isinstance(places, int) else slice(None, None, np.sign(places.step)))
            rising = range(places, places + 1) if isinstance(places, int) else places[picks[-1]]
            stored[order[axis]] = slice(rising.start, rising.stop, rising.step)
        return stack[tuple(stored)].transpose(order)[tuple(picks)]

    is_seekable = stack.seekable and order[-1] == len(shape) - 1
    return replace(stack, shape=shape, read=read, seekable=is_seekable)
