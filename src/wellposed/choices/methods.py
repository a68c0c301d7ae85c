"""The table of method names: each entry builds a reconstructor, choosing what was left open."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch import Tensor

from wellposed.choices import rules
from wellposed.choices.conditions import Conditions
from wellposed.choices.networks import for_operator
from wellposed.choices.prior import Learned, Prior, load_model
from wellposed.errors import InputError, positive
from wellposed.methods.base import Reconstructor
from wellposed.methods.bregman import MOST_STEPS, Bregman, convex_method, steps_to_noise
from wellposed.methods.descent import stopped_early
from wellposed.methods.fbp import FBP
from wellposed.methods.filters import LinearFilter, can_filter, capped_wiener
from wellposed.methods.models import read_model, shipped_models
from wellposed.methods.network import Network
from wellposed.methods.tikhonov import quadratic_penalty
from wellposed.methods.variational import Sharpened, Variational
from wellposed.operators import Blur, Identity, Operator, Projection, Weighted
from wellposed.operators.weighted import unweighted
from wellposed.regularizers import Regularizer, Ridge, TotalVariation


@dataclass(frozen=True)
class Request:
    """A problem and the user's settings. None means: choose."""

    A: Operator
    measured: Conditions | None  # None for a method that does not adapt
    allows_nonnegative: bool
    weight: float | None = None
    scale: float | None = None
    max_gain: float | None = None
    nonnegative: bool | None = None
    tolerance: float | None = None
    anchor: float = 0
    frame: bool = False
    iterated: bool = False  # whether an outer iteration needs a plain variational method
    overhang: int = 0  # bins by which a sample is wider than the detector, at each end

    @property
    def conditions(self) -> Conditions:
        assert self.measured is not None
        return self.measured


Builder = Callable[[Request], Reconstructor]


def _variational(
    r: Request,
    regularizer: Regularizer,
    weight: Callable[[Conditions], float],
    first: Reconstructor | None = None,
    **extra: Any,
) -> Variational:
    if r.scale is not None and "scale" not in extra:
        raise InputError("only a learned prior has an intensity scale: set the weight instead")
    # Tikhonov is linear unless asked otherwise, and ½‖x‖² proves a gain by itself.
    nonnegative = r.allows_nonnegative and not regularizer.quadratic
    max_gain = r.max_gain
    if max_gain is None and regularizer.convex and not regularizer.strong_convexity:
        holes = isinstance(r.A, Weighted) and not isinstance(r.A.inner, Projection)
        max_gain = rules.default_gain(r.conditions) * (rules.HOLES if holes else 1)
    return (partial(Sharpened, first) if first else partial(Variational, r.A))(
        regularizer,
        weight(r.conditions) if r.weight is None else r.weight,
        nonnegative=nonnegative if r.nonnegative is None else r.nonnegative,
        max_gain=max_gain,
        anchor=r.anchor,
        frame=r.frame,
        tolerance=r.tolerance,
        **extra,
    )


def _learned(prior: Prior, r: Request) -> Reconstructor:
    c, A, gain = r.conditions, r.A, r.max_gain
    tight = prior.regularizer.convex and not r.iterated and 1 <= (gain or 0) < rules.filter_limit(c)
    if (
        gain
        and tight
        and isinstance(A, Blur)
        and can_filter(A)
        and (r.frame or A.boundary != "open")
    ):
        kernel = capped_wiener(A, rules.FILTER_WEIGHT * c.wiener_weight, gain)
        noise = c.noise * A.norm * float(kernel.norm())
        after = Conditions.of(flat := Identity(A.data_shape), noise, c.contrast)
        denoising = replace(r, A=flat, measured=after, max_gain=1)
        return LinearFilter(A, kernel, _with_prior(prior, denoising))
    return _with_prior(prior, r) if r.iterated else stopped_early(_with_prior(prior, r))


def _with_prior(prior: Prior, r: Request) -> Variational:
    regularizer, weight, scale = prior.adapted(r.conditions)
    # A given scale moves the knee of the potentials, and keeps their slope at edges.
    given = scale if r.scale is None else r.scale
    first = None
    if isinstance(regularizer, Ridge) and not regularizer.convex:
        rough = replace(r, weight=None, scale=None, max_gain=None, tolerance=rules.START_TOLERANCE)
        first = _with_prior(default_prior(r.A), rough)
    return _variational(r, regularizer, lambda _: weight * scale / given, first, scale=given)


