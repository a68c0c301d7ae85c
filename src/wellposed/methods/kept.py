"""A large volume's solved blocks on disk, so that a job resumes and processes can share it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from torch import Tensor

from wellposed.solvers import Solution
from wellposed.storage import read_tensors, write_tensors

_folder: ContextVar[Path | None] = ContextVar("blocks", default=None)


@contextmanager
def kept_in(folder: Path | None) -> Iterator[None]:
    """Tiled methods keep their tiles there. Under `torchrun`, all processes must solve alike."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def is_keeping() -> bool:
    return _folder.get() is not None


def kept(solve: Callable[[], Solution], data: Tensor, settings: object) -> Solution:
    """What `solve` gives for this data. It is read back if it was kept under the same settings."""
    if (folder := _folder.get()) is None:
        return solve()
    digest = hashlib.sha256(data.cpu().numpy().data)
    digest.update(repr(settings).encode())
    path = folder / f"{digest.hexdigest()[:24]}.block"
    if path.exists():
        return Solution(**read_tensors(path, "block")[0]).to(data.device)
    solution = solve()
    parts = {name: part for name, part in vars(solution).items() if part is not None}
    write_tensors(path, "block", parts, {})
    return solution
