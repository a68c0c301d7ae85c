"""The operator that the options of `simulate`, `train` and `audit` describe."""

import math
from dataclasses import replace

import numpy as np

from wellposed.cli import parse
from wellposed.cli.groups import OperatorOptions
from wellposed.errors import InputError, positive
from wellposed.instruments.scanner import Geometry
from wellposed.operators import Blur, Identity, Operator
from wellposed.operators.base import checked_operator
from wellposed.operators.blur import scene_shape

RIDGE_CROP = 48


def build_operator(
    given: OperatorOptions, shape: tuple[int, ...], views: int | None = None
) -> Operator:
    if sum(option is not None for option in (given.psf, given.angles, given.operator)) > 1:
        raise InputError("give only one of --psf, --angles and --operator")
    distances = (given.source_to_axis, given.source_to_detector)
    if given.angles is not None:
        pixel_size = 1 if given.pixel_size is None else positive(given.pixel_size, "--pixel-size")
        geometry = Geometry(shape, given.bin_width, pixel_size, *distances)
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
    noise: float | None,
    crop: int | None,
    planes: list[np.ndarray],
    data: np.ndarray | None,
) -> Operator:
    """The operator for clean `planes`, measured `data`, or both."""
    if noise is None:
        raise InputError(f"{method} needs the noise to simulate: give --noise")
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


def check_noise(noise: float, A: Operator, images: list[np.ndarray]) -> None:
    """Catch noise given in gray levels for images that were scaled to run from 0 to 1."""
    positive(noise, "--noise", or_zero=True)
    if A.is_local and noise > 1 >= max(np.abs(x).max() for x in images):
        raise InputError(
            f"--noise {noise:g} would drown images that run from 0 to 1: divide it by white"
        )
