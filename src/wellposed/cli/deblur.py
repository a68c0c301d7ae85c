from functools import partial
from typing import Annotated

from typer import Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common, Settings


def deblur(
    source: o.Source,
    output: o.Output,
    *,
    psf: o.Psf,
    boundary: o.Boundary = "open",
    background: Annotated[float | None, Option(help="A level that the image stays above.")] = None,
    settings: Settings,
    common: Common,
) -> None:
    """Undo a known blur."""
    from wellposed.cli import parse
    from wellposed.cli.job import Job
    from wellposed.tasks import photos

    job = Job(source, output, settings, common)
    job.check(psf)
    kernel = parse.psf(str(psf))
    job.run_on_photo(partial(photos.deblur, psf=kernel, boundary=boundary, background=background))
