"""Adapters for deepinv, ASTRA, scikit-image and SciPy."""

from wellposed.interop.deepinv import deepinv_method, deepinv_prior, from_deepinv
from wellposed.interop.geometry import from_astra, from_radon
from wellposed.interop.linear import from_scipy, to_scipy

__all__ = [
    "deepinv_method",
    "deepinv_prior",
    "from_astra",
    "from_deepinv",
    "from_radon",
    "from_scipy",
    "to_scipy",
]
