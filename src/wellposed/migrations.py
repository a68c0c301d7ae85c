"""How the header of an earlier release's file becomes today's (docs/formats.md)."""

from collections.abc import Callable
from typing import Any

Header = dict[str, Any]


def _from_version_1(header: Header) -> Header:
    if header["kind"] == "checkpoint":
        # These two were left out unless they were given.
        return header | {"settings": {"batch": None, "measured": None} | header["settings"]}
    if header.get("architecture") == "ridge" and header["settings"].get("features"):
        # The library held these numbers, and every adaptive prior was trained with them.
        adaptation = {
            "centers": [-0.3, -1.5, -0.4, 1.5, -0.4, -0.2],
            "spreads": [1.2, 1, 0.8, 1.5, 0.3, 0.3],
            "floors": [0, 0, 0, 0, 0.1, 0.05],
            "threshold_power": 0.4,
            "scale_power": -0.5,
        }
        return header | {"adaptation": adaptation}
    return header


# The first entry takes version 1 to version 2, and so on.
MIGRATIONS: list[Callable[[Header], Header]] = [_from_version_1]
