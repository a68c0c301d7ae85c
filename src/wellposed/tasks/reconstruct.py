"""The path that every one-call function takes: check, choose, freeze, solve."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor, same_kind
from wellposed.choices.conditions import measure, measurements
from wellposed.choices.methods import Request, builder, with_bregman
from wellposed.choices.noise import allows_nonnegative, estimate_noise
from wellposed.choices.prior import Learned
from wellposed.errors import InputError, positive
from wellposed.methods.base import Reconstructor, data_batch, warn_if_unconverged
from wellposed.methods.bregman import Bregman
from wellposed.methods.descent import GradientDescent
from wellposed.methods.filters import LinearFilter
from wellposed.methods.frozen import Frozen, less
from wellposed.methods.network import Network
from wellposed.methods.variational import Variational
from wellposed.operators import Blur, Identity, Operator, Projection, Weighted
from wellposed.operators.weighted import unweighted
from wellposed.tasks.result import Result


class Options(TypedDict, total=False):
    """What all four one-call functions take. Whatever is left out, or None, is chosen."""

    method: str | Path | Learned | Network  # a method's name ("convex"), or a model or its file
    noise: float | None  # standard deviation, in the data's units
    weight: float | None
    scale: float | None  # the intensity step that a learned prior takes for noise
    max_gain: float | None
    nonnegative: bool | None
    mask: Array | None  # of one item's data: non-zero where it was measured
    channel_axis: int | None
    tolerance: float | None
    bregman: bool  # add the residual back until it is as small as the noise
    solver: str  # "fast", or the paper's "gradient-descent"


def reconstruct(y: Array, A: Operator, **options: Unpack[Options]) -> Result:
    """Recover x from y = A(x) + noise, for any operator. See `Options`."""
    return run(y, A, options)


@dataclass(frozen=True)
class Choice:
    method: Reconstructor
    noise: float


def choose(A: Operator, y: Tensor, options: Options, frame: bool = False) -> Choice:
    """The method for one item of data, (1, channels, *data_shape)."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    build, y = builder(options.get("method", "convex")), y.detach()
    given = options.get("noise")
    noise = estimate_noise(A, y) if given is None else positive(given, "the noise", or_zero=True)
    if (scale := options.get("scale")) is not None:
        positive(scale, "the scale")
    # What a cap shrinks in a photo should go gray, not black.
    is_photo = isinstance(unweighted(A), Identity | Blur)
    request = Request(
        A,
        cache(lambda: measure(A, y, noise)),
        allows_nonnegative(A, y, noise),
        options.get("weight"),
        scale,
        options.get("max_gain"),
        options.get("nonnegative"),
        options.get("tolerance"),
        anchor=float(y.sum()) / (measurements(A) * y.shape[1] * A.norm) if is_photo else 0,
        frame=frame,
    )
    solver = options.get("solver", "fast")
    if solver not in ("fast", "gradient-descent"):
        raise InputError(f"the solver is fast or gradient-descent, not {solver!r}")
    if solver != "fast":
        if options.get("bregman") or request.max_gain is not None:
            raise InputError("Bregman iteration and a maximum gain need the fast solver")
        return Choice(GradientDescent(build(replace(request, iterated=True))), noise)
    if options.get("bregman"):
        values = measurements(A) * y.shape[1] / (1 + A.complex_data)
        return Choice(with_bregman(build, request, y, noise * values**0.5), noise)
    return Choice(build(request), noise)


def plane_shape(y: Tensor, channel_axis: int | None) -> tuple[int, ...]:
    """The shape of the data without its channel axis."""
    if y.ndim < 2 + (channel_axis is not None):
        raise InputError(f"the data has shape {tuple(y.shape)}: it needs rows and columns")
    if channel_axis is None:
        if y.ndim > 2 and y.shape[-1] in (3, 4) and y.shape[-3] > 4:
            raise InputError(f"shape {tuple(y.shape)} looks like color: pass channel_axis=-1")
        return tuple(y.shape)
    if not -y.ndim <= channel_axis < y.ndim:
        raise InputError(f"channel_axis={channel_axis} is no axis of shape {tuple(y.shape)}")
    return tuple(y.movedim(channel_axis, 0).shape[1:])


def run(
    data: Array,
    A: Operator,
    options: Options,
    *,
    frame: bool = False,
    background: float = 0,
    volume: bool = False,
) -> Result:
    """Items of a batch each get their own settings; the slices of a volume share one set."""
    y, channel_axis = as_tensor(data, finite=False), options.get("channel_axis")
    if (mask := options.get("mask")) is not None:
        A = Weighted(A, as_tensor(mask, "the mask") != 0)
    batch = data_batch(A, y.movedim(-3, -2) if volume else y, channel_axis)
    samples = [batch[busiest(batch)]] if volume else list(batch)
    choices = [
        choose(A, less(item[None], background, A), _of_item(options, index, len(samples)), frame)
        for index, item in enumerate(samples)
    ]
    method = Frozen([choice.method for choice in choices], channel_axis, background, volume)

    solution, slack = method.solve_with_slack(batch)
    warn_if_unconverged(solution)
    if not solution.x.isfinite().all():
        raise InputError("the reconstruction is not finite: check the weight and the data's range")
    image = method.from_batch(method.view(solution.x), y)
    certificate = method.certificate

    def collect(values: list[Any]) -> Any:
        if len(values) == 1 or values[0] is None:
            return values[0]
        return np.reshape(values, plane_shape(image, channel_axis)[:-2])

    settings = [_settings(choice.method) for choice in choices]
    weight, scale, nonnegative = (collect(list(column)) for column in zip(*settings, strict=True))
    inner = unweighted(A)
    return Result(
        image=same_kind(image, data),
        converged=bool(solution.converged.all()),
        iterations=int(solution.iterations.max()),
        noise=collect([choice.noise for choice in choices]),
        weight=weight,
        scale=scale,
        nonnegative=nonnegative,
        center=inner.center if isinstance(inner, Projection) else None,
        operator=A,
        method=method,
        certificate=certificate and replace(certificate, slack=float(slack.norm())),
    )


def _of_item(options: Options, index: int, count: int) -> Options:
    """Settings may come as a result holds them: an array with one for each item."""
    own: Any = dict(options)
    for name in ("noise", "weight", "scale", "nonnegative"):
        if own.get(name) is not None:
            values = np.ravel(own[name]).tolist()
            if len(values) not in (1, count):
                raise InputError(f"{name} takes one value, or one for each of {count} items")
            own[name] = values[index % len(values)]
    return own


def busiest(slices: Tensor) -> int:
    """The index of the slice that shows the most."""
    return int(torch.stack([item.double().nan_to_num(0, 0, 0).std() for item in slices]).argmax())


def _settings(method: Reconstructor) -> tuple[float | None, float | None, bool]:
    if isinstance(method, Bregman | GradientDescent):
        method = method.method
    if isinstance(method, LinearFilter) and method.denoiser is not None:
        method = method.denoiser
    if not isinstance(method, Variational):
        return None, None, False
    scale = method.scale if list(method.regularizer.parameters()) else None
    return method.weight, scale, method.nonnegative
