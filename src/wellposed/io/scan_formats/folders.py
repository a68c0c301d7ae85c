"""A folder with one projection in each file."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io.folders import image_paths
from wellposed.io.scan_formats.frames import Frames, stack_of
from wellposed.io.tables import TEXT_SUFFIXES, read_angles

log = logging.getLogger(__name__)

FLAT_WORDS = {"flat", "flats", "flatfield", "white", "whites", "bright", "ff", "ob"}
DARK_WORDS = {"dark", "darks", "darkfield", "df"}
WHOLE_NUMBER = r"(?:(?<![^_ /])[-+])?\d+"  # a dash after a word is no sign
NUMBER = re.compile(rf"{WHOLE_NUMBER}(?:\.\d+)?")
FEW = 0.1  # of the projections: another folder with fewer files holds previews or test views


def from_folder(folder: Path, excluded: Sequence[Path]) -> Frames:
    """Flats, darks and a list of angles are told by their names."""
    taken = {path.resolve() for source in excluded for path in image_paths(source)}
    paths = [path for path in image_paths(folder, natural=True) if path.resolve() not in taken]
    names = {path: path.relative_to(folder).as_posix().lower() for path in paths}
    words = {path: set(re.findall("[a-z]+", name)) for path, name in names.items()}
    shared = set.intersection(*words.values()) if words else set()
    flats, darks = (
        [p for p in paths if (words[p] - shared) & kind] for kind in (FLAT_WORDS, DARK_WORDS)
    )
    fields = {*flats, *darks}
    series = _one_series(folder, [name for path, name in names.items() if path not in fields])
    order, labels = _in_order(series)
    by_name = {name: path for path, name in names.items()}
    views = [by_name[series[k]] for k in order]
    data, *stacks = (stack_of(chosen) if chosen else None for chosen in (views, flats, darks))
    frames = Frames(data, stacks[0], stacks[1], labels=labels)
    lists = [
        p
        for p in folder.iterdir()
        if p.suffix.lower() in TEXT_SUFFIXES and re.match("angle|theta", p.name.lower())
    ]
    return frames.with_degrees(read_angles(lists[0])) if len(lists) == 1 else frames


def _one_series(folder: Path, names: list[str]) -> list[str]:
    """The names that differ only in their numbers, without a few that lie in other folders."""
    patterns = Counter(NUMBER.sub("#", name) for name in names)
    main, count = patterns.most_common(1)[0] if patterns else ("", 0)
    rivals = [
        pattern
        for pattern, number in patterns.items()
        if Path(pattern).parent == Path(main).parent or number > FEW * count
    ]
    if len(rivals) != 1:
        raise InputError(
            f"{folder} should hold one numbered series of projections, not {len(rivals)} "
            f"({', '.join(sorted(rivals)[:3])}): name the others with --flats and --darks, or move "
            "them"
        )
    if count < len(names):
        log.info("the projections are %s; %d other files were left out", main, len(names) - count)
    return [name for name in names if NUMBER.sub("#", name) == main]


def _in_order(names: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """By a running number in the names, or else by the values of their numbers. Without a running
    number, the names' own numbers come too, as they may be the angles."""
    digits = [[int(part) for part in re.findall(WHOLE_NUMBER, name)] for name in names]
    numbers = np.array([[float(part) for part in NUMBER.findall(name)] for name in names])
    for column in reversed(list(zip(*digits, strict=False))):
        if (np.diff(np.sort(column)) == 1).all():
            return np.argsort(column), np.sort(column) if min(column) < 0 else None
    varying = numbers[:, np.ptp(numbers, 0) > 0]
    if varying.shape[1] > 1 and all(len(set(column)) < len(column) for column in varying.T):
        other = names[np.argmax(varying[:, 0] != varying[0, 0])]
        raise InputError(
            f"{names[0]} and {other} seem to be of two scans: give each its own folder"
        )
    order = np.lexsort(varying.T[::-1]) if varying.size else np.arange(len(names))
    return order, varying[order, 0] if varying.shape[1] == 1 else None
