"""Quick solves of a small version of a scan, which judge its geometry."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from wellposed.instruments.scanner.geometry import Geometry
from wellposed.methods.variational import Variational
from wellposed.noise import structure
from wellposed.operators import Operator, Projection, VolumeBeam, Weighted
from wellposed.regularizers import SquaredDifferences

BINS, MOST_VIEWS = 96, 120  # of the small scan
CONE_BINS, CONE_VIEWS = 48, 48
WEIGHT = 3e-4
CLEAR_WIN = 0.85  # of the other's error


def held_out_error(sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> float:
    """How badly the other views predict every fifth one."""
    A, y = _small(sinogram, degrees, geometry)
    y = y / (y.abs().max() or 1)
    kept = torch.ones(A.data_shape)
    kept[2::5] = 0
    x = _solved(Weighted.keeping_norm(A, kept), y * kept)
    return float(((A.forward(x) - y) * (1 - kept)).norm())


def fitting_error(sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> float:
    """What no image explains."""
    A, y = _small(sinogram, degrees, geometry)
    y = y / (y.abs().max() or 1)
    return float((A.forward(_solved(A, y)) - y).norm())


def has_one_sample(
    sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry, noise: float
) -> bool:
    """Whether some image explains all the views."""
    A, y = _small(sinogram, degrees, geometry)
    binned_noise = noise * (A.bins / sinogram.shape[1]) ** 0.5
    residual = y - A.forward(_solved(A, y))
    return structure.excess([(residual, y)], binned_noise, None) < structure.TOO_MUCH


def cone_turns_the_other_way(
    view: Callable[[int], np.ndarray], beam: VolumeBeam, geometry: Geometry
) -> bool:
    """Whether a small volume fits the views clearly better if their angles are negated.

    A single row would mislead where it is far from the source's plane. `view` reads one view.
    """
    chosen = np.argsort(beam.degrees)[:: -(-len(beam.degrees) // CONE_VIEWS)]
    binning = -(-beam.bins // CONE_BINS)
    tall = min(beam.rows, max(1, round(binning * beam.bin_width / beam.row_height)))
    small = [avg_pool2d(torch.from_numpy(view(k))[None].float(), (tall, binning)) for k in chosen]
    y = torch.cat([each - each.quantile(0.02) for each in small])[None, None]
    if min(y.shape[2], y.shape[4]) < 12 or not y.any():
        return False
    errors = []
    for sign in (-1, 1):
        plane = _coarse(
            replace(geometry, center=beam.center), sign * beam.degrees[chosen], beam.bins, binning
        )
        A = VolumeBeam(
            plane,
            1,
            y.shape[3],
            row_height=tall * beam.row_height,
            center_row=(beam.center_row - (tall - 1) / 2) / tall,
            tilt=beam.tilt,
        )
        A = A.part(A.slices_seen(range(A.rows)), range(A.rows))
        A.norm = A.plane_like_norm
        errors.append(float((A.forward(_solved(A, y)) - y).norm()))
    return wins_clearly(*errors)


def _solved(A: Operator, y: Tensor) -> Tensor:
    return Variational(A, SquaredDifferences(), WEIGHT, iterations=25).solve(y).x


def _small(
    sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry
) -> tuple[Projection, Tensor]:
    views = np.argsort(degrees)[:: -(-len(degrees) // MOST_VIEWS)]
    binning = -(-sinogram.shape[1] // BINS)
    A = _coarse(geometry, degrees[views], sinogram.shape[1], binning)
    small = sinogram[views, : A.bins * binning].reshape(len(views), A.bins, binning).mean(2)
    return A, torch.from_numpy(small).float()[None, None]


def _coarse(geometry: Geometry, degrees: np.ndarray, all_bins: int, binning: int) -> Projection:
    """Its image is wider than the detector."""
    assert geometry.center is not None
    bins = all_bins // binning
    center, spacing = (geometry.center - (binning - 1) / 2) / binning, geometry.spacing * binning
    size = min(
        2.4 * max(center, bins - center), 1.3 * (geometry.source_to_axis or math.inf) / spacing
    )
    coarse = Geometry(
        max(1, int(size)), (geometry.bin_width or 1) * binning, spacing, center=center
    )
    distances = {name: getattr(geometry, name) for name in ("source_to_axis", "source_to_detector")}
    return replace(coarse, **distances).beam(degrees, bins)


def wins_clearly(error: float, other_error: float) -> bool:
    return error < CLEAR_WIN * other_error
