"""How every CPU kernel is compiled, and how many threads it gets.

Numba caches machine code beside the source, or in the user's cache folder when the install is
read-only. It notices edits to a kernel's own file only: after changing `simd.py`, delete
`__pycache__`.
"""

from typing import Any

import numba
import torch

_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}

serial: Any = numba.njit(**_OPTIONS)
threaded: Any = numba.njit(**_OPTIONS, parallel=True)
inlined: Any = numba.njit(inline="always")
prange: Any = numba.prange


def use_torch_threads() -> int:
    """Make `torch.set_num_threads` govern the kernels too, and return the count."""
    wanted = torch.get_num_threads()
    count = min(wanted, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    numba.set_num_threads(count)
    if torch.get_num_threads() != wanted:  # starting Numba's pool resets a shared OpenMP runtime
        torch.set_num_threads(wanted)
    return count
