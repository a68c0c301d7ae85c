"""What was chosen and measured: a record of each item, and what is said of them all."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.api.result import gathered
from wellposed.api.verdict import Verdict, overall
from wellposed.errors import InputError
from wellposed.io.image import Image
from wellposed.jobs.slabs import VolumeInSlabs
from wellposed.jobs.stacks import Stacks
from wellposed.jobs.work import Solved, Work
from wellposed.methods.certificate import Certificate
from wellposed.noise import Noise
from wellposed.scores import quality

log = logging.getLogger(__name__)

CHOSEN = ("noise", "weight", "scale", "nonnegative", "background", "center", "tilt")
MOST_NOTES = 8  # that are printed


def record(item: Solved, truth: Image | None, count: int) -> dict[str, Any]:
    """A map of the noise is recorded as its median."""
    result = item.result
    chosen = {name: getattr(result, name) for name in CHOSEN}
    if result.model.noise_varies:
        chosen["noise"] = np.median(chosen["noise"].ravel()[::7])
    values = {name: np.asarray(value).tolist() for name, value in chosen.items()}
    values |= {
        "noise_varies": result.model.noise_varies,
        "noise_model": noise_in_words(result.model.noises[0]),
        "notes": list(result.notes),
        "center_error": result.center_error,
        "repaired": result.repaired,
        "verdict": overall(result.verdicts),
        "pixel_size": None,
        "converged": result.converged,
        "iterations": result.iterations,
        "certificate": result.certificate and asdict(result.certificate),
        "shape": list(item.values.shape),
        "is_volume": result.operator.image_space.rank == 3,
    }
    return values | item.facts | ({} if truth is None else _score(item, truth, count))


def noise_in_words(noise: Noise) -> str:
    if noise.model is not None:
        return str(noise.model)
    return "white" if noise.spread is None else "white, varies from place to place"


def _score(item: Solved, truth: Image, count: int) -> dict[str, float]:
    values, color = item.values, item.like.color
    if count == 1 and truth.values.shape == values.shape:  # which may be a volume
        truth = truth.plane(())
    elif math.prod(truth.lead) == count:
        truth = truth.plane(truth.place(item.index))
    elif truth.lead or count > 1:
        raise InputError(f"the reference has shape {truth.values.shape}, not {count} images")
    reference = (truth.values if color else truth.gray()).astype(np.float64)
    if reference.shape != values.shape:
        raise InputError(f"the reference has shape {reference.shape}, not {values.shape}")
    if truth.full_scale == 1:
        span = 1 if 0.5 < reference.max() <= 1 and reference.min() >= 0 else np.ptp(reference)
        return quality(values, reference, float(span) or 1, color)
    # The result runs to 1 if it came from `simulate`, and otherwise to its file's white.
    ratio = (np.abs(values).mean() + 1e-30) / (reference.mean() + 1e-30) * truth.full_scale
    white = min((1, 255, 65535), key=lambda white: abs(math.log(ratio / white)))
    return quality(values / white, reference / truth.full_scale, 1, color)


def verdict_of(records: list[dict[str, Any]]) -> Verdict:
    return overall([Verdict(*entry["verdict"]) for entry in records])


def certificate_of(records: list[dict[str, Any]]) -> Certificate | None:
    entries = (entry["certificate"] for entry in records)
    return Certificate.joined([entry and Certificate(**entry) for entry in entries])


def choices(records: list[dict[str, Any]], method: str) -> dict[str, str]:
    lines = {"method": method + ", in 3-D" * all(_column(records, "is_volume"))}
    for name in (*CHOSEN, "pixel_size", "iterations"):
        values = np.concatenate([np.ravel(entry[name]) for entry in records])
        if values[0] is not None and (
            values.any() or name not in ("background", "tilt", "iterations")
        ):
            lines[name.replace("_", " ")] = _span(values)
    misfits = np.array([Verdict(*entry["verdict"]).misfit for entry in records])
    lines["misfit"] = _span(misfits.round(2)) + " times the noise"
    kind = records[len(records) // 2]["noise_model"]
    if kind != "white":
        is_map = any(entry["noise_varies"] for entry in records)
        lines["noise"] += f" ({'the median; ' * is_map}{kind})"
    if error := records[0]["center_error"]:
        lines["center"] += f" ± {error:.1g}" + " (in the middle row)" * ("tilt" in lines)
    if repaired := sum(entry["repaired"] for entry in records):
        lines["repaired"] = f"{repaired} values"
    return lines


def _span(values: np.ndarray) -> str:
    """A setting as text. One that varies over a stack is shown as its range."""
    low, high = values.min(), values.max()
    if isinstance(low, np.bool_):
        return "in some slices" if low != high else "yes" if low else "no"
    return f"{low:.5g}" if low == high else f"{low:.5g} to {high:.5g}"


def _column(records: list[dict[str, Any]], name: str) -> list[Any]:
    return [entry[name] for entry in records]


def notes_of(records: list[dict[str, Any]]) -> list[str]:
    return gathered(_column(records, "notes"))


def _scores(records: list[dict[str, Any]]) -> dict[str, float]:
    names = [name for name in ("psnr", "ssim") if name in records[0]]
    return {name: float(np.mean(_column(records, name))) for name in names}


def _whole_shape(records: list[dict[str, Any]], work: Work) -> list[int]:
    if isinstance(work, Stacks):
        return [*work.photos.lead, *records[0]["shape"][1:]]
    return [*work.lead, *records[0]["shape"]]


def tell(
    records: list[dict[str, Any]], work: Work, output: Path, method: str, seconds: float
) -> bool:
    """Return whether every result fits its data."""
    verdict, proof = verdict_of(records), certificate_of(records)
    if proof is None and not all(_column(records, "converged")):
        claim = "No certificate: the solver stopped short, so nothing is proved of this result."
    else:
        claim = str(
            proof or "No certificate: nothing is proved of this result. An audit measures its gain."
        )
    log.info("%s\n%s", verdict.sentence, claim, extra={"leads": True})
    for name, value in choices(records, method).items():
        log.info("%-12s %s", name, value)
    notes = notes_of(records)
    for note in notes[:MOST_NOTES]:
        log.info("%s", note)
    if len(notes) > MOST_NOTES:
        log.info("--json lists %d more such notes", len(notes) - MOST_NOTES)
    if len(records) > 1:
        how = "with one set of choices" if work.shares_choices else "each with its own settings"
        what = "images were reconstructed slice by slice in 2-D"
        if all(_column(records, "is_volume")):
            what = "stacks were reconstructed in 3-D"
        if isinstance(work, VolumeInSlabs):
            what = "slices were reconstructed as a volume"
        log.info("%d %s, %s", len(records), what, how)
    if scores := _scores(records):
        log.info("%-12s PSNR %.2f dB, SSIM %.4f", "reference", *scores.values())
    are_alike = len({str(shape) for shape in _column(records, "shape")}) == 1
    sizes = "×".join(map(str, _whole_shape(records, work))) if are_alike else "various sizes"
    log.info("wrote %s (%s) in %.1f s", output, sizes, seconds)
    return verdict.fits


def as_json(
    records: list[dict[str, Any]], work: Work, output: Path, method: str, seconds: float
) -> dict[str, Any]:
    verdict, proof, typical = verdict_of(records), certificate_of(records), records[work.typical]
    is_single = work.shares_choices or len(records) == 1
    chosen = {
        name: typical[name] if is_single or typical[name] is None else _column(records, name)
        for name in CHOSEN
    }
    return {
        "output": output,
        "method": method,
        "ndim": 3 if typical["is_volume"] else 2,
        "fits": verdict.fits,
        "verdict": verdict.sentence,
        "misfit": verdict.misfit,
        **chosen,
        "pixel_size": records[0]["pixel_size"],
        "converged": all(_column(records, "converged")),
        "iterations": max(_column(records, "iterations")),
        "certificate": proof and proof.summary(),
        "noise_model": typical["noise_model"],
        "notes": notes_of(records),
        "center_error": records[0]["center_error"],
        "repaired": sum(_column(records, "repaired")),
        "shape": _whole_shape(records, work),
        "seconds": seconds,
        **_scores(records),
    }
