"""What a signed record needs: who made it, when, how, and from which bytes."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wellposed import __version__
from wellposed.arrays import Array
from wellposed.errors import InputError


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Provenance:
    command: str
    seed: int
    effort: float | None  # of an audit's search
    weights: dict[str, str]  # SHA-256 digests, by name
    inputs: dict[str, str]
    version: str = __version__
    date: str = field(default_factory=_now)


def digests(paths: Iterable[Path]) -> dict[str, str]:
    """Of files and folders, by their last names. A repeated name gets a number."""
    found: dict[str, str] = {}
    for path in dict.fromkeys(paths):
        name = path.name or path.resolve().name
        found[f"{name} ({len(found) + 1})" if name in found else name] = _digest(path)
    return found


def _digest(path: Path) -> str:
    """Of a folder, it is that of the lines which `sha256sum` prints for its files, hidden ones
    aside, in the order of their relative paths."""
    if path.is_dir():
        names = sorted(p.relative_to(path).as_posix() for p in path.rglob("*") if p.is_file())
        shown = [name for name in names if "/." not in f"/{name}"]
        listing = "".join(f"{_digest(path / name)}  {name}\n" for name in shown)
        return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def tensor_digest(arrays: Iterable[Array]) -> str:
    """Of their bytes, one after another."""
    digest = hashlib.sha256()
    for array in arrays:
        if isinstance(array, Tensor):
            array = array.detach().cpu().resolve_conj().contiguous().reshape(-1).view(torch.uint8)
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()
