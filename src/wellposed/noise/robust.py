"""Standard deviations that outliers do not move."""

import math
from statistics import NormalDist

import numpy as np

MEDIAN_SIZE = NormalDist().inv_cdf(0.75)  # of Gaussian values whose standard deviation is 1


def deviation(values: np.ndarray) -> float:
    """Of values that scatter about zero."""
    return float(np.median(np.abs(values))) / MEDIAN_SIZE


def deviation_along_rows(values: np.ndarray) -> float:
    """Of white noise on smooth rows, from their second differences."""
    return deviation(np.diff(values, 2)) / math.sqrt(6)
