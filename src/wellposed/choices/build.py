"""The fourth step of a call: from the model and the plans to one fixed map. It sees no data."""

from functools import partial
from typing import TYPE_CHECKING

from wellposed.choices.methods import adapts, fixed_map, prior_of
from wellposed.choices.plan import Plan
from wellposed.layout import Layout
from wellposed.methods.base import Reconstructor
from wellposed.methods.bregman import Bregman
from wellposed.methods.descent import GradientDescent, stopped_early
from wellposed.methods.filters import LinearFilter, capped_wiener, filterable
from wellposed.methods.frozen import Frozen
from wellposed.methods.tiled import Tiled
from wellposed.methods.variational import Variational
from wellposed.operators import Identity, Operator

if TYPE_CHECKING:
    from wellposed.instruments import Model


def build(model: "Model", plans: list[Plan], layout: Layout) -> Frozen:
    """There is a plan for each item, or one for all. Items that are alike share a method."""
    noises = model.noises
    are_alike = len(plans) == 1 and all(noise.weights is None for noise in noises)
    count = 1 if are_alike else len(noises)
    parts = [build_item(model.item(k), plans[k % len(plans)]) for k in range(count)]
    if not any(noise.alters_data for noise in noises):
        noises = noises[:1]
    return Frozen(model.operator, layout, parts, noises, model.instrument.crop)


def build_item(model: "Model", plan: Plan) -> Reconstructor:
    """The method for one item's whitened data."""
    if not adapts(plan.method):
        return fixed_map(plan.method, model, plan.white)
    A, instrument = model.weighted_operator, model.instrument
    if plan.tiled:
        return Tiled(A, partial(_in_one_piece, priors=instrument.priors, plan=plan, frame=True))
    return _in_one_piece(A, instrument.priors, plan, instrument.frame)


def _in_one_piece(A: Operator, priors: str, plan: Plan, frame: bool) -> Reconstructor:
    if plan.filter_weight is not None:
        blur = filterable(A)
        assert blur is not None and plan.max_gain is not None
        kernel = capped_wiener(blur, plan.filter_weight, plan.max_gain)
        identity = Identity(A.data_shape, spacing=A.image_space.spacing)
        return LinearFilter(blur, kernel, build_variational(identity, priors, plan, frame))
    method = build_variational(A, priors, plan, frame)
    if plan.bregman_steps:
        return Bregman(method, plan.bregman_steps)
    return GradientDescent(method) if plan.solver == "gradient-descent" else stopped_early(method)


def build_variational(A: Operator, priors: str, plan: Plan, frame: bool) -> Variational:
    assert plan.conditions is not None and plan.weight is not None
    regularizer, *_ = prior_of(plan.method, A, priors).adapted(plan.conditions)
    return Variational(
        A,
        regularizer,
        plan.weight,
        scale=1 if plan.scale is None else plan.scale,
        nonnegative=plan.nonnegative,
        max_gain=plan.max_gain,
        anchor=plan.anchor,
        frame=frame,
        tolerance=plan.tolerance,
        start_from=None if plan.start is None else build_variational(A, priors, plan.start, frame),
    )
