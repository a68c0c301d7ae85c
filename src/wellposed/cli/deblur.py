from dataclasses import asdict
from typing import Annotated

from typer import Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common, MethodOptions, OpticsOptions


def deblur(
    source: o.Source,
    output: o.Target,
    *,
    psf: Annotated[
        str,
        Option(
            metavar="FILE|NAME",
            help="An image, a stack of beads, an array or a text file; widefield or confocal; or "
            "gaussian:SIGMA[:SIZE], disk:RADIUS, motion:LENGTH[:DEGREES] or airy:RADIUS[:SIZE].",
        ),
    ],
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
    ndim: o.Ndim = None,
    spacing: o.VoxelSize = None,
    optics: OpticsOptions,
    options: MethodOptions,
    common: Common,
) -> None:
    """Undo a known blur, in an image or in a microscope's stack."""
    from wellposed.arrays import Shape
    from wellposed.cli.job import Job
    from wellposed.cli.psfs import Psfs
    from wellposed.instruments import Camera, Microscope
    from wellposed.io.image import Image
    from wellposed.jobs.stacks import voxel_of

    own = {"psf": psf, "boundary": boundary, "background": background, "saturation": saturation}
    own |= {"linear": linear, "noise_from": noise_from, "repair": repair, "clean_psf": clean_psf}
    own |= {"ndim": ndim, "spacing": spacing} | asdict(optics)
    job = Job(source, output, options, common, own)
    psfs = Psfs(psf, optics, ndim, clean_psf, not linear)
    rest = boundary, background, saturation, repair

    def camera(shape: Shape, image: Image, channel: int, count: int) -> Camera:
        return Camera.for_deblurring(shape, psfs.of_plane(image, shape, channel, count), *rest)

    def microscope(shape: Shape, image: Image, channels: list[int], count: int) -> Microscope:
        prepared = psfs.of_volumes(image, shape, channels, count)
        return Microscope.for_stacks(shape, prepared, voxel_of(image), *rest)

    job.run_on_photos(camera, microscope, psfs.axis_of, file_format, not linear)
