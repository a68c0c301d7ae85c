"""The report of `denoise`, `deblur` and `ct`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.api.result import Result
from wellposed.api.trust import Trust
from wellposed.api.verdict import FITS, Verdict
from wellposed.methods.certificate import Certificate
from wellposed.provenance import Provenance
from wellposed.reports import layers
from wellposed.reports.page import number, picture, write_page

RESIDUAL_LIMIT = 4  # times the noise


@dataclass(frozen=True)
class Findings:
    """What holds for all the items of a job."""

    source: str
    count: int
    verdict: Verdict
    choices: dict[str, str]
    notes: list[str]
    certificate: Certificate | None
    measurements: list[dict[str, Any]]
    provenance: Provenance


def view_of(name: str, trust: Trust, result: Result) -> dict[str, Any]:
    """One item, as the viewer takes it."""
    before, after = layers.gray_layers([trust.rough, trust.image])
    pictures = {
        "input": before,
        "result": after,
        "residual": layers.map_layer(trust.residual, "signed", RESIDUAL_LIMIT * trust.noise),
        "removed": layers.map_layer(trust.rough - trust.image, "signed"),
        "noise": layers.map_layer(trust.noise_map, "amount"),
        "unconfirmed": layers.map_layer(trust.from_prior, "signed"),
    }
    if not result.operator.is_local:
        (pictures["data"],) = layers.gray_layers([trust.data])
    if trust.corrections.any():
        pictures["corrections"] = layers.map_layer(trust.corrections, "signed")
    if trust.count > 1 and result.operator.is_local:
        name += f", plane {trust.index + 1} of {trust.count}"
    if trust.window:
        rows, columns = (f"{span.start} to {span.stop - 1}" for span in trust.window[-2:])
        name += f", rows {rows} and columns {columns}: the tile that shows the most"
    verdict = result.verdicts[trust.index]
    figures = {
        "name": name,
        "misfit": number(verdict.misfit, 2),
        "verdict": verdict.sentence,
        "scatter": number(float(np.sqrt(np.mean(np.square(trust.noise_map, dtype=float)))), 2),
    }
    return {"figures": figures, "layers": pictures}


def write_report(
    path: Path,
    findings: Findings,
    views: list[dict[str, Any]],
    first: int,
    typical: Result,
    draws: int,
) -> None:
    """The viewer opens at the view `first`."""
    verdict = findings.verdict
    write_page(
        path,
        "trust.html",
        script="viewer.js",
        findings=findings,
        mood="bad" if not verdict.fits else "good" if verdict.sentence == FITS else "unsure",
        is_picture=typical.operator.is_local,
        is_scan=typical.center is not None,
        psf=None if typical.psf is None else picture(typical.psf[None], "amount"),
        has_corrections=any("corrections" in view["layers"] for view in views),
        draws=draws,
        viewer={"views": views, "first": first, "palettes": layers.palettes()},
    )
