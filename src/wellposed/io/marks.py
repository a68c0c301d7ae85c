"""The mark that an output carries in its metadata, by which it may be replaced again."""

import json
from typing import Any

from wellposed import __version__

NAME = "wellposed"
SOFTWARE = f"{NAME} {__version__}"


def is_ours(software: Any) -> bool:
    """Of the text in a file's field for the program that wrote it."""
    return isinstance(software, str) and software.startswith(f"{NAME} ")


def as_text(settings: dict[str, Any] | None) -> str:
    """One line of ASCII."""
    return json.dumps(settings or {}, default=str)
