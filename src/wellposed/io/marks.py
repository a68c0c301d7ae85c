"""The mark that an output carries in its metadata, by which it may be replaced again."""

import json
import os
import zlib
from typing import Any

from wellposed import __version__

NAME = "wellposed"
SOFTWARE = f"{NAME} {__version__}"
# A table has no metadata, so its first line is its mark.
MEASUREMENT_COLUMNS = (
    "item",
    "label",
    "channel",
    "pixels",
    "value",
    "error",
    "shown",
    "correlation",
)


def is_ours(software: Any) -> bool:
    """Of the text in a file's field for the program that wrote it."""
    return isinstance(software, str) and software.startswith(f"{NAME} ")


def as_text(settings: dict[str, Any] | None) -> str:
    """One line of ASCII."""
    return json.dumps(settings or {}, default=str)


def signed(file_name: str) -> str:
    """For FITS and DICOM, whose headers people copy into their own files. It holds for one name."""
    return f"{SOFTWARE} {_tag(file_name)}"


def if_signed(text: Any, file_name: str) -> str:
    return str(text) if _tag(file_name) in str(text) else ""


def _tag(file_name: str) -> str:
    return f"#{zlib.crc32(os.fsencode(file_name)):08x}"
