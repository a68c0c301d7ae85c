"""The operator that the options of `simulate`, `train` and `audit` describe."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from wellposed.api.noise import find_noise
from wellposed.cli import parse
from wellposed.cli.groups import OperatorOptions
from wellposed.errors import InputError, positive
from wellposed.instruments.scanner import Geometry
from wellposed.io.images import read_image
from wellposed.noise.picture import NoiseModel, checked_noise, level_of
from wellposed.operators import Blur, Identity, Operator
from wellposed.operators.base import checked_operator
from wellposed.operators.blur import scene_shape

log = logging.getLogger("wellposed")

RIDGE_CROP = 48


def build_operator(
    given: OperatorOptions, shape: tuple[int, ...], views: int | None = None
) -> Operator:
    if sum(option is not None for option in (given.psf, given.angles, given.operator)) > 1:
        raise InputError("give only one of --psf, --angles and --operator")
    distances = (given.source_to_axis, given.source_to_detector)
    if given.angles is not None:
        geometry = Geometry(shape, given.bin_width, given.pixel_size, *distances).spanning(1)
        pixel_size = positive(geometry.pixel_size or 0, "--pixel-size")
        bins = given.bin_count or math.ceil(math.hypot(*shape) * pixel_size / geometry.spacing)
        return geometry.beam(parse.angles(given.angles, views), bins)
    if any((given.bin_count, given.pixel_size, *distances)) or given.bin_width is not None:
        raise InputError("the options of a CT geometry need --angles")
    if given.psf is not None:
        return Blur(parse.psf(given.psf), shape, given.boundary)
    if given.operator is not None:
        found = parse.imported(given.operator)
        is_factory = callable(found) and not isinstance(found, Operator)
        A = checked_operator(found(shape) if is_factory else found, given.operator)
        if A.image_space.rank != 2:
            raise InputError(f"files hold 2-D images, and {given.operator} takes {A.image_space}")
        return A
    return Identity(shape)


def operator_for_data(
    given: OperatorOptions, data_shape: tuple[int, ...], image_shape: tuple[int, ...] | None
) -> Operator | None:
    """The operator that made this data, or None if no option describes one."""
    if given == OperatorOptions():
        return Identity(data_shape) if image_shape == data_shape else None
    shape = image_shape or data_shape
    if given.angles is not None:
        given, shape = replace(given, bin_count=data_shape[1]), image_shape or (data_shape[1],) * 2
    elif given.psf is not None and given.boundary == "open":
        shape = scene_shape(data_shape, parse.psf(given.psf).shape)
    A = build_operator(given, shape, views=data_shape[0])
    if A.data_shape != data_shape:
        raise InputError(f"the measured data is {tuple(data_shape)}, but {A} gives {A.data_shape}")
    return A


def training_operator(
    method: str,
    given: OperatorOptions,
    noise: float | NoiseModel | None,
    crop: int | None,
    planes: list[np.ndarray],
    data: np.ndarray | None,
) -> Operator:
    """The operator for clean `planes`, measured `data`, or both."""
    if noise is None:
        raise InputError(f"{method} needs the noise to simulate: give --noise or --noise-from")
    shape = tuple(np.min([plane.shape for plane in planes], 0).tolist()) if planes else None
    if crop is not None:
        shape = (crop, crop)
    elif shape and method == "ridge" and given.angles is None and given.operator is None:
        blur = 0 if given.psf is None else max(parse.psf(given.psf).shape)
        shape = tuple(min(n, RIDGE_CROP + 2 * blur) for n in shape)
    A: Operator | None
    if data is None:
        assert shape is not None
        A = build_operator(given, shape)
    else:
        same = data.shape[1:] if given == OperatorOptions() and not planes else None
        A = operator_for_data(given, data.shape[1:], shape or same)
    if A is None:
        raise InputError("the data and the images differ in shape: give --psf, --angles or --crop")
    check_noise(noise, A, planes if data is None else [data])
    return A


def simulated_noise(level: float | None, like: Path | None) -> float | NoiseModel | None:
    """From --noise or --noise-from. 8-bit and 16-bit pictures count as running from 0 to 1."""
    if like is None:
        return level
    if level is not None:
        raise InputError("give --noise or --noise-from, and not both")
    image = read_image(like)
    if image.mosaic:
        raise InputError(f"{like} is a Bayer mosaic: give --noise-from one of its planes")
    if math.prod(image.lead) > 2:
        raise InputError(f"{like} is {image.values.shape}: --noise-from takes one or two frames")
    first, *second = image.values.reshape(-1, *image.values.shape[len(image.lead) :])
    model = find_noise(
        first, second=second[0] if second else None, channel_axis=-1 if image.color else None
    )
    model = model.rescaled(1 / image.full_scale)
    log.info("the noise of %s is %.4g: %s", like, model.level, model)
    return model


def required_noise(level: float | None, like: Path | None) -> float | NoiseModel:
    if (noise := simulated_noise(level, like)) is None:
        raise InputError("give the noise to simulate: --noise or --noise-from")
    return noise


def check_noise(noise: float | NoiseModel, A: Operator, images: list[np.ndarray]) -> None:
    """Catch noise given in gray levels for images that were scaled to run from 0 to 1."""
    level = level_of(checked_noise(noise, A, "--noise", or_zero=True))
    if A.is_local and level > 1 >= max(np.abs(x).max() for x in images):
        raise InputError(
            f"noise of {level:g} would drown images that run from 0 to 1: divide it by white"
        )
