from functools import partial
from typing import Annotated, Any

from typer import Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common, MethodOptions


def deblur(
    source: o.Source,
    output: o.Target,
    *,
    psf: o.Psf,
    boundary: o.Boundary = "open",
    background: Annotated[
        float | None, Option(help="A level that the image stays above.  [default: found]")
    ] = None,
    saturation: Annotated[
        float | None, Option(help="Pixels from this level up are unmeasured.  [default: found]")
    ] = None,
    linear: Annotated[
        bool, Option("--linear", help="Take the values as light, even if tagged sRGB.")
    ] = False,
    options: MethodOptions,
    common: Common,
) -> None:
    """Undo a known blur."""
    from wellposed.cli import parse
    from wellposed.cli.job import Job
    from wellposed.instruments import Camera

    own: dict[str, Any] = {"boundary": boundary, "background": background, "saturation": saturation}
    job = Job(source, output, options, common, own | {"psf": psf, "linear": linear})
    job.run_on_photos(partial(Camera.for_deblurring, psf=parse.psf(str(psf)), **own), not linear)
