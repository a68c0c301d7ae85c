"""The quality figures of docs/benchmarks.md, to which a run is held."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
NUMBER = re.compile(r"[−+]?\d+(?:,\d{3})*(?:\.\d+)?")
DECIBELS = 0.05  # by which a figure may fall short, as processors round differently

dropped = []  # a sentence for each figure that has


def figures(row):
    """The numbers in the table row whose first cell is `row`, or begins with it and a colon."""
    lines = (line.strip("| ").split(" | ") for line in PAGE.read_text("utf-8").splitlines())
    found = [
        cells for cells in lines if len(cells) > 1 and row in (cells[0], cells[0].split(":")[0])
    ]
    if len(found) != 1:
        raise LookupError(f"{PAGE.name} has {len(found)} rows named {row!r}")
    numbers = NUMBER.findall(" ".join(found[0][1:]))
    return [float(each.replace("−", "-").replace(",", "")) for each in numbers]


def at_least(row, *measured, allowed=DECIBELS):
    """The scores stand in the order of the row's numbers. None passes over one of those."""
    _compare(row, measured, lambda now, then: now >= then - allowed)


def at_most(row, *measured, allowed):
    """The same, for errors."""
    _compare(row, measured, lambda now, then: now <= then + allowed)


def _compare(row, measured, holds):
    for now, then in zip(measured, figures(row)[: len(measured)], strict=True):
        if now is not None and not holds(now, then):
            dropped.append(f"{row}: {now:.4g}, where {then:g} is published")
