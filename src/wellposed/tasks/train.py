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
from wellposed.choices.prior import Learned, Prior, load_model
from wellposed.errors import ConvergenceWarning, InputError, positive
from wellposed.methods.base import data_batch
from wellposed.methods.models import ARCHITECTURES
from wellposed.methods.network import Network
from wellposed.operators import Operator
from wellposed.training.adversarial import Adversarial
from wellposed.training.bilevel import Bilevel
from wellposed.training.examples import Examples
from wellposed.training.loop import fit
from wellposed.training.patches import Patches
from wellposed.training.recipe import Recipe, recipe
from wellposed.training.supervised import Supervised


def train(
    method: str,
    A: Operator,
    images: Iterable[Array],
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
    checkpoint: str | Path | None = None,
    seed: int = 0,
) -> Learned | Network:
    """Train a method on clean images, simulating y = Ax + noise on crops of A's image shape.

    `images` is an array (..., rows, columns) or a list of them. Adversarial methods can take
    unpaired `measured` data instead of simulating. The `preset` supplies whatever is left None
    (docs/training.md). An existing `checkpoint` is resumed, to the same result.
    """
    positive(noise, "the training noise")
    plan = recipe(method, preset)
    penalties = {
        "gradient_penalty": gradient_penalty,
        "source_penalty": source_penalty,
        "null_penalty": null_penalty,
    }
    given = {"steps": steps, "batch": batch, "patch": patch, "rate": rate} | penalties
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        positive(value, f"the {name.replace('_', ' ')}", or_zero=name in penalties)
    if plan.objective != "adversarial" and (measured is not None or changes.keys() & penalties):
        raise InputError(
            f"{method} trains on simulated pairs: it takes no measured data or penalties"
        )
    if plan.objective == "bilevel" and changes.keys() - {"steps"}:
        raise InputError("ridge takes its patch from the operator, and has no batch or rate to set")
    plan = replace(plan, sizes=plan.sizes | (sizes or {}), **changes)

    planes = _planes(images)
    objective = _objective(
        plan, _model(plan, A, seed).to(planes[0].device), A, planes, noise, measured
    )
    with progress.shown(), warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore", ConvergenceWarning)  # loose solves are the recipe
        psnr = fit(objective, plan.steps, seed, Path(checkpoint) if checkpoint else None)
        trained = objective.finish({"steps": plan.steps, "seed": seed, "validation_psnr": psnr})
    return Learned(A, trained, trained.conditions) if isinstance(trained, Prior) else trained


def _planes(images: Iterable[Array]) -> list[Tensor]:
    arrays = [images] if hasattr(images, "shape") else list(images)
    tensors = [as_tensor(array, "a training image").detach().float() for array in arrays]
    if not tensors or any(tensor.ndim < 2 for tensor in tensors):
        raise InputError("training needs images: an array (..., rows, columns) or a list of them")
    return [plane for tensor in tensors for plane in tensor.reshape(-1, *tensor.shape[-2:])]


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


def _objective(
    plan: Recipe,
    model: Any,
    A: Operator,
    planes: list[Tensor],
    noise: float,
    measured: Array | None,
) -> Bilevel | Adversarial | Supervised:
    if plan.objective == "bilevel":
        return Bilevel(model, A, Patches(planes, A.image_shape), noise)
    if measured is not None:
        measured = data_batch(A, in_precision(as_tensor(measured), torch.float32)).to(
            planes[0].device
        )
    patch = tuple(min(n, plan.patch or n) for n in A.image_shape)
    draws = 1 if plan.architecture == "lpd" else plan.steps * plan.batch
    examples = Examples(A, planes, noise, patch, draws, measured, plan.objective == "adversarial")
    return (Adversarial if plan.objective == "adversarial" else Supervised)(model, examples, plan)


def load(
    model: str | Path, A: Operator, *, noise: float | None = None, max_gain: float | None = None
) -> Learned | Network:
    """A model file, or a shipped model by name, as a method for A.

    Its settings suit images in the units of its training (0 to 1 for the shipped ones), and
    `noise` in the data: by default, the training noise relative to ‖A‖. To choose the settings
    from the data instead, pass the model as `method=` to a one-call function.
    """
    loaded = load_model(model, A)
    if isinstance(loaded, Network):
        if max_gain is not None:
            raise InputError("a maximum gain can be proved only for a convex regularizer")
        return loaded
    noise = loaded.conditions.noise * A.norm if noise is None else noise
    positive(noise, "the noise", or_zero=True)
    return Learned(A, loaded, Conditions.of(A, noise, loaded.conditions.contrast), max_gain)
