"""SciPy's `LinearOperator`, both ways. Images and data are flattened row by row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from wellposed.errors import InputError
from wellposed.operators import CustomOperator, Operator


def to_scipy(A: Operator) -> LinearOperator:
    """A real matrix: complex data has each imaginary part after its real one."""
    kind = np.complex128 if A.complex_data else np.float64

    def forward(x: np.ndarray) -> np.ndarray:
        return A(x.astype(float).reshape(A.image_shape)).ravel().view(float)

    def adjoint(y: np.ndarray) -> np.ndarray:
        return A.T(y.astype(float).ravel().view(kind).reshape(A.data_shape)).ravel()

    rows = math.prod(A.data_shape) * (1 + A.complex_data)
    return LinearOperator((rows, math.prod(A.image_shape)), forward, adjoint, dtype=float)


def from_scipy(
    matrix: Any, image_shape: Sequence[int], data_shape: Sequence[int] = (-1,)
) -> Operator:
    """From a `LinearOperator`, or a dense or sparse matrix."""
    M = aslinearoperator(matrix)
    if M.shape[1] != math.prod(image_shape):
        raise InputError(f"a matrix of {M.shape} does not act on images of {tuple(image_shape)}")
    try:
        return CustomOperator(
            lambda x: M.matvec(x.numpy(force=True).ravel()).reshape(data_shape),
            image_shape,
            adjoint=lambda y: M.rmatvec(y.numpy(force=True).ravel()).reshape(image_shape),
        )
    except NotImplementedError:
        raise InputError("the LinearOperator needs its adjoint: give it an rmatvec") from None
