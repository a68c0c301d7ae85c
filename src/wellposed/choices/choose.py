"""The third step of a call: from the model and the data to every setting."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from wellposed.choices import held_out_views, rules
from wellposed.choices.build import Maps, build_variational
from wellposed.choices.conditions import Conditions, is_stack, measure
from wellposed.choices.floor import LEAST_ROUNDINGS, leeway, with_floor
from wellposed.choices.methods import fixed_map, prior_of
from wellposed.choices.networks import check_units
from wellposed.choices.plan import Plan
from wellposed.choices.settings import Settings
from wellposed.choices.sign import allows_nonnegative
from wellposed.choices.trials import relief, strengths
from wellposed.choices.unexplained import excess_over_noise
from wellposed.errors import InputError
from wellposed.methods.bregman import MOST_STEPS, convex_method, steps_to_noise
from wellposed.methods.fbp import FBP
from wellposed.methods.filters import capped_wiener, filterable
from wellposed.methods.network import Network
from wellposed.methods.tiled import Tiling, needs_tiles
from wellposed.noise import Noise
from wellposed.noise.colors import mixed, principal_colors
from wellposed.operators import Identity, Operator, VolumeBeam
from wellposed.regularizers import Ridge
from wellposed.regularizers.differences import OfDifferences

if TYPE_CHECKING:
    from wellposed.instruments import Generic, Model, VolumeScanner


def choose(model: Model, y: Tensor, settings: Settings) -> list[Plan]:
    """A plan for each item of a batch, or one for all the slices of a volume."""
    if (k := model.typical) is not None:
        own = replace(settings, deviations=None).of_item(0, 1)
        return [choose_item(model.item(k), y[k][None], own)]
    return [
        choose_item(model.item(k), item, settings.of_item(k, len(y)))
        for k, item in enumerate(y.split(1))
    ]


@torch.no_grad()
def choose_item(model: Model, y: Tensor, settings: Settings) -> Plan:
    """For one item of data, (1, channels, *data_shape)."""
    y = model.noise.whiten(model.operator, y.detach())
    if not settings.adapts:
        return _for_fixed_map(model, y, settings)
    is_scanned_volume = isinstance(model.operator.unweighted, VolumeBeam)
    plan = (_for_scanned_volume if is_scanned_volume else _for_prior)(model, y, settings)
    A, factor = model.weighted_operator, 1.0
    if settings.tolerance is not None or settings.weight is not None:
        factor = leeway(replace(plan, tolerance=settings.tolerance), A, model.instrument.priors)
    return with_floor(plan, A, y + model.noise.background, settings.max_gain, factor)


def _for_prior(model: Model, y: Tensor, settings: Settings) -> Plan:
    A, level = model.weighted_operator, model.noise.level or 0
    draft = Plan(
        settings.method,
        level,
        nonnegative=allows_nonnegative(A, y, level, model.instrument.drift),
        anchor=_mean_level(A, y),
    )
    R = prior_of(settings.method, A, model.instrument.priors).regularizer
    by_plane = isinstance(R, Ridge) and A.is_local and A.image_space.is_real_plane
    if by_plane and y.shape[1] > 1:
        draft = _measured_by_plane(draft, A, y, model.noise)
    else:
        noise = model.noise
        conditions = measure(A, y, level, noise.spectrum, noise.shading, noise.sky)
        draft = replace(draft, conditions=conditions)
    if is_stack(A):
        draft = _with_psf_error(draft, model, y)
    if settings.bregman:
        return _with_bregman(model, draft, settings, y)
    if isinstance(R, Ridge) and R.convex:
        draft = replace(draft, relief=relief(draft, model.noise))
    plan = complete(model, draft, settings, channels=y.shape[1])
    if settings.weight is None and (share := model.noise.measured_share) < 1:
        plan = plan.strengthened([share**rules.FILLED] * (1 + len(plan.tints)))
    acts_on_steps = R.scale_follows_noise or isinstance(R, OfDifferences)
    if not acts_on_steps or plan.filter_weight is not None:
        return plan
    tried = _after_trials(plan, draft, model, y, is_weight_open=settings.weight is None)
    return tried if settings.weight is None else replace(tried, weight=plan.weight)


def _for_scanned_volume(model: Model, y: Tensor, settings: Settings) -> Plan:
    """It is chosen around one row, so that every slab can have the same plan."""
    A, level = model.weighted_operator, model.noise.level or 0
    scanner = cast("VolumeScanner", model.instrument)
    row, sinogram = scanner.typical_row(A, y)
    conditions = measure(row.weighted_operator, sinogram, level)
    nonnegative = allows_nonnegative(row.weighted_operator, sinogram, level, scanner.drift)
    draft = Plan(
        settings.method, level, conditions.for_volume(scanner.beam), nonnegative=nonnegative
    )
    if settings.bregman:
        return _with_bregman(model, draft, settings, y)
    share = settings.max_gain and settings.max_gain / scanner.gain_factor
    plan = for_variational(A, scanner, draft, replace(settings, max_gain=share))
    plan = replace(plan, tiled=len(scanner.slabs) > 1)
    of_row = replace(draft, conditions=conditions)
    has_trial = plan.method in ("convex", "sharp") or (
        plan.method == "tv" and settings.weight is None
    )
    if not (has_trial and held_out_views.is_unsure(of_row, row.weighted_operator)):
        return plan
    outcome = _tried_on_views(of_row, row, sinogram)
    if outcome.is_flat:
        slab = held_out_views.Scan(*scanner.typical_slab(A, y), level)
        by_rule = for_variational(A, scanner, draft, Settings(plan.method))
        outcome = held_out_views.confirmed_in_volume(outcome, slab, by_rule, scanner.priors)
    tried = outcome.applied_to_volume(plan, settings.scale)
    return tried if settings.weight is None else replace(tried, weight=plan.weight)


def _with_psf_error(draft: Plan, model: Model, y: Tensor) -> Plan:
    """With what the PSF cannot explain, and the conditions where the sample is."""
    A, noise, instrument = model.weighted_operator, model.noise, model.instrument
    trial = for_variational(A, instrument, replace(draft, method="convex"), Settings())
    if trial.ceiling is None:
        return draft
    excess = excess_over_noise(trial, A, instrument.priors, y, noise)
    assert draft.conditions is not None
    factor = rules.noise_in_stack(draft.conditions, excess.noise, excess.residual)
    conditions = draft.conditions if factor == 1 else measure(A, y, factor * draft.noise)
    return replace(draft, conditions=conditions, psf_error=excess.residual)


def _after_trials(plan: Plan, draft: Plan, model: Model, y: Tensor, is_weight_open: bool) -> Plan:
    """Given settings take the place of the chosen ones and change nothing else, so the trials
    start from the rule's."""
    A, instrument, noise = model.weighted_operator, model.instrument, model.noise
    on_views = held_out_views.is_unsure(plan, A) and (is_weight_open or plan.scale is not None)
    has_guide = noise.guess is not None or noise.unfitted is not None
    if not on_views and not (has_guide and (is_weight_open or plan.tints)):
        return plan
    by_rule = for_variational(A, instrument, draft, Settings(plan.method))
    if not on_views:
        return plan.strengthened(strengths(by_rule, A, instrument.priors, y, noise))
    return _tried_on_views(draft, model, y).applied(plan, by_rule)


