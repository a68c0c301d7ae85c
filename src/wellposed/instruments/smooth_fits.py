"""What smooth images leave unexplained says of the data, for any operator."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import dot, magnitude, seeded, white_noise
from wellposed.errors import InputError
from wellposed.methods.variational import Variational
from wellposed.operators import Operator
from wellposed.operators.complexified import Complexified
from wellposed.regularizers import SquaredDifferences


class Fit(NamedTuple):
    score: float  # how badly it would predict data that it has not seen
    variance: float  # of each real number of the data, if all that is left is noise


def _fits(A: Operator, y: Tensor, weights: Iterable[float], iterations: int) -> Iterator[Fit]:
    """Smooth fits to one item, by falling weight, until they leave too little to judge by.

    Generalized cross-validation (Golub et al. 1979) needs the residual's degrees of freedom,
    which one random probe estimates.
    """
    both = torch.cat([y, A.weigh(white_noise(y, seeded(0)))])
    count, x = A.measurement_count * y.shape[1], None
    for step, weight in enumerate(weights):
        x = Variational(A, SquaredDifferences(), weight, iterations=iterations).solve(both, x).x
        residual = both - A.forward(x)
        misfit = float(dot(residual[:1], residual[:1]))
        freedom = count * float(dot(residual[1:], both[1:]) / dot(both[1:], both[1:]))
        if step and freedom < 0.1 * count:
            return
        freedom = max(freedom, 1)
        yield Fit(misfit / freedom**2, misfit / freedom)


@torch.no_grad()
def residual_noise(A: Operator, y: Tensor) -> float:
    """The standard deviation of the noise, from the fit that cross-validation prefers."""
    size = float(magnitude(y))
    fits: list[Fit] = []
    for fit in _fits(A, y / size, np.logspace(1, -6, 15), 30):
        fits.append(fit)
        if len(fits) > 2 and fits[-3].score < fits[-2].score < fit.score:
            break
    best = min(fits)
    return size * math.sqrt(best.variance * (2 if A.complex_data else 1))


@torch.no_grad()
def check_real_image(A: Operator, y: Tensor) -> None:
    """Refuse complex data that a complex image explains far better than a real one."""
    y = y / magnitude(y)
    real, with_phase = (min(_fits(B, y, (0.3, 0.03), 5)).score for B in (A, Complexified(A)))
    if real > 1.5 * with_phase:
        raise InputError(
            "no real image explains this data, so the image has a phase: make the operator with "
            "complex=True"
        )
