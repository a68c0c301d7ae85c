"""The report of `denoise`, `deblur` and `ct`."""

from pathlib import Path

from wellposed.api.result import Result
from wellposed.api.trust import Trust
from wellposed.reports.page import picture, write_page


def write_report(
    path: Path, source: str, verdict: str, choices: dict[str, str], trust: Trust, result: Result
) -> None:
    pictures = {
        "data": picture(trust.data),
        "image": picture(trust.image),
        "residual": picture(trust.residual, "signed"),
        "noise": picture(trust.noise_map, "amount"),
        "prior": picture(trust.from_prior, "signed"),
    }
    if result.psf is not None:
        pictures["psf"] = picture(result.psf[None], "amount")
    facts = {"source": source, "choices": choices, "notes": result.notes, "verdict": verdict}
    write_page(path, "trust.html", trust=trust, pictures=pictures, **facts)
