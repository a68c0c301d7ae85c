"""What `deblur` makes of --psf: the PSF of each plane or volume, and which of the two it solves."""

from dataclasses import astuple

from wellposed.arrays import Shape
from wellposed.cli import parse
from wellposed.cli.groups import OpticsOptions
from wellposed.errors import InputError
from wellposed.instruments.camera.psf import Prepared, on_image_grid
from wellposed.instruments.microscope.given_optics import MODES, GivenOptics
from wellposed.io.image import Image
from wellposed.jobs.stacks import depth_axis, needed_depth_axis


class Psfs:
    def __init__(
        self, text: str, given: OpticsOptions, ndim: int | None, cleans: bool, linear_light: bool
    ) -> None:
        self.ndim, self.optics, self.rank = ndim, None, 3
        if (mode := text.lower().replace("-", "")) in MODES:
            self.optics = _optics(mode, given)
        elif any(value is not None for value in astuple(given)):
            raise InputError("--na and the other optics are for --psf widefield or confocal")
        else:
            self.rank, self._stored = parse.psf_for(text, cleans, linear_light)
        if ndim == 3 and self.rank == 2:
            raise InputError(f"--ndim 3 needs a PSF of three dimensions, and {text} has two")

    def axis_of(self, image: Image, lead: Shape, axes: str | None) -> int | None:
        if self.rank == 2 or self.ndim == 2:
            return None
        is_flat = all(n == 1 for n in lead) or (axes and depth_axis(lead, axes) is None)
        if self.optics and self.ndim is None and is_flat:
            return None
        return needed_depth_axis(image, lead, axes, "--ndim 3" if self.ndim else "a 3-D PSF")

    def of_volumes(
        self, image: Image, shape: Shape, channels: list[int], count: int
    ) -> list[Prepared]:
        if self.optics is None:
            return [self._stored(image)]
        return self.optics.psfs(image, shape, channels, count)

    def of_plane(self, image: Image, shape: Shape, channel: int, count: int) -> Prepared:
        if self.rank == 2:
            return self._stored(image)
        if self.optics and "C" in (image.axes or "") and image.lead:
            raise InputError("each channel needs its own PSF: deblur such files one at a time")
        ((psf, notes, _),) = self.of_volumes(image, (1, *shape), [channel], count)
        focus = on_image_grid(psf[psf.max((1, 2)).argmax()], None)[0]
        alone = "Each plane is deblurred alone, with the PSF in focus. --ndim 3 makes them a stack."
        return Prepared(focus, (*notes, alone))


def _optics(mode: str, given: OpticsOptions) -> GivenOptics:
    if given.pinhole is not None and mode != "confocal":
        raise InputError("--pinhole is for --psf confocal")
    wavelengths = parse.lengths(given.wavelength, "--wavelength")
    return GivenOptics(
        mode,
        given.na,
        wavelengths,
        given.immersion,
        given.pinhole,
        given.sample_index,
        given.depth or 0,
    )
