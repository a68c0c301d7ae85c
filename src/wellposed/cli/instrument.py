"""The operator that the options of `simulate`, `train` and `audit` describe."""

import math

import numpy as np

from wellposed.cli import parse
from wellposed.cli.groups import Instrument
from wellposed.errors import InputError, positive
from wellposed.operators import Blur, Identity, Operator
from wellposed.tasks.ct import beam


def build_operator(given: Instrument, shape: tuple[int, ...]) -> Operator:
    if sum(option is not None for option in (given.psf, given.angles, given.operator)) > 1:
        raise InputError("give only one of --psf, --angles and --operator")
    distances = (given.source_to_axis, given.source_to_detector)
    if given.angles is not None:
        pixel_size = 1 if given.pixel_size is None else positive(given.pixel_size, "--pixel-size")
        lengths = (given.bin_width, pixel_size, *distances)
        degrees, size = parse.angles(given.angles, None), (shape[0], shape[1])
        spacing = beam(size, degrees, 1, None, *lengths).spacing
        bins = given.bin_count or math.ceil(math.hypot(*shape) * pixel_size / spacing)
        return beam(size, degrees, bins, None, *lengths)
    if any((given.bin_count, given.pixel_size, *distances)) or given.bin_width != 1:
        raise InputError("the options of a CT geometry need --angles")
    if given.psf is not None:
        return Blur(parse.psf(given.psf), shape, given.boundary)
    if given.operator is not None:
        found = parse.imported(given.operator)
        A = found(shape) if callable(found) and not isinstance(found, Operator) else found
        if not isinstance(A, Operator):
            raise InputError(f"{given.operator} gives no Operator: use wellposed.CustomOperator")
        return A
    return Identity(shape)


def check_noise(noise: float, A: Operator, images: list[np.ndarray]) -> None:
    """Catch noise given in gray levels for images that were scaled to run from 0 to 1."""
    positive(noise, "--noise", or_zero=True)
    if isinstance(A, Identity | Blur) and noise > 1 >= max(np.abs(x).max() for x in images):
        raise InputError(
            f"--noise {noise:g} would drown images that run from 0 to 1: divide it by white"
        )
