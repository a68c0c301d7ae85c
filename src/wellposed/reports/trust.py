"""The report of `denoise`, `deblur` and `ct`."""

from pathlib import Path

from wellposed.api.trust import Trust
from wellposed.reports.page import picture, write_page


def write_report(path: Path, source: str, choices: dict[str, str], trust: Trust) -> None:
    pictures = {
        "data": picture(trust.data),
        "image": picture(trust.image),
        "residual": picture(trust.residual, "signed"),
        "noise": picture(trust.noise_map, "amount"),
        "prior": picture(trust.from_prior, "signed"),
    }
    write_page(path, "trust.html", source=source, choices=choices, trust=trust, pictures=pictures)