def _tried_on_views(draft: Plan, model: Model, y: Tensor) -> held_out_views.Outcome:
    def rule(scan: held_out_views.Scan) -> Plan:
        measured = replace(draft, conditions=measure(*scan))
        return for_variational(scan.A, model.instrument, measured, Settings(draft.method))

    whole = held_out_views.Scan(model.weighted_operator, y, draft.noise)
    return held_out_views.tried_on_views(whole, draft.conditions, rule, model.instrument.priors)


def _measured_by_plane(draft: Plan, A: Operator, y: Tensor, noise: Noise) -> Plan:
    """The draft with the conditions of each of a color picture's planes."""
    colors = principal_colors(y[0]) if noise.model is None else noise.model.colors
    levels = noise.plane_levels or [noise.level or 0] * len(colors)
    found: list[Conditions] = []
    for k, plane in enumerate(mixed(colors, y).split(1, 1)):
        bands = None if noise.model is None or noise.model.is_white else noise.model.bands[k]
        shading = None if noise.shading is None else noise.shading[:, k % noise.shading.shape[1]]
        # A gray picture that was saved in color has planes that hold nothing but rounding.
        level = max(levels[k], 1e-3 * found[0].noise * A.norm) if found else levels[k]
        found.append(replace(measure(A, plane, level, bands, shading, noise.sky), is_tint=k > 0))
    draft = replace(draft, conditions=found[0], colors=colors.tolist(), tints=tuple(found[1:]))
    return replace(draft, tint_strengths=(1.0,) * len(draft.tints))


