import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from wellposed.cli.groups import Common

log = logging.getLogger(__name__)


def demo(
    *,
    output: Annotated[Path, Option("-o", "--output", help="A folder for demo.png.")] = Path("demo"),
    common: Common,
) -> None:
    """Compare with the classical methods on sample images."""
    from wellposed.api.demo import comparisons
    from wellposed.cli import parse
    from wellposed.cli.output import check_outputs, print_json
    from wellposed.reports.panels import write_panels
    from wellposed.storage import make_folder

    device = parse.device(common.device)
    make_folder(output)
    picture = output / "demo.png"
    check_outputs([picture], [], common.overwrite)
    log.info("running; the first time, compiling the kernels takes half a minute")
    rows = comparisons(device, common.seed)
    write_panels(picture, [[(p.caption, p.image, p.window) for p in row] for row in rows.values()])
    scores = {task: {p.name: p.psnr for p in row if p.psnr} for task, row in rows.items()}
    for task, row in scores.items():
        log.info("%-7s %s", task, ", ".join(f"{name} {psnr:.1f} dB" for name, psnr in row.items()))
    log.info("wrote %s", picture)
    if common.json:
        print_json({"output": picture, "psnr": scores})
