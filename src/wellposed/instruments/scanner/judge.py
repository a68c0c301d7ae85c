"""Quick solves of a small version of a scan, which judge its geometry."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wellposed.instruments.scanner.geometry import Geometry
from wellposed.methods.variational import Variational
from wellposed.noise import structure
from wellposed.operators import Operator, Projection, Weighted
from wellposed.regularizers import SquaredDifferences

BINS, MOST_VIEWS = 96, 120  # of the small scan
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


def _solved(A: Operator, y: Tensor) -> Tensor:
    return Variational(A, SquaredDifferences(), WEIGHT, iterations=25).solve(y).x


def _small(
    sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry
) -> tuple[Projection, Tensor]:
    """Its image is wider than the detector."""
    views = np.argsort(degrees)[:: -(-len(degrees) // MOST_VIEWS)]
    binning = -(-sinogram.shape[1] // BINS)
    bins = sinogram.shape[1] // binning
    small = sinogram[views, : bins * binning].reshape(len(views), bins, binning).mean(2)
    assert geometry.center is not None
    center, spacing = (geometry.center - (binning - 1) / 2) / binning, geometry.spacing * binning
    size = min(
        2.4 * max(center, bins - center), 1.3 * (geometry.source_to_axis or math.inf) / spacing
    )
    coarse = Geometry(
        max(1, int(size)), (geometry.bin_width or 1) * binning, spacing, center=center
    )
    distances = {name: getattr(geometry, name) for name in ("source_to_axis", "source_to_detector")}
    A = replace(coarse, **distances).beam(degrees[views], bins)
    return A, torch.from_numpy(small).float()[None, None]


def wins_clearly(error: float, other_error: float) -> bool:
    return error < CLEAR_WIN * other_error