def _for_fixed_map(model: Model, y: Tensor, settings: Settings) -> Plan:
    name = settings.method if settings.method == "fbp" else "a network"
    refusal = InputError(f"{name} takes no weight, scale, maximum gain or constraint")
    if settings.nonnegative or settings.weight is not None or settings.scale is not None:
        raise refusal
    if settings.bregman or settings.solver != "fast":
        raise InputError("Bregman iteration and gradient descent need a variational method")
    plan = Plan(settings.method, model.noise.level or 0, white=settings.white or 1)
    method = fixed_map(plan.method, model, plan.white)
    if isinstance(method, Network):
        check_units(method, y)
    if settings.max_gain is not None:  # which is no demand if the method has proved it already
        proof = method.certificate
        if (proof.gain if proof else math.inf) > settings.max_gain:
            raise refusal
    # Data four times as large must still be within FBP's floor.
    roundings = 8 * method.roundings if isinstance(method, FBP) else LEAST_ROUNDINGS
    return with_floor(
        plan,
        model.weighted_operator,
        y + model.noise.background,
        settings.max_gain,
        roundings=roundings,
    )


def _mean_level(A: Operator, y: Tensor) -> complex:
    """What a cap shrinks in a picture should go gray, and not black."""
    if not A.is_local:
        return 0
    count = float(A.weigh(y.real.new_ones(())).expand(A.data_shape).sum())
    return y.sum().item() / (count * y.shape[1] * A.norm)


def complete(model: Model, draft: Plan, settings: Settings, channels: int = 1) -> Plan:
    """The one path from a prior to its plan.

    The draft says what the data is like: its conditions, its mean level, and whether it allows a
    non-negative image. The settings are those of one item.
    """
    A, instrument, gain = model.weighted_operator, model.instrument, settings.max_gain
    if needs_tiles(A, channels) and (instrument.frame or not A.has_margin):
        tiling = Tiling(A)
        # A tile's gain must be 1, or for a blur a little more, not to dim the image.
        if gain is None or gain / tiling.gain_factor >= (1.05 if A.psf_width else 1):
            share = gain and gain / (tiling.gain_factor * tiling.norm_ratio)
            hardest = max(tiling.operators, key=lambda tile: tile.measured_mask is not None)
            own = replace(settings, max_gain=share)
            return replace(_in_one_piece(hardest, instrument, draft, own, frame=True), tiled=True)
    return _in_one_piece(A, instrument, draft, settings, instrument.frame)


def _in_one_piece(
    A: Operator, instrument: Generic, draft: Plan, settings: Settings, frame: bool
) -> Plan:
    """Under a tight cap on a blur, a clipped filter and then a denoiser give the better image."""
    plan = for_variational(A, instrument, draft, settings)
    c, gain = draft.conditions, settings.max_gain
    assert c is not None
    is_learned_and_convex = plan.scale is not None and plan.start is None
    if gain is None or not 1 <= gain < rules.filter_limit(c) or not is_learned_and_convex:
        return plan
    if (blur := filterable(A)) is None or (A.has_margin and not frame):
        return plan
    filter_weight = rules.FILTER_WEIGHT * c.wiener_weight
    noise = c.noise * A.norm * float(capped_wiener(blur, filter_weight, gain).norm())
    identity = Identity(A.data_shape, spacing=A.image_space.spacing)
    filtered = replace(draft, conditions=Conditions.of(identity, noise, c.contrast), tints=())
    denoising = for_variational(identity, instrument, filtered, settings)
    return replace(denoising, filter_weight=filter_weight)


