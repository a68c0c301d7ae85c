import math

from wellposed.errors import InputError
from wellposed.methods.variational import Variational
from wellposed.operators import Operator
from wellposed.regularizers import Regularizer, SquaredDifferences, SquaredNorm


class Tikhonov(Variational):
    """R(x) = ½‖x‖², or ½‖Dx‖² with `penalty="differences"`. One FFT solves a periodic blur."""

    def __init__(
        self,
        A: Operator,
        weight: float,
        *,
        penalty: str = "identity",
        nonnegative: bool = False,
        max_gain: float | None = None,
        tolerance: float | None = None,
        floor: float = math.inf,
    ) -> None:
        super().__init__(
            A,
            quadratic_penalty(A, penalty),
            weight,
            nonnegative=nonnegative,
            max_gain=max_gain,
            tolerance=tolerance,
            floor=floor,
        )


def quadratic_penalty(A: Operator, penalty: str) -> Regularizer:
    if penalty == "identity":
        return SquaredNorm()
    if penalty == "differences":
        return SquaredDifferences(periodic=A.wraps_around)
    raise InputError(f'the penalty is "identity" or "differences", not {penalty!r}')
