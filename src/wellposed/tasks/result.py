from dataclasses import dataclass

import numpy as np

from wellposed.arrays import Array
from wellposed.methods.certificate import Certificate
from wellposed.methods.frozen import Frozen
from wellposed.operators import Operator


@dataclass(frozen=True)
class Result:
    """An image, and every setting that made it, as given or chosen.

    Settings that were chosen for each item of a batch are arrays of the batch's shape. A setting
    that the method does not have is None. Where the noise varies over the data, `noise` is a
    map of it.
    """

    image: Array
    converged: bool
    iterations: int
    noise: float | np.ndarray
    weight: float | np.ndarray | None
    scale: float | np.ndarray | None
    nonnegative: bool | np.ndarray
    background: float | np.ndarray
    center: float | None
    operator: Operator
    method: Frozen  # every choice frozen: method(y) is `image`
    certificate: Certificate | None
