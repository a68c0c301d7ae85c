"""Which of two geometries a scan has: the one that better predicts views that were held out."""

import math
from dataclasses import replace

import numpy as np
import torch

from wellposed.instruments.scanner.geometry import Geometry
from wellposed.methods.variational import Variational
from wellposed.operators import Weighted
from wellposed.regularizers import SquaredDifferences

BINS, MOST_VIEWS = 96, 120  # of the small scan
WEIGHT = 3e-4
CLEAR_WIN = 0.85  # of the other's error


def held_out_error(sinogram: np.ndarray, degrees: np.ndarray, geometry: Geometry) -> float:
    """Of a small version of the scan, on an image that is wider than the detector."""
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

    y = torch.from_numpy(small / (np.abs(small).max() or 1)).float()[None, None]
    kept = torch.ones(A.data_shape)
    kept[2::5] = 0
    method = Variational(
        Weighted.keeping_norm(A, kept), SquaredDifferences(), WEIGHT, iterations=25
    )
    return float(((A.forward(method.solve(y * kept).x) - y) * (1 - kept)).norm())


def wins_clearly(error: float, other_error: float) -> bool:
    return error < CLEAR_WIN * other_error
