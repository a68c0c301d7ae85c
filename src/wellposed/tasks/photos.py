"""Denoising and deblurring."""

import math
from typing import Unpack

from wellposed.arrays import Array, as_tensor
from wellposed.errors import InputError
from wellposed.operators import Blur, Identity
from wellposed.operators.blur import unit_psf
from wellposed.tasks.reconstruct import Options, plane_shape, run
from wellposed.tasks.result import Result


def denoise(image: Array, **options: Unpack[Options]) -> Result:
    """Remove noise from an image (..., rows, columns). See `Options`."""
    shape = plane_shape(as_tensor(image, finite=False), options.get("channel_axis"))
    return run(image, Identity(shape[-2:]), options)


def deblur(
    image: Array,
    psf: Array,
    *,
    boundary: str = "open",
    background: float | None = None,
    **options: Unpack[Options],
) -> Result:
    """Undo convolution with `psf`, which is scaled to sum to 1. See `Options`.

    With an open boundary, the larger scene is solved for and the image's frame returned. A
    constant `background` stays in the result, which is then kept above it instead of above zero.
    """
    psf = unit_psf(psf)
    shape = plane_shape(as_tensor(image, finite=False), options.get("channel_axis"))[-2:]
    if background is not None and not math.isfinite(background):
        raise InputError(f"the background must be a number, not {background}")
    if boundary == "open":
        shape = tuple(n + k - 1 for n, k in zip(shape, psf.shape, strict=True))
    return run(image, Blur(psf, shape, boundary), options, frame=True, background=background or 0)
