"""Gently curved surfaces: the backgrounds of a PSF and of the sky."""

import numpy as np


def monomials(shape: tuple[int, ...]) -> np.ndarray:
    """(rows, columns, 6): 1, y, x, xy, y² − x² and y² + x², where y and x run from −1 to 1."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    return np.stack([np.ones_like(x), y, x, x * y, y**2 - x**2, y**2 + x**2], 2)
