"""Training and loading: from a method's name and the user's settings to an objective."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wellposed import progress
from wellposed.arrays import Array, as_tensor, in_precision
from wellposed.choices.conditions import Conditions
from wellposed.choices.networks import for_operator
from wellposed.choices.prior import Learned, Prior, load_model
from wellposed.errors import ConvergenceWarning, InputError, positive
from wellposed.methods.base import Reconstructor, data_batch
from wellposed.methods.models import ARCHITECTURES
from wellposed.methods.network import Network
from wellposed.operators import Operator
from wellposed.tasks.networks import certified_gain, supervised
from wellposed.training.adversarial import Adversarial, rough_start
from wellposed.training.bilevel import Bilevel
from wellposed.training.examples import Examples
from wellposed.training.loop import fit
from wellposed.training.patches import Patches
from wellposed.training.recipe import Recipe, recipe
from wellposed.training.supervised import Supervised

_SIZES = {"steps", "batch", "patch", "rate"}
_PENALTIES = {"gradient_penalty", "source_penalty", "null_penalty"}
_ACCEPTED = {  # by architecture; the rest are adversarial
    "unet": _SIZES | {"measured", "teacher", "stabilizer", "inject", "network", "settled"},
    "certified": _SIZES | {"max_gain"},
    "lpd": _SIZES,
}


def train(
    method: str,
    A: Operator,
    images: Iterable[Array] | None = None,
    *,
    noise: float,
    measured: Array | None = None,
    preset: str = "cpu",
    steps: int | None = None,
    sizes: dict[str, Any] | None = None,
    batch: int | None = None,
    patch: int | None = None,
    rate: float | None = None,
    gradient_penalty: float | None = None,
    source_penalty: float | None = None,
    null_penalty: float | None = None,
    teacher: str | Path | Reconstructor | None = None,
    stabilizer: str | None = None,
    inject: str | None = None,
    network: torch.nn.Module | None = None,
    settled: float | None = None,
    max_gain: float | None = None,
    checkpoint: str | Path | None = None,
    seed: int = 0,
) -> Learned | Network:
    """Train a method on clean images, simulating y = Ax + noise on crops of A's image shape.

    `images` is an array (..., rows, columns) or a list of them. Adversarial methods can take
    unpaired `measured` data instead of simulating, and a network with a `teacher` needs nothing
    else. `network` is a module of your own, of which a copy is trained in place of the U-Net. The
    `preset` supplies whatever is left None (docs/training.md). An existing `checkpoint` is
    resumed, to the same result.
    """
    plan = recipe(method, preset)
    positive(noise, "the training noise", or_zero=plan.objective == "supervised")
    numbers = {"steps": steps, "batch": batch, "patch": patch, "rate": rate}
    numbers |= {"gradient_penalty": gradient_penalty, "source_penalty": source_penalty}
    changes = _given(null_penalty=null_penalty, settled=settled, **numbers)
    for name, value in changes.items():
        positive(value, f"the {name.replace('_', ' ')}", or_zero=name not in _SIZES)
    changes |= _given(teacher=teacher, stabilizer=stabilizer, inject=inject)
    accepted = _ACCEPTED.get(plan.architecture, _SIZES | _PENALTIES | {"measured"})
    given = changes | _given(measured=measured, network=network, max_gain=max_gain)
    if refused := given.keys() - ({"steps", "batch"} if plan.objective == "bilevel" else accepted):
        raise InputError(f"{method} takes no {' or '.join(sorted(refused)).replace('_', ' ')}")
    if isinstance(teacher, Path | Reconstructor):
        changes["teacher"] = str(teacher) if isinstance(teacher, Path) else type(teacher).__name__
    plan = replace(plan, sizes=plan.sizes | (sizes or {}), **changes)
    if network is not None and patch is None:  # it may take only the operator's size
        plan = replace(plan, patch=None, rim=0)

    planes: list[Tensor] = []
    if measured is not None:
        measured = data_batch(A, in_precision(as_tensor(measured), torch.float32))
        if plan.objective == "supervised" and not plan.teacher:
            raise InputError(f"{method} needs a teacher to learn from measured data")
    if not (measured is not None and plan.teacher):
        planes = as_planes(images)
        measured = None if measured is None else measured.to(planes[0].device)
    if plan.architecture == "certified":
        gain = max_gain or plan.sizes.get("max_gain") or certified_gain(A, planes, noise)
        plan = replace(plan, sizes=plan.sizes | {"max_gain": gain}, stabilizer=f"capped:{gain}")
    model = _model(plan, A, seed) if network is None else trainable_copy(network)
    model.to(planes[0].device if measured is None else measured.device)

    objective: Bilevel | Adversarial | Supervised
    with progress.shown():
        if plan.objective == "bilevel":
            objective = Bilevel(model, A, Patches(planes, A.image_shape), noise, batch)
        elif plan.objective == "supervised":
            objective = supervised(plan, model, A, planes, noise, measured, teacher or plan.teacher)
        else:
            cut, draws = plan.patch_shape(A), plan.steps * plan.batch
            examples = Examples(
                A, planes, noise, rough_start(A, planes), cut, draws, measured=measured
            )
            objective = Adversarial(model, examples, plan)
        trained = run(objective, plan.steps, seed, checkpoint)
    if isinstance(trained, Prior):
        return Learned(A, trained, trained.conditions)
    return for_operator(trained, A)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def run(objective: Any, steps: int, seed: int, checkpoint: str | Path | None) -> Any:
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore", ConvergenceWarning)  # loose solves are the recipe
        psnr = fit(objective, steps, seed, Path(checkpoint) if checkpoint else None)
        return objective.finish({"steps": steps, "seed": seed, "validation_psnr": psnr})


def as_planes(images: Iterable[Array] | None) -> list[Tensor]:
    arrays = [images] if hasattr(images, "shape") else list(images or [])
    tensors = [as_tensor(array, "a training image").detach().float() for array in arrays]
    if not tensors or any(tensor.ndim < 2 for tensor in tensors):
        raise InputError("training needs images: an array (..., rows, columns) or a list of them")
    return [plane for tensor in tensors for plane in tensor.reshape(-1, *tensor.shape[-2:])]


def trainable_copy(network: torch.nn.Module) -> Any:
    if not isinstance(network, torch.nn.Module) or not list(network.parameters()):
        raise InputError("the network must be a torch.nn.Module with parameters")
    return copy.deepcopy(network).requires_grad_()


def _model(plan: Recipe, A: Operator, seed: int) -> Any:
    sizes = plan.sizes
    if plan.architecture == "critic" and "size" not in sizes:
        sizes = sizes | {"size": A.image_shape[0]}
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        try:
            return ARCHITECTURES[plan.architecture](**sizes)
        except (IndexError, RuntimeError, TypeError) as error:
            raise InputError(f"{sizes} are not sizes of {plan.architecture}: {error}") from error


def load(
    model: str | Path,
    A: Operator,
    *,
    noise: float | None = None,
    max_gain: float | None = None,
    network: torch.nn.Module | None = None,
) -> Learned | Network:
    """A model file, or a shipped model by name, as a method for A.

    Its settings suit images in the units of its training (0 to 1 for the shipped ones), and
    `noise` in the data: by default, the training noise relative to ‖A‖. To choose the settings
    from the data instead, pass the model as `method=` to a one-call function. A file made from
    a module of your own needs such a `network` to load into.
    """
    loaded = load_model(model, A, network)
    if isinstance(loaded, Network):
        if max_gain is not None:
            raise InputError("a network's gain is set by its training: leave out the maximum gain")
        return loaded
    typical = loaded.conditions
    noise = positive(typical.noise * A.norm if noise is None else noise, "the noise", or_zero=True)
    conditions = Conditions.of(A, noise, typical.contrast)
    return Learned(
        A, loaded, replace(conditions, density=typical.density, texture=typical.texture), max_gain
    )
