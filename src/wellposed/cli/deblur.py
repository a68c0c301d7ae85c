from typing import Annotated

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
        bool, Option("--linear", help="Take the values as light, even under a tone curve.")
    ] = False,
    file_format: o.Format = None,
    noise_from: o.NoiseFrom = None,
    repair: o.Repair = True,
    clean_psf: Annotated[
        bool, Option(help="Remove the PSF's background, and undo FFT order.")
    ] = True,
    options: MethodOptions,
    common: Common,
) -> None:
    """Undo a known blur."""
    from wellposed.cli import parse
    from wellposed.cli.job import Job
    from wellposed.instruments import Camera
    from wellposed.io.image import Image

    own = {"psf": psf, "boundary": boundary, "background": background, "saturation": saturation}
    own |= {"linear": linear, "noise_from": noise_from, "repair": repair, "clean_psf": clean_psf}
    job = Job(source, output, options, common, own)
    psf_for = parse.psf_for(str(psf), clean_psf, not linear)

    def camera(shape: tuple[int, ...], image: Image) -> Camera:
        return Camera.for_deblurring(
            shape, psf_for(image), boundary, background, saturation, repair
        )

    job.run_on_photos(camera, file_format, not linear)
