"""The provenance of a command's result."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from wellposed.cli.groups import typed
from wellposed.io.files import split_name
from wellposed.io.hdf5 import all_linked_files
from wellposed.provenance import Provenance, digests


def signed(
    inputs: Iterable[str | Path | None],
    weights: dict[str, str],
    seed: int,
    effort: float | None = None,
) -> Provenance:
    """An input that is a word, such as the name of a PSF, is in the command already."""
    named = (split_name(each)[0] for each in inputs if each is not None)
    paths = [path for path in named if os.path.exists(path)]  # noqa: PTH110  (never raises)
    paths += [file for file in all_linked_files(paths) if file.is_file()]
    command = shlex.join(["wellposed", *map(shortened, typed.get())])
    return Provenance(command, seed, effort, weights, digests(paths))


def shortened(argument: str) -> str:
    """As it was typed, but for absolute paths, of which only the last name is anyone's business."""
    if attached := re.fullmatch(r"(--[\w-]+=|-o)(.+)", argument):
        return attached[1] + shortened(attached[2])
    path, name = split_name(argument)
    if path.is_absolute() and "," + path.anchor not in argument:
        return path.name if name is None else f"{path.name}:{name}"
    first, comma, rest = argument.partition(",")  # methods may be a list
    return shortened(first) + comma + shortened(rest) if comma else argument
