"""The report of a job: which of its items are shown, and what is said of them all."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from wellposed import progress
from wellposed.api.trust import trust
from wellposed.api.verdict import Verdict
from wellposed.cli import summary
from wellposed.cli.signing import shortened
from wellposed.jobs.work import InGroups, Solved, Work, solved_alone
from wellposed.provenance import Provenance
from wellposed.reports.trust import Findings, views_of, write_report

MOST_VIEWS, MOST_VALUES = 7, 2**23
MOST_SLABS = 3
DRAWS, DRAWS_AMONG_MANY = 8, 4


def findings(
    source: str,
    records: list[dict[str, Any]],
    method: str,
    measurements: list[dict[str, Any]],
    provenance: Provenance,
) -> Findings:
    return Findings(
        source,
        len(records),
        summary.verdict_of(records),
        summary.choices(records, shortened(method)),
        summary.notes_of(records),
        summary.certificate_of(records),
        measurements,
        provenance,
    )


def report(
    path: Path,
    findings: Findings,
    work: Work,
    choices: dict[str, Any],
    records: list[dict[str, Any]],
    solved: Solved | None,
) -> None:
    """`solved` is the typical item, if it is at hand."""
    first, indices = _shown(work, records)
    draws = DRAWS if len(indices) == 1 and work.rank == 2 else DRAWS_AMONG_MANY
    views: list[dict[str, Any]] = []
    opening = 0
    with progress.bar("making the report") as show:
        for done, index in enumerate(indices, 1):
            item = solved or solved_alone(work, choices, index)
            maps = trust(item.result, item.data, draws=draws, seed=findings.provenance.seed)
            own = views_of(work.titles[index], maps, item.result, MOST_VIEWS // len(indices))
            opening = len(views) + (len(own) - 1) // 2 if index == first else opening
            views += own
            show(done / len(indices))
    write_report(path, findings, views, opening, item.result, draws)


def _shown(work: Work, records: list[dict[str, Any]]) -> tuple[int, list[int]]:
    """The item to open with, which is one that does not fit if there is any, and all to show."""
    candidates = (work.typical, *range(len(records)))
    unfit = (k for k in candidates if not Verdict(*records[k]["verdict"]).fits)
    first = next(unfit, work.typical)
    largest = max(math.prod(entry["shape"]) for entry in records)
    count = int(np.clip(MOST_VALUES // largest, 1, min(MOST_VIEWS, len(records))))
    if isinstance(work, InGroups):  # a slice costs as much as the slab around it
        count = min(count, MOST_SLABS)
    spread = [(2 * k + 1) * len(records) // (2 * count) for k in range(count)]
    spread[np.abs(np.subtract(spread, first)).argmin()] = first
    return first, spread
