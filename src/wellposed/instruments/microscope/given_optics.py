"""The PSFs of a stack's channels, from what its file and the user say of the optics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wellposed.arrays import Shape
from wellposed.errors import InputError
from wellposed.instruments.camera.psf import Prepared
from wellposed.io.image import Image, Optics
from wellposed.operators.optics import microscope_psf

MODES = ("widefield", "confocal")
LARGEST = (127, 193, 193)  # of a wide-field PSF. Light from further off is nearly even.
USUAL_PINHOLE = 1  # Airy unit


@dataclass(frozen=True)
class GivenOptics:
    """Options of the command line. The file supplies those that are None."""

    mode: str
    na: float | None = None
    wavelengths: tuple[float, ...] | None = None  # one, or one for each channel
    immersion: float | None = None
    pinhole: float | None = None
    sample: float | None = None
    depth: float = 0

    def psfs(
        self, image: Image, shape: Shape, channels: Sequence[int], count: int
    ) -> list[Prepared]:
        """Of one shape, for these channels of the file's `count`, and for stacks of this shape."""
        optics = image.optics or Optics()
        if optics.axial:
            raise InputError("this is a scan along the optical axis, and not a stack of planes")
        if self.wavelengths and len(self.wavelengths) != count:
            raise InputError(f"--wavelength takes one value for each of the {count} channels")
        found = [self._psf(image, optics, shape, channel) for channel in channels]
        largest = np.max([each.psf.shape for each in found], 0)
        return [each._replace(psf=_padded(each.psf, largest)) for each in found]

    def _psf(self, image: Image, optics: Optics, shape: Shape, channel: int) -> Prepared:
        def own[T](values: tuple[T, ...]) -> T | None:
            return values[channel] if channel < len(values) else None

        if own(optics.modes) == "transmitted":
            return Prepared(np.ones((1, 1, 1)), ("Transmitted light is only denoised.",))
        spacing, wavelength = image.spacing_in("um"), own(self.wavelengths or optics.wavelengths)
        # The light in a lone plane hardly depends on the step to the next.
        step = spacing and (spacing.depth if shape[0] > 1 else spacing.across)
        na, immersion = _first(self.na, optics.na), _first(self.immersion, optics.immersion)
        needed = {
            "--na": na,
            "--wavelength": wavelength,
            "--immersion": immersion,
            "--spacing Z,Y,X": step,
        }
        if missing := [option for option, value in needed.items() if value is None]:
            raise InputError(f"the file does not state all its optics: give {', '.join(missing)}")
        assert (
            spacing and step and na is not None and wavelength is not None and immersion is not None
        )

        voxel, is_confocal = (step, spacing.down, spacing.across), self.mode == "confocal"
        pinhole = _first(self.pinhole, own(optics.pinholes), USUAL_PINHOLE) if is_confocal else None
        psf = microscope_psf(
            voxel,
            na,
            wavelength,
            immersion,
            sample=_first(self.sample, optics.sample),
            depth=self.depth,
            pinhole=pinhole,
            excitation=None if self.wavelengths else own(optics.excitations),
            shape=None if is_confocal else np.minimum(2 * np.array(shape) - 1, LARGEST).tolist(),
        )
        sizes = " × ".join(f"{n:.3g}" for n in voxel[shape[0] == 1 :])
        notes = [
            f"The PSF is {self.mode}, for NA {na:.3g}, {wavelength:.3g} µm, an index of "
            f"{immersion:.4g}{f', a pinhole of {pinhole:.2g} Airy units' if pinhole else ''} and "
            f"{'voxels' if shape[0] > 1 else 'pixels'} of {sizes} µm."
        ]
        if (stated := own(optics.modes)) not in (None, self.mode):
            notes.append(f"The file says that the microscope is {stated}.")
        return Prepared(psf if is_confocal else _keeping_light(psf, shape[0]), tuple(notes))


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def _keeping_light(psf: np.ndarray, planes: int) -> np.ndarray:
    """In wide-field, every plane gets all of a point's light. Scaled like this, the point comes
    back with what all the stack's planes hold of it, whatever the PSF's frame cuts off."""
    return psf / (psf[len(psf) // 2].sum() * min(planes, len(psf)))


def _padded(psf: np.ndarray, shape: np.ndarray) -> np.ndarray:
    before = shape // 2 - np.array(psf.shape) // 2
    return np.pad(psf, list(zip(before, shape - psf.shape - before, strict=True)))
