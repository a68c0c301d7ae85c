"""Standard deviations that outliers do not move."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

MEDIAN_SIZE = NormalDist().inv_cdf(0.75)  # of Gaussian values whose standard deviation is 1
FINEST_DETAIL = np.outer([1, -2, 1], [1, -2, 1]) / 6  # a filter that keeps the level of white noise


def deviation(values: np.ndarray) -> float:
    """Of values that scatter about zero."""
    return float(np.median(np.abs(values))) / MEDIAN_SIZE


def deviation_along_rows(values: np.ndarray) -> float:
    """Of white noise on smooth rows, from their second differences."""
    return deviation(np.diff(values, 2)) / math.sqrt(6)


def usual_step(values: np.ndarray) -> float:
    """The median step along the rows, among the neighbors that differ. It is 0 if none do."""
    sample = values[..., :: 1 + math.prod(values.shape[-2:]) // 2**16, :]
    steps = np.abs(np.diff(sample.astype(float)))
    steps = steps[steps > 0]
    return float(np.median(steps)) if steps.size else 0


def significant_share(estimate: Any, threshold: Any) -> Any:
    """How much of an estimate to keep: none up to the threshold, and nearly all far beyond it.

    This is the non-negative garrote (Breiman 1995). Unlike a test, it has no jump.
    """
    size = np.maximum(np.abs(estimate), np.maximum(np.abs(threshold), 1e-300))
    return 1 - np.square(threshold / size)
