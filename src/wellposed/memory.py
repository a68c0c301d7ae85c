"""Whether a job can fit in memory, asked before it starts."""

import math
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from wellposed.errors import InputError

SOLVER_BYTES, FIXED_MAP_BYTES = 230, 16  # for each value that is solved for at once
SMALL = 2**27  # bytes, for which it is not worth asking
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def check_memory(needed: float, remedy: str) -> None:
    if needed > SMALL and needed > (room := _room()):
        raise InputError(
            f"this needs about {needed / 1e9:,.1f} GB of memory, and at most {room / 1e9:,.1f} GB "
            f"can be had: {remedy}"
        )


def check_solvable(at_once: int, results: int, adapts: bool, remedy: str) -> None:
    """For one solve of `at_once` values, and for all the values of the `results`."""
    check_memory(at_once * (SOLVER_BYTES if adapts else FIXED_MAP_BYTES) + 8 * results, remedy)


def _room() -> float:
    """What other programs hold now does not count, as they may let go of it."""
    process = psutil.Process()
    held = process.memory_info()
    room = min(psutil.virtual_memory().total, _cgroup_limit()) - held.rss
    if sys.platform == "linux" and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room = min(room, limit - held.vms)
    return room


def _cgroup_limit() -> float:
    """The least that any group around this process allows, as in a container or a batch job."""
    limits = [math.inf]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((CGROUPS / controllers / folder / name).read_text()))
    return min(limits)
