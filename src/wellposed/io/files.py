"""What all readers share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wellposed.errors import InputError

LARGEST_ARRAY = 2**31  # values read into memory at once


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into one line that names the file."""
    if not path.is_file():
        raise InputError(
            f"{path} is a folder, not a file" if path.is_dir() else f"{path}: no such file"
        )
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot read {path}; is it truncated or misnamed? ({cause})") from error


def check_size(path: Path, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > LARGEST_ARRAY:
        raise InputError(f"{path}: {shape} is past the limit of 2³¹ values; select a part of it")
