"""The training of a network, from its three choices: target, stabilizer and injected noise."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from wellposed.api.steps import method_for
from wellposed.arrays import Map, seeded
from wellposed.choices import rules
from wellposed.choices.conditions import measure
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.network import Front, Network
from wellposed.networks.unet import UNet
from wellposed.noise.picture import NoiseModel, level_of
from wellposed.operators import Blur, Operator
from wellposed.training.examples import Examples
from wellposed.training.patches import Patches, simulate
from wellposed.training.recipe import Recipe
from wellposed.training.supervised import Supervised

HALO = 12  # pixels: most of what a U-Net's output depends on


def supervised(
    plan: Recipe,
    model: torch.nn.Module,
    A: Operator,
    images: Sequence[Tensor],
    noise: float | NoiseModel,
    measured: Tensor | None = None,
    teacher: str | Path | Reconstructor | None = None,
    trained: Network | None = None,
) -> Supervised:
    """`trained` is a network to go on from, which keeps its front and its scale."""
    if plan.inject not in ("before", "after"):
        raise InputError(f"noise is injected before or after the stabilizer, not {plan.inject!r}")
    if plan.inject == "after" and isinstance(noise, NoiseModel):
        raise InputError(
            "a noise model describes the data, so it is injected before the stabilizer"
        )
    start = plan.start if A.is_local and A.measured_mask is None else "pseudo-inverse"
    halo = HALO if isinstance(model, UNet) and plan.rim else 0
    front = Front("stabilizer" if plan.stabilizer else start, plan.stabilizer, halo)
    method = Network(A, model, 1, {}, trained.front if trained else front)
    if method.applies_operator and isinstance(A, Blur) and A.circulant:  # crops stand in for it
        A = Blur(A.psf, plan.patch_shape(A), "periodic")
        method = Network(A, model, 1, {}, method.front)

    before, after = (noise, 0.0) if plan.inject == "before" else (0.0, level_of(noise))
    teach: Map | None = None
    if teacher is not None:
        y = _sample(A, images, before) if measured is None else measured[-1:]
        teach = _teacher(teacher, A, y, before if measured is None else noise or None)
    draws = 1 if method.applies_operator else plan.steps * plan.batch
    examples = Examples(
        A,
        images,
        before,
        method.inputs,
        plan.patch_shape(A),
        draws,
        measured=measured,
        teacher=teach,
        scale=trained.scale if trained else None,
    )
    return Supervised(method, examples, plan, after)


def _sample(A: Operator, images: Sequence[Tensor], noise: float | NoiseModel) -> Tensor:
    return simulate(A, Patches(images, A.image_shape).validation[:4], noise, seeded(0))


def _teacher(
    given: str | Path | Reconstructor, A: Operator, y: Tensor, noise: float | NoiseModel | None
) -> Map:
    """One fixed method for all the data."""
    if not isinstance(given, Reconstructor):
        given = method_for(A, y[:1], Settings(given, noise))
    if given.operator.data_shape != A.data_shape:
        raise InputError(f"the teacher is for {given.operator}, not {A}")
    return lambda y: A.scene(given.solve(y).x)


def certified_gain(A: Operator, images: Sequence[Tensor], noise: float | NoiseModel) -> float:
    return rules.stabilizer_gain(measure(A, _sample(A, images, noise), level_of(noise)))
