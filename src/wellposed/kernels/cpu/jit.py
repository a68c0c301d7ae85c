"""How every CPU kernel is compiled, and how many threads it gets.

Numba caches machine code beside the source, or else in the user's cache folder. Where neither can
be written, each process compiles anew.
"""

import hashlib
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch
from numba.core.registry import cpu_target

# The system, the processor's name and its features, as Numba compiles for them.
TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
# In the names of the cache's files, so that unlike processors never write to the same one. Numba
# would also miss an edit to the files that kernels take inline functions from.
_SOURCE = b"".join(Path(__file__).with_name(name).read_bytes() for name in ("simd.py", "bands.py"))
_BUILD = hashlib.sha256(repr(TARGET).encode() + _SOURCE).hexdigest()[:8]
_pool = threading.Lock()


def _compiled(function: Any, parallel: bool, **options: bool) -> Any:
    copy = FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ += f"_{_BUILD}{'p' * parallel}"
    compile_it = partial(numba.njit, copy, nogil=True, error_model="numpy", parallel=parallel)
    try:
        return compile_it(cache=True, **options)
    except RuntimeError:  # there is no folder for a cache
        return compile_it(**options)


def threaded(function: Callable[..., None]) -> Callable[..., None]:
    """A kernel whose `prange` runs in Numba's pool, or else in the caller's thread.

    The pool is left alone if another thread has it, which would abort the process where Numba has
    no OpenMP. It is also left alone under one thread, as in a forked process, where it is dead.
    """
    alone, together = _compiled(function, False), _compiled(function, True)

    def run(*arguments: Any) -> None:
        if thread_count() == 1 or not _pool.acquire(blocking=False):
            return alone(*arguments)
        try:
            _use_torch_threads()
            return together(*arguments)
        finally:
            _pool.release()

    return run


serial: Any = partial(_compiled, parallel=False)
# For a loop that allocates nothing. Counting references to its arrays would take half of its time.
uncounted: Any = partial(serial, _nrt=False)
inlined: Any = numba.njit(inline="always")
prange: Any = numba.prange


def thread_count() -> int:
    """`torch.set_num_threads` governs the kernels too."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def _use_torch_threads() -> None:
    wanted = torch.get_num_threads()
    numba.set_num_threads(thread_count())
    if torch.get_num_threads() != wanted:  # starting Numba's pool resets a shared OpenMP runtime
        torch.set_num_threads(wanted)
