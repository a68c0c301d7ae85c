"""The fourth step of a call: from the model and the plans to one fixed map. It sees no data."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import torch
from torch import Tensor

from wellposed.choices.methods import adapts, fixed_map, prior_of
from wellposed.choices.plan import Plan
from wellposed.layout import Layout
from wellposed.methods.base import Reconstructor
from wellposed.methods.bregman import Bregman
from wellposed.methods.descent import GradientDescent, stopped_early
from wellposed.methods.filters import LinearFilter, capped_wiener, filterable
from wellposed.methods.frozen import Frozen
from wellposed.methods.slabs import Slabs
from wellposed.methods.tiled import Tiled
from wellposed.methods.variational import Variational
from wellposed.noise import Noise
from wellposed.operators import Identity, Operator
from wellposed.operators.base import Window
from wellposed.regularizers import Regularizer
from wellposed.regularizers.in_planes import InPlanes, Term
from wellposed.regularizers.total_variation import rounded_total_variation
from wellposed.spaces import cut

if TYPE_CHECKING:
    from wellposed.instruments import Model, VolumeScanner


class Maps(NamedTuple):
    """What a method takes from the noise, pixel by pixel."""

    shading: Tensor | None
    floor: Tensor | None

    @classmethod
    def of(cls, noise: Noise, plan: Plan) -> Maps:
        shading = noise.shading if noise.prior_shading is None else noise.prior_shading
        if plan.relief:
            assert noise.guess is not None and noise.guess.flatness is not None
            shading = noise.guess.flatness**plan.relief * (1 if shading is None else shading)
        return cls(shading, None if noise.sky is None else noise.sky.floor)

    def within(self, window: Window) -> Maps:
        return Maps(*(None if each is None else cut(each, window) for each in self))


NO_MAPS = Maps(None, None)


def build(model: Model, plans: list[Plan], layout: Layout) -> Frozen:
    """There is a plan for each item, or one for all. Items that are alike share a method."""
    noises = model.noises
    are_alike = len(plans) == 1 and model.shares_operator
    are_alike = are_alike and not any(noise.shapes_method for noise in noises)
    count = 1 if are_alike else len(noises)
    parts = [build_item(model.item(k), plans[k % len(plans)]) for k in range(count)]
    if not any(noise.alters_data for noise in noises):
        noises = noises[:1]
    return Frozen(model.operator, layout, parts, noises, model.instrument.crop)


def build_item(model: Model, plan: Plan) -> Reconstructor:
    """The method for one item's whitened data."""
    if not adapts(plan.method):
        return fixed_map(plan.method, model, plan.white, _floor(model.weighted_operator, plan))
    A, instrument, maps = model.weighted_operator, model.instrument, Maps.of(model.noise, plan)
    if not plan.tiled:
        return _in_one_piece(A, instrument.priors, plan, instrument.frame, maps)
    if not A.is_local:
        slabs = cast("VolumeScanner", instrument).slabs
        return Slabs(A, slabs, lambda B: _in_one_piece(B, instrument.priors, plan, False, maps))

    def tile(B: Operator, window: Window) -> Reconstructor:
        return _in_one_piece(B, instrument.priors, plan, True, maps.within(window))

    return Tiled(A, tile, depends_on_window=any(each is not None for each in maps))


def _in_one_piece(A: Operator, priors: str, plan: Plan, frame: bool, maps: Maps) -> Reconstructor:
    if plan.filter_weight is not None:
        blur = filterable(A)
        assert blur is not None and plan.max_gain is not None
        kernel = capped_wiener(blur, plan.filter_weight, plan.max_gain)
        identity = Identity(A.data_shape, spacing=A.image_space.spacing)
        # The stages share the floor. The denoiser's counts after the filter has amplified the data.
        peak = float(torch.fft.rfftn(kernel).abs().max())
        share = replace(plan, floor=0.9 * plan.floor * peak)
        denoiser = build_variational(identity, priors, share, frame, maps)
        return LinearFilter(blur, kernel, denoiser, floor=0.1 * _floor(A, plan))
    method = build_variational(A, priors, plan, frame, maps)
    if plan.bregman_steps:
        return Bregman(method, plan.bregman_steps)
    return GradientDescent(method) if plan.solver == "gradient-descent" else stopped_early(method)


def build_variational(
    A: Operator,
    priors: str,
    plan: Plan,
    frame: bool,
    maps: Maps = NO_MAPS,
    iterations: int | None = None,
) -> Variational:
    assert plan.weight is not None
    regularizer, above = _regularizer(A, priors, plan), None
    if maps.shading is not None:
        regularizer = regularizer.shaded(A.scene(maps.shading))
    if maps.floor is not None and plan.above_floor:
        above = A.scene(maps.floor.clamp_min(0) if plan.nonnegative else maps.floor)
    start = None if plan.start is None else build_variational(A, priors, plan.start, frame, maps)
    return Variational(
        A,
        regularizer,
        plan.weight,
        scale=1 if plan.scale is None else plan.scale,
        nonnegative=plan.nonnegative or above is not None,
        above=above,
        max_gain=plan.max_gain,
        anchor=plan.anchor,
        ceiling=plan.ceiling,
        haze=plan.haze,
        frame=frame,
        tolerance=plan.tolerance,
        floor=_floor(A, plan),
        iterations=iterations,
        start_from=start,
    )


def _floor(A: Operator, plan: Plan) -> float:
    return plan.floor * math.sqrt(A.value_count)


def _regularizer(A: Operator, priors: str, plan: Plan) -> Regularizer:
    assert plan.conditions is not None
    if plan.is_flat and A.image_space.rank == 3:
        return rounded_total_variation()
    prior = prior_of("tv" if plan.is_flat else plan.method, A, priors)
    regularizer, weight, scale = prior.adapted(plan.conditions)
    if not plan.tints:
        return regularizer
    terms = [Term(regularizer, 1, 1)]
    for conditions, strength in zip(plan.tints, plan.tint_strengths, strict=True):
        R, own_weight, own_scale = prior.adapted(conditions)
        assert scale is not None and own_scale is not None
        terms.append(Term(R, strength * own_weight / weight, own_scale / scale))
    return InPlanes(torch.tensor(plan.colors, dtype=torch.float64), terms)
