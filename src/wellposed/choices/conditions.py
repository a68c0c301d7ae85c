"""A few numbers that say how hard a problem is. Every weight rule is a function of them."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from wellposed.arrays import magnitude
from wellposed.methods.objective import best_constant
from wellposed.methods.variational import Variational
from wellposed.operators import Blur, Operator, Weighted
from wellposed.operators.weighted import unweighted
from wellposed.operators.windows import is_photo, windows_of
from wellposed.regularizers import SquaredDifferences
from wellposed.regularizers.differences import (
    differences,
    differences_adjoint,
    differences_spectrum,
)

# Bounds on noise/contrast. What is left unmeasured harms an image as noise does.
CLEANEST, CLEANEST_IF_UNDERSAMPLED = 0.002, 0.03
NOISIEST = 30
USUAL_DENSITY = 0.75
MOST_FREQUENCIES = 256  # along each axis, in the averages


@dataclass(frozen=True)
class Conditions:
    """The problem as a Wiener filter sees it, for an image whose differences are Gaussian."""

    noise: float  # standard deviation, over ‖A‖
    contrast: float  # standard deviation of the image's differences
    response: float  # AᵀA/‖A‖², averaged over the frequencies that let noise through
    resolved: float  # the share of the pixels' freedom that the data determines
    sampling: float  # measurements for each pixel, up to 1
    tilt: float = 1  # AᵀA at coarse detail, over `response`
    density: float = USUAL_DENSITY  # mean over root mean square of edge strength: low if sparse
    texture: float = 1  # fine detail against coarse, over what the model expects: low if smooth

    @classmethod
    def of(cls, A: Operator, noise: float, contrast: float) -> "Conditions":
        sampling = min(1.0, measurements(A) / (A.image_shape[0] * A.image_shape[1]))
        noise = max(
            noise / A.norm, (CLEANEST + CLEANEST_IF_UNDERSAMPLED * (1 - sampling)) * contrast
        )
        contrast = max(contrast, noise / NOISIEST)
        h, roughness = _spectra(A)
        prior = (noise / contrast) ** 2 * roughness
        passed = h / (h + prior + 1e-30)
        noisy = passed / (h + prior + 1e-30)
        response = float((noisy * h).sum() / noisy.sum())
        resolved = min(float(passed.mean()), sampling)
        coarse = roughness / (1 + 10 * roughness) ** 4 + 1e-30
        tilt = float((coarse * h).sum() / coarse.sum()) / response + 1e-6
        return cls(noise, contrast, response, resolved, sampling, tilt)

    @property
    def wiener_weight(self) -> float:
        """The weight of ½‖Dx‖² that this model makes optimal."""
        return (self.noise / self.contrast) ** 2


def _spectra(A: Operator) -> tuple[Tensor, Tensor]:
    """Of AᵀA and DᵀD, at a sample of the frequencies."""
    steps = (max(1, n // MOST_FREQUENCIES) for n in A.grid)
    sample = tuple(slice(step // 2, None, step) for step in steps)
    return A.spectrum[sample], differences_spectrum(A.grid, sample)


def measurements(A: Operator) -> int:
    """How many real numbers A measures."""
    count = (
        int(A.weights.count_nonzero())
        if isinstance(A, Weighted)
        else torch.Size(A.data_shape).numel()
    )
    return count * (1 + A.complex_data)


@torch.no_grad()
def measure(A: Operator, y: Tensor, noise: float) -> Conditions:
    """Estimate the contrast by MacKay's fixed point, contrast² = ‖Dx‖² / degrees of freedom.

    Each x is a few steps toward the Wiener solution for the contrast before it.
    """
    size, pieces = float(magnitude(y).max()), []
    for B, part in _pieces(A, y):
        pieces.append((B, part / size - B.forward(best_constant(B, part / size))))
    rough = torch.cat([B.adjoint(part) / B.norm**2 for B, part in pieces])
    contrast = 0.3 * float(rough.std((-2, -1), correction=0).mean()) + 1e-12 / A.norm
    conditions = Conditions.of(A, noise / size, contrast)
    images: list[Tensor | None] = [None] * len(pieces)
    for _ in range(3):
        wiener = partial(
            Variational,
            regularizer=SquaredDifferences(),
            weight=conditions.wiener_weight,
            iterations=4,
        )
        solved = [wiener(B).solve(part, x).x for (B, part), x in zip(pieces, images, strict=True)]
        images, steps = list(solved), differences(torch.cat(solved))
        edges = steps.square().sum(1)
        contrast = (float(edges.mean()) / y.shape[1] / conditions.resolved) ** 0.5
        conditions = Conditions.of(A, noise / size, contrast + 1e-12 / A.norm)
    density = float((edges.sqrt().mean() + 1e-20) / (edges.mean().sqrt() + 1e-20))
    h, roughness = _spectra(A)
    passed = h / (h + conditions.wiener_weight * roughness + 1e-30)
    bends = float(differences_adjoint(steps).square().sum() / (edges.sum() + 1e-30))
    texture = bends / (float((passed * roughness).sum() / passed.sum()) + 1e-12) + 1e-6
    return replace(
        Conditions.of(A, noise, conditions.contrast * size), density=density, texture=texture
    )


def _pieces(A: Operator, y: Tensor) -> list[tuple[Operator, Tensor]]:
    """The problem, or of a large photo sixteen windows."""
    inner = unweighted(A)
    side = 128 + (2 * max(inner.psf.shape) if isinstance(inner, Blur) else 0)
    if not is_photo(A) or min(A.data_shape) < 4 * side or math.prod(A.data_shape) < 32 * side**2:
        return [(A, y)]
    starts = ([(2 * k + 1) * n // 8 - side // 2 for k in range(4)] for n in A.data_shape)
    windows = [(slice(r, r + side), slice(c, c + side)) for r, c in product(*starts)]
    grouped: dict[Operator, list[Tensor]] = {}
    for B, window in zip(windows_of(A, windows), windows, strict=True):
        grouped.setdefault(B, []).append(y[..., *window])
    return [(B, torch.cat(parts) * (B.norm / A.norm)) for B, parts in grouped.items()]
