"""Only what wellposed wrote is replaced without being asked."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from wellposed.errors import InputError
from wellposed.io import marks
from wellposed.io.images import has_our_mark

REPORT_MARK = f'<meta name="generator" content="{marks.NAME} '.encode()


def check_replaceable(path: Path) -> None:
    """An empty file, as a script makes to hold a name, has nothing to lose."""
    if path.is_file() and path.stat().st_size and not _is_ours(path):
        raise InputError(
            f"{path} exists, and wellposed did not write it: name another, or say --overwrite"
        )


def _is_ours(path: Path) -> bool:
    with suppress(OSError, SafetensorError):
        if path.suffix.lower() in (".html", ".htm"):
            with path.open("rb") as file:
                return REPORT_MARK in file.read(1024)
        if path.suffix.lower() == ".csv":
            with path.open("rb") as file:
                return file.readline(1024).strip() == ",".join(marks.MEASUREMENT_COLUMNS).encode()
        if has_our_mark(path):
            return True
        with safe_open(path, "np") as tensors:
            return marks.NAME in (tensors.metadata() or {})
    return False
