"""Other libraries' CT geometries as our operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wellposed.arrays import Array
from wellposed.errors import InputError
from wellposed.operators import ConeBeam, FanBeam, ParallelBeam, Projection, VolumeBeam


def from_astra(projection: dict[str, Any], volume: dict[str, Any]) -> Projection | VolumeBeam:
    """From `parallel`, `fanflat` or `cone`, or the `_vec` form of one with its detector shifted.

    In three dimensions, ASTRA lays out its arrays otherwise: its volume is ours with the rows
    reversed, `x[:, ::-1]`, and its projections are `y.swapaxes(0, 1)`.
    """
    import astra

    kind = projection["type"].removesuffix("_vec")
    if kind not in ("parallel", "fanflat", "cone"):
        raise InputError(f"ASTRA's {projection['type']} geometry is no parallel, fan or cone beam")
    vectors = (projection if "Vectors" in projection else astra.geom_2vec(projection))["Vectors"]
    if kind != "cone":
        return _in_a_plane(kind, vectors, projection["DetectorCount"], volume)
    from_above = vectors[:, [0, 1, 3, 4, 6, 7]]
    plane = _in_a_plane("fanflat", from_above, projection["DetectorColCount"], volume)
    return _cone(plane, vectors, projection["DetectorRowCount"], volume)


def _cone(plane: Any, vectors: np.ndarray, rows: int, volume: dict[str, Any]) -> VolumeBeam:
    source_z, detector_z, row_height = vectors[0, [2, 5, 11]]
    upright = np.zeros((len(vectors), 6)) + np.array([source_z, detector_z, 0, 0, 0, row_height])
    if not np.allclose(vectors[:, [2, 5, 8, 9, 10, 11]], upright, atol=1e-4 * abs(row_height)):
        raise InputError("these ASTRA vectors are not a circular scan with the detector upright")
    slices, window = volume["GridSliceCount"], volume["option"]
    if not np.isclose(plane.pixel_size, (window["WindowMaxZ"] - window["WindowMinZ"]) / slices):
        raise InputError("the voxels of this ASTRA volume are not cubes")
    beam = ConeBeam(
        (slices, *plane.image_shape),
        plane.degrees,
        (rows, plane.bins),
        plane.source_to_axis,
        plane.source_to_detector,
        bin_width=plane.bin_width,
        row_height=row_height,
        pixel_size=plane.pixel_size,
        center=plane.center,
        center_row=(rows - 1) / 2 + (source_z - detector_z) / row_height,
    )
    center_slice = (source_z - window["WindowMinZ"]) / plane.pixel_size - 0.5
    is_centered = np.allclose([center_slice, *plane.axis], [beam.center_slice, *beam.plane.axis])
    return beam if is_centered else beam.changed(plane=plane, center_slice=center_slice)


def _in_a_plane(kind: str, vectors: np.ndarray, bins: int, volume: dict[str, Any]) -> Projection:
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
    degrees = np.rad2deg(np.unwrap(np.angle(along)))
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
