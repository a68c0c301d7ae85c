from pathlib import Path
from typing import Annotated

from typer import Argument

from wellposed.cli.groups import Common, ScanOptions


def info(
    source: Annotated[Path, Argument(metavar="IN", help="An image, a stack, a folder or a scan.")],
    scan: ScanOptions,
    common: Common,
) -> None:
    """Say what a file holds, and what reconstructing it will take.

    Images count as a scan if they come with angles or flats.
    """
    from wellposed.cli.facts import facts
    from wellposed.cli.output import print_json

    found = facts(source, scan)
    if common.json:
        print_json(found)
        return
    for name, value in found.items():
        if value is not None:
            print(f"{name.replace('_', ' '):26}{_in_words(value)}")


def _in_words(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(_in_words(each or "not stated") for each in value)
    return f"{value:.4g}" if isinstance(value, float) else str(value)
