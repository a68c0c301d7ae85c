"""One run at a time owns an output or a checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from wellposed import distributed
from wellposed.errors import InputError
from wellposed.storage import make_folder


@contextmanager
def owning(output: Path, is_folder: bool = False) -> Iterator[None]:
    """Refuse at once if another run has it. The system frees the lock of a run that dies."""
    with ExitStack() as held:
        distributed.from_first(lambda: held.enter_context(_locked(output, is_folder)))
        yield


@contextmanager
def _locked(output: Path, is_folder: bool) -> Iterator[None]:
    path = output / ".wellposed.lock" if is_folder else output.with_name(f".{output.name}.lock")
    is_new = is_folder and not output.exists()
    if is_folder:
        make_folder(output)
    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is writing {output}: wait for it, or stop it") from None
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held, so that it is nobody else's. Windows refuses.
            path.unlink()
        lock.release()
        if is_new:
            with suppress(OSError):
                output.rmdir()  # only if the run left nothing