def default_prior(A: Operator, family: str = "ridge") -> Prior:
    return _shipped_prior(f"{family}-{'ct' if isinstance(unweighted(A), Projection) else 'photo'}")


@cache
def _shipped_prior(name: str) -> Prior:
    prior = load_model(name, Identity((1, 1)))
    assert isinstance(prior, Prior)
    return prior


def _convex(r: Request) -> Reconstructor:
    return _learned(default_prior(r.A), r)


def _sharp(r: Request) -> Reconstructor:
    return _learned(default_prior(r.A, "sharp"), r)


def _tv(r: Request) -> Reconstructor:
    return _variational(r, TotalVariation(), rules.TV_WEIGHT)


def _tikhonov_differences(r: Request) -> Reconstructor:
    return _variational(r, quadratic_penalty(r.A, "differences"), rules.DIFFERENCES_WEIGHT)


def _tikhonov(r: Request) -> Reconstructor:
    """½‖x‖², except where it would only darken: in denoising, and in unseen margins and holes."""
    inner = unweighted(r.A)
    unseen = isinstance(inner, Blur) and (inner is not r.A or inner.boundary == "open")
    if unseen or isinstance(inner, Identity):
        return _tikhonov_differences(r)
    lowest = 0 if r.max_gain is None else 1 / (2 * positive(r.max_gain, "the maximum gain")) ** 2
    penalty = quadratic_penalty(r.A, "identity")
    return _variational(r, penalty, lambda c: max(rules.IDENTITY_WEIGHT(c), lowest))


def _refuse_settings(r: Request, name: str) -> None:
    if r.nonnegative or any(value is not None for value in (r.weight, r.scale, r.max_gain)):
        raise InputError(f"{name} takes no weight, scale, maximum gain or constraint")


def _fbp(r: Request) -> Reconstructor:
    _refuse_settings(r, "fbp")
    return FBP(r.A, r.overhang)


METHODS: dict[str, Builder] = {
    "convex": _convex,
    "sharp": _sharp,
    "tv": _tv,
    "tikhonov": _tikhonov,
    "tikhonov-differences": _tikhonov_differences,
    "fbp": _fbp,
}


def _model(model: str | Path | Learned | Network, r: Request) -> Reconstructor:
    loaded = load_model(model, r.A) if isinstance(model, str | Path) else model
    if isinstance(loaded, Network):
        network = for_operator(loaded, r.A, r.frame)
        proved = network.certificate.gain if network.certificate else math.inf
        _refuse_settings(
            replace(r, max_gain=None) if proved <= (r.max_gain or 0) else r, "a network"
        )
        return network
    return _learned(loaded.prior if isinstance(loaded, Learned) else loaded, r)


def builder(method: str | Path | Learned | Network) -> Builder:
    """For a method's name, a model's name or file, or what `train` or `load` returned."""
    if method in METHODS:
        return METHODS[str(method)]
    is_file = isinstance(method, str | Path) and Path(method).is_file()
    if is_file or isinstance(method, Learned | Network) or method in shipped_models():
        return partial(_model, method)
    names = ", ".join([*METHODS, *shipped_models()])
    raise InputError(f"the method {str(method)!r} is no model file, nor one of {names}")


def takes_weights(method: str | Path | Learned | Network) -> bool:
    """Whether a method can weigh its data. FBP and networks are fixed maps."""
    builder(method)
    if method in METHODS or not isinstance(method, str | Path):
        return method != "fbp" and not isinstance(method, Network)
    return isinstance(read_model(method)[0], Regularizer)


def oversmoothed(build: Builder, r: Request) -> Request:
    """Where Bregman iteration starts."""
    r = replace(r, iterated=True, max_gain=None)
    usual = convex_method(build(r)).weight
    return r if r.weight is not None else replace(r, weight=rules.BREGMAN_WEIGHT * usual)


def bregman_steps(build: Builder, r: Request, y: Tensor, noise_norm: float) -> int:
    most = MOST_STEPS if r.max_gain is None else int(min(max(1, r.max_gain), MOST_STEPS))
    return steps_to_noise(convex_method(build(oversmoothed(build, r))), y, noise_norm, most)


def with_bregman(build: Builder, r: Request, steps: int) -> Bregman:
    """A maximum gain is shared among the steps."""
    each = None if r.max_gain is None else r.max_gain / steps
    return Bregman(build(replace(oversmoothed(build, r), max_gain=each)), steps)