def for_variational(A: Operator, instrument: Generic, draft: Plan, settings: Settings) -> Plan:
    """The plan of one variational solve on all of A."""
    c, gain = draft.conditions, settings.max_gain
    assert c is not None
    R, weight, scale = prior_of(draft.method, A, instrument.priors).adapted(c)
    if settings.scale is not None:
        if scale is None:
            raise InputError("only a learned prior has an intensity scale: set the weight instead")
        # A given scale moves the knee of the potentials, and keeps their slope at edges.
        weight, scale = weight * scale / settings.scale, settings.scale
    if R.strong_convexity:  # it proves a gain by itself, if its weight is high enough
        weight = max(weight, 1 / (R.strong_convexity * (2 * (gain or math.inf)) ** 2))
    elif gain is None and R.convex:
        has_holes = instrument.masks_hide_pixels and A.measured_mask is not None
        gain = rules.default_gain(A, c) * (rules.HOLES if has_holes else 1)
    start = None
    if not R.convex and R.descent is None:
        rough = Settings(nonnegative=settings.nonnegative, tolerance=rules.START_TOLERANCE)
        start = for_variational(A, instrument, replace(draft, method="convex"), rough)
    is_plain = R.quadratic or settings.bregman or settings.solver != "fast"
    is_tempered = A.can_be_tempered and not is_plain and (A.is_local or R.smooth)
    nonnegative = settings.nonnegative
    if nonnegative is None:  # Tikhonov stays linear unless it is asked
        nonnegative = draft.nonnegative and not R.quadratic
    takes_haze = is_tempered and nonnegative and A.is_local
    weight *= draft.psf_error**rules.ERROR_AS_WEIGHT
    tolerance = settings.tolerance
    if takes_haze:
        weight *= rules.weight_beside_haze(c)
        if tolerance is None and R.smooth:
            tolerance = R.tolerance * rules.tolerance_in_stack(c)
    return replace(
        draft,
        weight=float(weight if settings.weight is None else settings.weight),
        scale=scale,
        nonnegative=bool(nonnegative),
        above_floor=not R.quadratic if settings.nonnegative is None else bool(nonnegative),
        max_gain=gain,
        ceiling=rules.ceiling(A, c, gain) if is_tempered else None,
        haze=A.norm * rules.haze(c) if takes_haze else 0,
        tolerance=tolerance,
        solver=settings.solver,
        start=start,
    )


def _with_bregman(model: Model, draft: Plan, settings: Settings, y: Tensor) -> Plan:
    """Start too smooth, and count the steps until the residual is as small as the noise."""
    A, instrument, gain = model.weighted_operator, model.instrument, settings.max_gain
    if needs_tiles(A, y.shape[1]):
        raise InputError("Bregman iteration is limited to 8 million values: crop the image")
    plan = for_variational(A, instrument, draft, replace(settings, max_gain=None))
    if settings.weight is None:
        plan = replace(plan, weight=rules.BREGMAN_WEIGHT * (plan.weight or 0))
    maps = Maps.of(model.noise, plan)
    method = convex_method(build_variational(A, instrument.priors, plan, instrument.frame, maps))
    values = A.value_count * y.shape[1]
    most = MOST_STEPS if gain is None else int(min(max(1, gain), MOST_STEPS))
    steps = steps_to_noise(method, y, plan.noise * values**0.5, most)
    each = plan.max_gain if gain is None else gain / steps
    return replace(plan, bregman_steps=steps, max_gain=each)
