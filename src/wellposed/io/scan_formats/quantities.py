"""Angles and lengths in HDF5 files, by their `units`."""

import math
from typing import Any

import numpy as np

from wellposed.io.hdf5 import units_of, whole
from wellposed.io.image import in_length_unit


def degrees_of(dataset: Any) -> np.ndarray:
    angles, unit = np.asarray(whole(dataset), np.float64).ravel(), units_of(dataset).lower()
    return np.rad2deg(angles) / (1000 if unit == "mrad" else 1) if "rad" in unit else angles


def millimeters(group: Any, name: str) -> float | None:
    """A length, if the file has it and says in which unit."""
    if (dataset := group.get(name)) is None or dataset.dtype.kind not in "iuf" or not dataset.size:
        return None
    length = in_length_unit(abs(float(np.ravel(dataset)[0])), units_of(dataset), "mm")
    return length if 0 < length < math.inf else None
