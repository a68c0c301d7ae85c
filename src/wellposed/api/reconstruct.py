import numpy as np

from wellposed.api.result import Result
from wellposed.api.steps import run
from wellposed.arrays import Array, full_precision
from wellposed.choices.methods import Method
from wellposed.choices.settings import Settings
from wellposed.instruments import instrument_for
from wellposed.noise import NoiseModel
from wellposed.operators import Operator
from wellposed.operators.base import checked_operator


@full_precision
def reconstruct(
    y: Array,
    A: Operator,
    *,
    method: Method | None = None,
    noise: Array | NoiseModel | None = None,
    weight: float | np.ndarray | None = None,
    scale: float | np.ndarray | None = None,
    max_gain: float | None = None,
    nonnegative: bool | np.ndarray | None = None,
    mask: Array | None = None,
    channel_axis: int | None = None,
    tolerance: float | None = None,
    bregman: bool | None = None,
    solver: str | None = None,
) -> Result:
    """Recover x from y = A(x) + noise, for any operator.

    Every setting that is left out, or is None, is chosen. Leading dimensions of the data are a
    batch, whose items each get their own settings. `noise`, `weight`, `scale` and `nonnegative`
    may be arrays with one value for each item, as a result holds them.

    Args:
        y: The data. NumPy in gives NumPy out. What a masked array hides counts as unmeasured.
        A: The operator that made the data.
        method: `"convex"` (the default), `"sharp"`, `"tv"`, `"tikhonov"`,
            `"tikhonov-differences"` or, for CT, `"fbp"`. It may also be a model, or its name or
            file.
        noise: The standard deviation of the noise, in the data's units. Give one number to treat
            every value alike, a map with one for each value, or for a picture a model from
            `find_noise`.
        weight: The regularization weight. Higher is smoother.
        scale: The step in intensity that a learned prior takes for noise.
        max_gain: The most that the result may amplify noise, which is then proved. Infinity
            removes the cap.
        nonnegative: Whether to keep the image at or above zero. By default it is kept there if
            the data allows.
        mask: An array of one item's shape that is non-zero where the data was measured. `"nan"`
            takes the data's own NaN and infinite values as unmeasured.
        channel_axis: The axis of the colors, which are reconstructed jointly.
        tolerance: Where the solver stops, as a share of the image's variation.
        bregman: Whether to restore contrast, by adding the residual back until it is as small as
            the noise.
        solver: `"fast"` (the default), or the paper's `"gradient-descent"`.
    """
    settings = Settings.among(locals())
    return run(y, instrument_for(checked_operator(A)), settings)
