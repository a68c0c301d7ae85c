"""Denoising and deblurring."""

from collections.abc import Sequence

import numpy as np

from wellposed.api.result import Result
from wellposed.api.steps import run, shape_without_channels
from wellposed.arrays import Array, as_tensor
from wellposed.choices.methods import Method
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments import Camera


def denoise(
    image: Array,
    *,
    ndim: int | None = 2,
    spacing: Sequence[float] | None = None,
    method: Method | None = None,
    noise: Array | None = None,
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
    """
    settings = Settings.among(locals())
    if ndim not in (None, 1, 2, 3):
        raise InputError(f"ndim is 1, 2 or 3, not {ndim!r}")
    ndim = int(ndim or 2)
    array = as_tensor(image, finite=False)
    shape = shape_without_channels(array, channel_axis, ndim)[-ndim:]
    return run(image, Camera.for_denoising(shape, spacing, array.is_complex()), settings)


def deblur(
    image: Array,
    psf: Array,
    *,
    boundary: str | None = None,
    background: float | None = None,
    saturation: float | None = None,
    method: Method | None = None,
    noise: Array | None = None,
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
    """Undo the blur of an image.

    The arguments from `method` on are those of `reconstruct`.

    Args:
        image: An array (..., rows, columns). Leading dimensions are a batch.
        psf: The point spread function, which is scaled to sum to 1.
        boundary: What lies beyond the image's edges. With `"open"` (the default) that is unknown,
            so the larger scene is solved for and its frame returned. `"reflect"` mirrors the
            image, and `"periodic"` wraps it around.
        background: A constant that stays in the result, which is then kept above it instead of
            above zero. It is found unless it is given.
        saturation: Pixels from this level up count as unmeasured, and so do hot and dead ones. It
            is found unless it is given. Infinity keeps every pixel.
    """
    settings = Settings.among(locals())
    shape = shape_without_channels(image, channel_axis, 2)[-2:]
    boundary = "open" if boundary is None else boundary
    camera = Camera.for_deblurring(shape, psf, boundary, background, saturation)
    return run(image, camera, settings)
