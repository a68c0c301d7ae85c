"""How far a sample reaches: beyond the detector, or beyond the image that was asked for."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from wellposed.instruments.scanner.geometry import Geometry
from wellposed.noise.robust import deviation_along_rows


def extent(
    sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry, center: float
) -> tuple[Geometry, int, int]:
    """The geometry with its size, and the border and the overhang of a `Field`.

    A solver needs room for the whole sample, or would pile it up at the image's edge.
    """
    bins = sinogram.shape[1]
    ends, sides = cut_off(sinogram), np.array([center + 0.5, bins - 0.5 - center])
    # In a full turn, the long side of the detector sees what the short side misses.
    one_sided = sees_both_sides(degrees) and ends.any() and sides.min() < 0.9 * sides.max()
    geometry = geometry.spanning(2 * sides.max() if one_sided else bins)
    thickness = ends[sides.argmax()] if one_sided else ends.max()
    beyond = math.ceil(overhang(thickness) * sides.max())
    if beyond:
        radius = (sides.max() + beyond) * geometry.spacing
    else:
        radius = _radius_outside(sinogram, degrees, replace(geometry, center=center))
    radius = min(radius, 0.65 * (geometry.source_to_axis or math.inf))
    border = math.ceil(radius / (geometry.pixel_size or 1) - min(geometry.size) / 2)
    return geometry, max(0, border), beyond


def _radius_outside(sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> float:
    """Of the sample, if rays that miss the image hit it. Otherwise 0."""
    bins, every = sinogram.shape[1], slice(None, None, -(-len(degrees) // 64))
    assert geometry.center is not None
    seen = 2 * max(geometry.center, bins - 1 - geometry.center) * geometry.spacing
    if min(geometry.size) * (geometry.pixel_size or 1) >= 0.98 * seen:
        return 0
    views, A = sinogram[every], geometry.beam(degrees[every], bins)
    hits = uniform_filter1d(views, 3) > 0.02 * views.max() + 3 * deviation_along_rows(views)
    misses = A.forward(torch.ones(A.image_shape)).numpy() == 0
    if np.count_nonzero(hits & minimum_filter1d(misses, 3)) < 3:
        return 0
    return (np.abs(np.flatnonzero(hits.any(0)) - A.center).max() + 2) * geometry.spacing


def unwrapped(degrees: np.ndarray) -> np.ndarray:
    """The same angles without a jump from 360 to 0, if the scan has one in its middle."""
    angles = np.sort(degrees)
    gaps = np.diff(angles, append=angles[0] + 360)
    if gaps[-1] < 0 or gaps.max() < max(2 * gaps[-1], 3 * np.median(gaps)):
        return degrees
    return degrees - 360 * (degrees > angles[gaps.argmax()])


def sees_both_sides(degrees: np.ndarray) -> bool:
    """Whether the views go round the circle, though they may have gaps."""
    angles = np.sort(degrees % 360)
    return bool(np.diff(angles, append=angles[0] + 360).max() < 90)


def is_full_turn(degrees: np.ndarray) -> bool:
    angles = np.sort(degrees % 360)
    return bool(np.diff(angles, append=angles[0] + 360).max() < min(30, 3 * 360 / len(angles) + 5))


def cut_off(sinogram: np.ndarray) -> np.ndarray:
    """For each end of the detector, the sample's thickness there as a share of its greatest."""
    width = max(1, sinogram.shape[1] // 100)
    peak = np.quantile(sinogram.max(1), 0.5)
    if not peak > 0 or sinogram.shape[1] < 8:
        return np.zeros(2)
    noise = deviation_along_rows(sinogram) / math.sqrt(width)
    ends = np.stack([sinogram[:, :width].mean(1), sinogram[:, -width:].mean(1)])
    shares = np.quantile(ends, 0.9, axis=1) / peak
    return np.where(shares > 0.12 + 3 * noise / peak, shares, 0)


def overhang(share: float) -> float:
    """A disc's radius beyond the detector's, as a share of that, from its thickness at the edge."""
    return min(1 / math.sqrt(max(1 - share**2, 0.01)) - 0.85, 1) if share else 0
