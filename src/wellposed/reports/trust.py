"""The report of `denoise`, `deblur` and `ct`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.api.result import Result
from wellposed.api.trust import Trust
from wellposed.api.verdict import FITS, Verdict
from wellposed.methods.certificate import Certificate
from wellposed.operators import VolumeBeam
from wellposed.provenance import Provenance
from wellposed.reports import layers
from wellposed.reports.page import number, picture, write_page
from wellposed.spaces import spread_spans

TALLEST_SLICE = 8  # pixels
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


def views_of(name: str, trust: Trust, result: Result, most: int) -> list[dict[str, Any]]:
    """One item, as the viewer takes it. A volume gives slices, and a section across them."""
    if isinstance(result.operator.unweighted, VolumeBeam):  # the slab around one slice
        return [_view(name, _of_slice(trust), result)]
    if trust.image.ndim < 4 or trust.data.shape != trust.image.shape:
        return [_view(name, trust, result)]
    slices = trust.image.shape[1]
    first = trust.window[0].start if trust.window else 0
    levels = [span.start for span in spread_spans(slices, 1, min(max(most - 1, 1), slices))]
    views = [_view(f"{name}, slice {first + k}", _section(trust, 1, k), result) for k in levels]
    # Each slice is repeated, so that the section is to scale.
    height = min(round(1 / result.operator.image_space.closeness[0]), TALLEST_SLICE)
    row = int(np.abs(trust.image - trust.image.mean()).sum((0, 1, 3)).argmax())
    across = _section(trust, 2, row, height)
    return [*views, _view(f"{name}, across the slices at row {row}", across, result)]


def _section(trust: Trust, axis: int, place: int, height: int = 1) -> Trust:
    maps = {name: each for name, each in vars(trust).items() if isinstance(each, np.ndarray)}
    return replace(
        trust, **{name: each.take(place, axis).repeat(height, 1) for name, each in maps.items()}
    )


def _of_slice(trust: Trust) -> Trust:
    """With the middle one of the rows that see it."""
    images = {
        name: getattr(trust, name)[:, 0] for name in ("image", "rough", "noise_map", "from_prior")
    }
    row = trust.data.shape[2] // 2
    data = {name: getattr(trust, name)[:, :, row] for name in ("data", "residual", "corrections")}
    return replace(trust, **images | data)


def _view(name: str, trust: Trust, result: Result) -> dict[str, Any]:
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


def _through_focus(psf: np.ndarray) -> np.ndarray:
    """Of a volume's PSF, the section along z. Its root shows the faint cone."""
    return np.sqrt(psf[:, psf.shape[1] // 2].clip(0)) if psf.ndim == 3 else psf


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
        psf=None if typical.psf is None else picture(_through_focus(typical.psf)[None], "amount"),
        is_stack=typical.psf is not None and typical.psf.ndim == 3,
        has_corrections=any("corrections" in view["layers"] for view in views),
        draws=draws,
        viewer={"views": views, "first": first, "palettes": layers.palettes()},
    )
