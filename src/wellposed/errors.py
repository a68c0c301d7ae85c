"""What the library raises and warns of."""

import math


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and, where it can, the remedy."""


class ConvergenceWarning(UserWarning):
    """A solver reached its iteration limit before its tolerance."""


class FitWarning(UserWarning):
    """A result does not explain its data, so the PSF, the geometry or the operator is wrong."""


def positive(value: float, name: str, *, or_zero: bool = False) -> float:
    try:
        fits = math.isfinite(value) and (value > 0 or (value == 0 and or_zero))
    except TypeError:  # it is no real number
        fits = False
    if not fits:
        raise InputError(f"{name} must be {'zero or ' * or_zero}a positive number, not {value}")
    return float(value)
