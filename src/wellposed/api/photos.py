"""Denoising and deblurring."""

from collections.abc import Sequence

import numpy as np

from wellposed.api.result import Result
from wellposed.api.steps import run, shape_without_channels
from wellposed.arrays import Array, as_tensor, full_precision
from wellposed.choices.methods import Method
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments import Camera, Microscope
from wellposed.instruments.camera.psf import pixel_ratio, prepared_psf
from wellposed.instruments.microscope.psf import prepared_volume_psf
from wellposed.noise import NoiseModel


@full_precision
def denoise(
    image: Array,
    *,
    ndim: int | None = 2,
    spacing: Sequence[float] | None = None,
    repair: bool | None = None,
    method: Method | None = None,
    noise: Array | NoiseModel | None = None,
    weight: float | np.ndarray | None = None,
    scale: float | np.ndarray | None = None,
    max_gain: float | None = None,
    nonnegative: bool | np.ndarray | None = None,
    mask: Array | None = None,
    channel_axis: int | None = None,
    tolerance: float | None = None,
    bregman: bool | None = None,
    solver: str | None = None,
) -> Result:
    """Remove noise from an image, real or complex.

    The arguments from `method` on are those of `reconstruct`.

    Args:
        image: An array (..., rows, columns). Leading dimensions are a batch.
        ndim: How many of the last dimensions make one image: 3 for a volume, or 1 for a signal.
        spacing: The distance from pixel to pixel along each of those, if they differ.
        repair: Whether to fill in hot and dead pixels, cosmic rays and padding first, as is the
            default. `result.notes` says what was found.
    """
    settings = Settings.among(locals())
    if ndim not in (None, 1, 2, 3):
        raise InputError(f"ndim is 1, 2 or 3, not {ndim!r}")
    ndim = int(ndim or 2)
    array = as_tensor(image, finite=False)
    shape = shape_without_channels(array, channel_axis, ndim)[-ndim:]
    camera: Camera
    if ndim == 3 and not array.is_complex():
        camera = Microscope.for_volumes(shape, spacing, repair is not False)
    else:
        camera = Camera.for_denoising(shape, spacing, array.is_complex(), repair is not False)
    return run(image, camera, settings)


@full_precision
def deblur(
    image: Array,
    psf: Array,
    *,
    boundary: str | None = None,
    background: float | None = None,
    saturation: float | None = None,
    spacing: Sequence[float] | None = None,
    psf_spacing: Sequence[float] | None = None,
    repair: bool | None = None,
    clean_psf: bool | None = None,
    method: Method | None = None,
    noise: Array | NoiseModel | None = None,
    weight: float | np.ndarray | None = None,
    scale: float | np.ndarray | None = None,
    max_gain: float | None = None,
    nonnegative: bool | np.ndarray | None = None,
    mask: Array | None = None,
    channel_axis: int | None = None,
    tolerance: float | None = None,
    bregman: bool | None = None,
    solver: str | None = None,
) -> Result:
    """Undo the blur of an image, or of a stack if the PSF has three dimensions.

    The arguments from `method` on are those of `reconstruct`.

    Args:
        image: An array (..., rows, columns), or (..., slices, rows, columns). Leading dimensions
            are a batch.
        psf: The point spread function, which is scaled to sum to 1. It may be a star or a bead on
            its background, a stack of beads, or from `microscope_psf`. `result.psf` is what was
            used.
        boundary: What lies beyond the image's edges. With `"open"` (the default) that is unknown,
            so the larger scene is solved for and its frame returned. `"reflect"` mirrors the
            image, and `"periodic"` wraps it around.
        background: A constant that stays in the result, which is then kept above it instead of
            above zero. Unless it is given, a sky is looked for, which may vary across the frame.
            A stack's is one level.
        saturation: Pixels from this level up count as unmeasured. It is found unless it is given.
            Infinity keeps every pixel.
        spacing: The size of the image's pixels along each axis. Give it for a stack, whose prior
            follows it.
        psf_spacing: That of the PSF's pixels, in the same unit. The PSF is then resampled.
        repair: Whether saturated, hot and dead pixels, cosmic rays and padding count as
            unmeasured, as is the default. `result.notes` says what was found.
        clean_psf: Whether to remove the PSF's background and to undo FFT order, as is the default.
    """
    settings = Settings.among(locals())
    rank = 3 if np.ndim(psf) == 3 else 2
    shape = shape_without_channels(image, channel_axis, rank)[-rank:]
    stretch, cleans = pixel_ratio(psf_spacing, spacing, rank), clean_psf is not False
    rest = "open" if boundary is None else boundary, background, saturation, repair is not False
    if rank == 3:
        psfs = [prepared_volume_psf(psf, stretch, cleans)]
        return run(image, Microscope.for_stacks(shape, psfs, spacing, *rest), settings)
    camera = Camera.for_deblurring(shape, prepared_psf(psf, stretch, cleans), *rest)
    return run(image, camera, settings)
