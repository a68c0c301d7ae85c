"""The four steps of every reconstruction: lay out, calibrate, choose and build."""

import warnings
from dataclasses import replace

import numpy as np
from torch import Tensor

from wellposed.api.result import Result
from wellposed.api.verdict import verdicts
from wellposed.arrays import Array, Shape, as_tensor, full_precision, same_kind
from wellposed.choices.build import build, build_item
from wellposed.choices.choose import choose
from wellposed.choices.plan import Plan
from wellposed.choices.settings import Settings
from wellposed.errors import FitWarning, InputError
from wellposed.instruments import Instrument, instrument_for
from wellposed.layout import Layout, from_the_end
from wellposed.methods.base import Reconstructor, level_of_the_caller, warn_if_unconverged
from wellposed.operators import Operator


@full_precision
def run(
    data: Array, instrument: Instrument, settings: Settings, plans: list[Plan] | None = None
) -> Result:
    """Reconstruct the data. The parts of a volume bring the `plans` that were chosen for it."""
    layout, y, settings = lay_out(data, instrument, settings)
    model = instrument.calibrate(y, settings)
    plans = plans or choose(model, y, settings)
    method = build(model, plans, layout)

    solution = method.solve(y, with_slack=True)
    warn_if_unconverged(solution)
    if not solution.x.detach().abs().amax().isfinite():
        raise InputError("the reconstruction is not finite: check the weight and the data's range")
    image: Array = layout.image.scatter(method.view(solution.x), layout.batch_shape)
    image = _like(image, data, model.operator)
    judged = verdicts(model, plans, y, solution, settings)
    result = Result.of(image, layout, model, plans, method, solution, judged)
    if not result.fits:
        warnings.warn(result.verdict, FitWarning, stacklevel=level_of_the_caller())
    return result


def _like(image: Tensor, data: Array, A: Operator) -> Array:
    """Of the data's kind. A masked picture keeps its mask, with the result's values beneath."""
    if np.ma.isMaskedArray(data) and A.is_local and image.shape == data.shape:
        mask = np.ma.getmask(data).copy()
        return np.ma.masked_array(same_kind(image, data), mask, fill_value=data.fill_value)
    return same_kind(image, data)


def lay_out(
    data: Array, instrument: Instrument, settings: Settings
) -> tuple[Layout, Tensor, Settings]:
    """The first step: the caller's layout, and the data and the settings as a batch."""
    array = as_tensor(data, finite=False)
    layout = instrument.layout(from_the_end(settings.channel_axis, array))
    y = layout.data.gather(array).contiguous()
    layout = replace(layout, batch_shape=layout.data.batch_shape(array), channels=y.shape[1])
    return layout, y, settings.arranged(data, layout, tuple(y.shape[2:]))


def method_for(A: Operator, y: Tensor, settings: Settings, frame: bool = False) -> Reconstructor:
    """The method that suits one item of A's own data, (1, channels, *data_shape)."""
    model = instrument_for(A, frame).calibrate(y, settings)
    (plan,) = choose(model, y, settings)
    return build_item(model, plan)


def shape_without_channels(data: Array, channel_axis: int | None, rank: int) -> Shape:
    """Of an array whose items have `rank` dimensions, and which must not hide a color axis."""
    array = as_tensor(data, finite=False)
    shape = tuple(array.shape)
    if array.ndim < rank + (channel_axis is not None):
        needs = {1: "a length", 2: "rows and columns", 3: "slices, rows and columns"}[rank]
        raise InputError(f"the data has shape {shape}: it needs {needs}")
    if (channel := from_the_end(channel_axis, array)) is not None:
        return tuple(array.movedim(channel, 0).shape[1:])
    if array.ndim > max(rank, 2) and shape[-1] in (3, 4) and shape[-3] > 4:
        raise InputError(f"shape {shape} looks like color: pass channel_axis=-1")
    return shape
