"""Atomic writes, and versioned model files and checkpoints (docs/formats.md)."""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from wellposed.errors import InputError
from wellposed.migrations import MIGRATIONS

FORMAT_VERSION = len(MIGRATIONS) + 1


@contextmanager
def atomic(path: str | Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary name, with the same suffixes, that becomes `path` once it is complete.

    It lies beside `path`, or in the folder `scratch` on the same disk.
    """
    path = Path(path)
    suffixes = "".join(path.suffixes[-2:])[-32:]
    partial = (scratch or path.parent) / f".partial-{secrets.token_hex(4)}{suffixes}"
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error


def write_tensors(
    path: str | Path, kind: str, tensors: dict[str, Tensor], header: dict[str, Any]
) -> None:
    metadata = {"wellposed": json.dumps({"version": FORMAT_VERSION, "kind": kind} | header)}
    tensors = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, metadata))


def read_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors of a file, and its header in today's format."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["wellposed"])
            version, found = int(header["version"]), header["kind"]
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        for migrate in MIGRATIONS[max(version, 1) - 1 :]:
            header = migrate(header) | {"version": FORMAT_VERSION}
    except (AttributeError, OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a wellposed {kind}, or is damaged: {error}") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}: upgrade wellposed to read it")
    if found != kind:
        raise InputError(f"{path} is a {found}, not a {kind}")
    return tensors, header


def check_finite(path: str | Path, tensors: Iterable[Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise InputError(f"{path} is damaged: it holds NaN or infinite values")


def check_resumable(
    place: Path, saved: dict[str, Any], now: dict[str, Any], remedy: str = "delete it"
) -> None:
    """Refuse to go on from the work in a file or a folder, unless its settings are the same."""
    if changed := changed_keys(saved, now):
        raise InputError(
            f"{place} holds a run with different {', '.join(changed)}: repeat that run's settings "
            f"to resume it, or {remedy} to start over"
        )


def changed_keys(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Where JSON values differ. A record says nothing of the keys that came after its release."""
    return [key for key, value in saved.items() if not _same(value, now.get(key))]


def _same(saved: Any, now: Any) -> bool:
    if isinstance(saved, dict) and isinstance(now, dict):
        return not changed_keys(saved, now)
    if isinstance(saved, list) and isinstance(now, list):
        a, b = np.array(saved, object), np.array(now, object)
        if a.shape == b.shape and a.size and all(isinstance(v, float) for v in (*a.flat, *b.flat)):
            # Computed arrays, such as a PSF, differ by rounding from processor to processor.
            return bool(np.abs(a - b).max() <= 1e-4 * np.abs(a).max())
    return bool(saved == now)
