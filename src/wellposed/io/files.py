"""What all readers share."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.spaces import LARGEST_IMAGE

LARGEST_ARRAY = 2**31  # values read into memory at once
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nx", ".nxs")
CONTAINER_SUFFIXES = (".npz", ".mat", *HDF5_SUFFIXES)  # of files that hold arrays by name


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into one line that names the file."""
    try:
        if not path.is_file():
            fault = " is a folder, not a file" if path.is_dir() else ": no such file"
            raise InputError(f"{path}{fault}")
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot read {path}; is it truncated or misnamed? ({cause})") from error


def split_name(source: str | Path) -> tuple[Path, str | None]:
    """FILE.npz:NAME as the file and the name of an array in it."""
    suffixes = "|".join(map(re.escape, CONTAINER_SUFFIXES))
    named = re.fullmatch(f"(.*?(?:{suffixes})):(.+)", str(source), re.IGNORECASE)
    return (Path(named[1]), named[2]) if named else (Path(source), None)


def check_size(path: Path, shape: tuple[int, ...], in_memory: bool = True) -> None:
    if math.prod(sorted(shape)[-2:]) > LARGEST_IMAGE:
        raise InputError(f"{path}: {shape} is past the limit of 16384² pixels an image")
    if in_memory and math.prod(shape) > LARGEST_ARRAY:
        raise InputError(f"{path}: {shape} is past the limit of 2³¹ values; select a part of it")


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
