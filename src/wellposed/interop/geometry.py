"""Other libraries' CT geometries as our operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wellposed.arrays import Array
from wellposed.errors import InputError
from wellposed.operators import FanBeam, ParallelBeam, Projection


def from_astra(projection: dict[str, Any], volume: dict[str, Any]) -> Projection:
    """From `parallel` or `fanflat`, or the `_vec` form of either with its detector shifted."""
    import astra

    kind = projection["type"].removesuffix("_vec")
    if kind not in ("parallel", "fanflat"):
        raise InputError(f"ASTRA's {projection['type']} geometry is not a 2-D parallel or fan beam")
    vectors = (projection if "Vectors" in projection else astra.geom_2vec(projection))["Vectors"]
    source, detector, pitch = (vectors[:, k] + 1j * vectors[:, k + 1] for k in (0, 2, 4))
    along = pitch / abs(pitch)  # in the frame of each view, all three must stand still
    source, detector, pitch = source / along, detector / along, abs(pitch)
    steady = all(
        np.allclose(v, v[0], rtol=1e-4, atol=1e-4 * pitch[0]) for v in (source, detector, pitch)
    )
    if (
        not steady
        or abs(source[0].real) > 1e-4 * abs(source[0])
        or (kind == "fanflat" and source[0].imag > 0)
    ):
        raise InputError("these ASTRA vectors are not a circular scan with the detector square on")

    shape, window = (volume["GridRowCount"], volume["GridColCount"]), volume["option"]
    pixel = (window["WindowMaxX"] - window["WindowMinX"]) / shape[1]
    if not np.isclose(pixel, (window["WindowMaxY"] - window["WindowMinY"]) / shape[0]):
        raise InputError("the pixels of this ASTRA volume are not square")
    bins, degrees = projection["DetectorCount"], np.rad2deg(np.unwrap(np.angle(along)))
    settings: dict[str, Any] = {
        "bin_width": pitch[0],
        "pixel_size": pixel,
        "center": (bins - 1) / 2 - detector[0].real / pitch[0],
        "axis": (window["WindowMaxY"] / pixel - 0.5, -window["WindowMinX"] / pixel - 0.5),
    }
    if kind == "parallel":
        return ParallelBeam(shape, degrees, bins, **settings)
    return FanBeam(
        shape, degrees, bins, -source[0].imag, (detector[0] - source[0]).imag, **settings
    )


def from_radon(image_shape: Sequence[int], theta: Array, bins: int) -> ParallelBeam:
    """The operator of scikit-image's `radon`, whose output is (bins, views): transpose it.

    That turns the image about index n // 2, which is half a pixel from the middle if n is even.
    With `circle=True` it first cuts out a square, which is as wide as there are bins.
    """
    if bins == min(image_shape):
        row, column = (math.ceil((n - bins) / 2) + bins // 2 for n in image_shape)
    else:
        row, column = (n // 2 for n in image_shape)
    return ParallelBeam(image_shape, theta, bins, center=bins // 2, axis=(row, column))
