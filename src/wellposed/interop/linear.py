"""SciPy's `LinearOperator`, both ways. Images and data are flattened row by row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from wellposed.arrays import Shape
from wellposed.errors import InputError
from wellposed.operators import CustomOperator, Operator


def to_scipy(A: Operator) -> LinearOperator:
    """A real matrix: complex data and images have each imaginary part after its real one."""
    image_type, data_type = (
        np.complex128 if is_complex else np.float64
        for is_complex in (A.image_space.complex, A.complex_data)
    )

    def forward(x: np.ndarray) -> np.ndarray:
        return _apply(A, x, image_type, A.image_shape)

    def adjoint(y: np.ndarray) -> np.ndarray:
        return _apply(A.T, y, data_type, A.data_shape)

    rows = math.prod(A.data_shape) * (2 if A.complex_data else 1)
    return LinearOperator((rows, A.image_space.unknowns), forward, adjoint, dtype=float)


def _apply(function: Any, vector: np.ndarray, kind: type, shape: Shape) -> np.ndarray:
    """As any real matrix does, this acts on each part of a complex vector."""
    if np.iscomplexobj(vector):
        real, imaginary = (_apply(function, v, kind, shape) for v in (vector.real, vector.imag))
        return real + 1j * imaginary
    return function(vector.astype(float).ravel().view(kind).reshape(shape)).ravel().view(float)


def from_scipy(
    matrix: Any,
    image_shape: Sequence[int],
    data_shape: Sequence[int] = (-1,),
    *,
    complex: bool = False,
) -> Operator:
    """From a `LinearOperator`, or a dense or sparse matrix. Images are real unless `complex`."""
    M = aslinearoperator(matrix)
    if M.shape[1] != math.prod(image_shape):
        raise InputError(f"a matrix of {M.shape} does not act on images of {tuple(image_shape)}")
    try:
        return CustomOperator(
            lambda x: M.matvec(x.numpy(force=True).ravel()).reshape(data_shape),
            image_shape,
            adjoint=lambda y: M.rmatvec(y.numpy(force=True).ravel()).reshape(image_shape),
            complex=complex,
        )
    except NotImplementedError:
        raise InputError("the LinearOperator needs its adjoint: give it an rmatvec") from None
