"""A few numbers that say how hard a problem is. Every weight rule is a function of them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wellposed.arrays import magnitude
from wellposed.methods.objective import best_constant
from wellposed.methods.variational import Variational
from wellposed.operators import Operator, Weighted
from wellposed.regularizers import SquaredDifferences
from wellposed.regularizers.differences import differences, differences_spectrum

# Bounds on noise/contrast. What is left unmeasured harms an image as noise does.
CLEANEST, CLEANEST_IF_UNDERSAMPLED = 0.002, 0.03
NOISIEST = 30


@dataclass(frozen=True)
class Conditions:
    """The problem as a Wiener filter sees it, for an image whose differences are Gaussian."""

    noise: float  # standard deviation, over ‖A‖
    contrast: float  # standard deviation of the image's differences
    response: float  # AᵀA/‖A‖², averaged over the frequencies that let noise through
    resolved: float  # the share of the pixels' freedom that the data determines
    sampling: float  # measurements for each pixel, up to 1

    @classmethod
    def of(cls, A: Operator, noise: float, contrast: float) -> "Conditions":
        sampling = min(1.0, measurements(A) / (A.image_shape[0] * A.image_shape[1]))
        noise = max(
            noise / A.norm, (CLEANEST + CLEANEST_IF_UNDERSAMPLED * (1 - sampling)) * contrast
        )
        contrast = max(contrast, noise / NOISIEST)
        h, prior = A.spectrum, (noise / contrast) ** 2 * differences_spectrum(A.grid)
        passed = h / (h + prior + 1e-30)
        noisy = passed / (h + prior + 1e-30)
        response = float((noisy * h).sum() / noisy.sum())
        return cls(noise, contrast, response, min(float(passed.mean()), sampling), sampling)

    @property
    def wiener_weight(self) -> float:
        """The weight of ½‖Dx‖² that this model makes optimal."""
        return (self.noise / self.contrast) ** 2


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
    size = float(magnitude(y).max())
    y = y / size
    y = y - A.forward(best_constant(A, y))
    rough = A.adjoint(y) / A.norm**2
    contrast = 0.3 * float(rough.std((-2, -1), correction=0).mean()) + 1e-12 / A.norm
    conditions, x = Conditions.of(A, noise / size, contrast), None
    for _ in range(3):
        wiener = Variational(A, SquaredDifferences(), conditions.wiener_weight, iterations=4)
        x = wiener.solve(y, x).x
        contrast = (float(differences(x).square().sum()) / x.numel() / conditions.resolved) ** 0.5
        conditions = Conditions.of(A, noise / size, contrast + 1e-12 / A.norm)
    return Conditions.of(A, noise, conditions.contrast * size)
