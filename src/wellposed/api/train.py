"""Training and loading: from a method's name and the user's settings to an objective."""

import math
import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from wellposed import distributed, progress
from wellposed.api.load import learned
from wellposed.api.networks import certified_gain, supervised
from wellposed.arrays import Array, as_tensor, in_precision
from wellposed.choices.adaptation import FEATURES, GRAY_FEATURES
from wellposed.choices.learned import Learned
from wellposed.choices.methods import shipped_prior
from wellposed.choices.networks import Trained
from wellposed.choices.prior import Prior
from wellposed.errors import ConvergenceWarning, InputError, positive
from wellposed.layout import Axes, Layout, from_the_end
from wellposed.locks import owning
from wellposed.methods.base import Reconstructor, data_batch
from wellposed.methods.models import ARCHITECTURES
from wellposed.methods.network import Network
from wellposed.networks.copies import copied
from wellposed.noise.picture import NoiseModel, checked_noise
from wellposed.operators import Operator
from wellposed.operators.base import checked_operator
from wellposed.regularizers import Ridge
from wellposed.storage import read_tensors
from wellposed.training.adaptive import Adaptive, start_from, start_with_cosines, start_with_finest
from wellposed.training.adversarial import Adversarial, rough_start
from wellposed.training.bilevel import Bilevel
from wellposed.training.examples import Examples
from wellposed.training.guide import GuideTraining, TrainedGuide
from wellposed.training.loop import fit
from wellposed.training.patches import Patches
from wellposed.training.recipe import Recipe, recipe
from wellposed.training.streams import Photos, Scans, Stream
from wellposed.training.supervised import Supervised
from wellposed.training.volumes import ScannedVolumes, Volumes

STREAMS: dict[str, type[Stream]] = {
    "photo": Photos,
    "ct": Scans,
    "volume": Volumes,
    "ct-volume": ScannedVolumes,
}
_SIZES = {"steps", "batch", "patch", "rate"}
_PENALTIES = {"gradient_penalty", "source_penalty", "null_penalty"}
_ACCEPTED = {  # by architecture; the rest are adversarial
    "unet": _SIZES | {"measured", "teacher", "stabilizer", "inject", "network", "settled"},
    "certified": _SIZES | {"max_gain"},
    "lpd": _SIZES,
}


def train(
    method: str,
    A: Operator | None = None,
    images: Iterable[Array] | None = None,
    *,
    noise: float | NoiseModel | None = None,
    extra: Iterable[Array] | None = None,
    channel_axis: int | None = None,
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
) -> Learned | Network | TrainedGuide:
    """Train a method on clean images, simulating y = Ax + noise on crops of A's image shape.

    `images` is an array (..., rows, columns) or a list of them. Adversarial methods can take
    unpaired `measured` data instead of simulating, and a network with a `teacher` needs nothing
    else. `network` is a module of your own, of which a copy is trained in place of the U-Net. The
    `preset` supplies whatever is left None (docs/training.md). An existing `checkpoint` is
    resumed, to the same result. `noise` is a standard deviation, or a model from `find_noise`.

    The shipped priors, such as `ridge-photo`, learn from a stream of random problems, so they
    take neither A nor `noise`. A few of their problems use the `extra` images. The photo priors
    and the `guide` learn from color too: `channel_axis` is that axis in the arrays that have more
    than two dimensions. The priors for volumes learn from volumes, (..., slices, rows, columns).
    """
    plan = resumed_recipe(method, preset, checkpoint)
    numbers = {"steps": steps, "batch": batch, "patch": patch, "rate": rate}
    numbers |= {"gradient_penalty": gradient_penalty, "source_penalty": source_penalty}
    changes = _given(null_penalty=null_penalty, settled=settled, **numbers)
    for name, value in changes.items():
        positive(value, f"the {name.replace('_', ' ')}", or_zero=name not in _SIZES)
    changes |= _given(teacher=teacher, stabilizer=stabilizer, inject=inject)
    given = changes | _given(measured=measured, network=network, max_gain=max_gain)
    given |= _given(operator=A, noise=noise, extra_images=extra, channel_axis=channel_axis)
    if refused := given.keys() - _accepted(plan):
        raise InputError(f"{method} takes no {' or '.join(sorted(refused)).replace('_', ' ')}")
    if isinstance(teacher, Path | Reconstructor):
        changes["teacher"] = str(teacher) if isinstance(teacher, Path) else type(teacher).__name__
    plan = replace(plan, sizes=plan.sizes | (sizes or {}), **changes)
    if network is not None and patch is None:  # it may take only the operator's size
        plan = replace(plan, patch=None, rim=0)
    if plan.draws_its_problems:
        axis = channel_axis if plan.in_color else None
        if channel_axis is not None and axis is None:
            raise InputError(f"{method} learns from gray images: leave out channel_axis")
        sets = [
            as_planes(images, axis, plan.rank),
            [] if extra is None else as_planes(extra, axis, plan.rank),
        ]
        if plan.objective == "guide":
            guide = _model(plan, None, seed).to(sets[0][0].device)
            with progress.shown():
                reading = GuideTraining(guide, [each for each in sets if each], plan, seed)
                return run(reading, plan.steps, seed, checkpoint)
        start_share = plan.steps / recipe(method, "cpu").steps
        return _train_on_stream(plan, sets[0], sets[1], start_share, seed, checkpoint)
    if A is None or noise is None:
        raise InputError(f"{method} needs an operator, and the noise to simulate")
    noise = checked_noise(noise, A, "the training noise", or_zero=plan.objective == "supervised")
    noise = noise.for_channels(1) if isinstance(noise, NoiseModel) else noise
    check_trainable(A)

    planes: list[Tensor] = []
    if measured is not None:
        y = in_precision(as_tensor(measured), torch.float32)
        measured = data_batch(A, Layout.plain(len(A.data_shape), 2), y)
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
        return learned(trained, A, trained.conditions)
    return Trained.of(trained).on(A)


def _train_on_stream(
    plan: Recipe,
    planes: list[Tensor],
    extra: list[Tensor],
    start_share: float,
    seed: int,
    checkpoint: str | Path | None,
) -> Learned:
    """First a plain prior, for this share of its usual steps, and from its filters the adaptive."""
    stream = STREAMS[str(plan.stream)](planes, extra)
    A = stream.typical().A
    ridge = _model(plan, A, seed).to(planes[0].device)
    with progress.shown():
        if stream.ancestor:
            start_with_finest(ridge, cast(Ridge, shipped_prior(stream.ancestor).regularizer))
        elif (start := stream.start()) is None:
            start_with_cosines(ridge)
        elif not (checkpoint and Path(checkpoint).exists()):
            plain = train(
                "ridge",
                start.A,
                stream.images,
                noise=start.noise,
                sizes=start.sizes | {"size": plan.sizes["size"]},
                steps=math.ceil(start_share * start.steps),
                checkpoint=checkpoint and start_checkpoint(checkpoint),
                seed=seed,
            )
            start_from(ridge, cast(Ridge, cast(Learned, plain).regularizer))
        prior = run(Adaptive(ridge, stream, plan), plan.steps, seed, checkpoint)
    if checkpoint and distributed.rank() == 0:
        start_checkpoint(checkpoint).unlink(missing_ok=True)
    return learned(prior, A, prior.conditions)


def resumed_recipe(method: str, preset: str, checkpoint: str | Path | None) -> Recipe:
    """A shipped prior's checkpoint keeps the shape and the length that its release gave it."""
    plan = recipe(method, preset)
    if plan.stream != "photo" or not (checkpoint and Path(checkpoint).exists()):
        return plan
    saved = read_tensors(checkpoint, "checkpoint")[1]["settings"]
    if saved.get("model", {}).get("features") != GRAY_FEATURES:
        return plan
    return replace(plan, sizes=saved["model"], steps=saved["steps"])


def start_checkpoint(checkpoint: str | Path) -> Path:
    """Where the plain prior that a shipped one starts from keeps its progress."""
    return Path(f"{checkpoint}.start")


def _accepted(plan: Recipe) -> set[str]:
    """The options that a method takes."""
    if plan.draws_its_problems:
        return {"steps", "batch", "rate", "extra_images", "channel_axis"}
    if plan.objective == "bilevel":
        return {"operator", "noise", "steps", "batch"}
    own = _ACCEPTED.get(plan.architecture, _SIZES | _PENALTIES | {"measured"})
    return {"operator", "noise"} | own


def check_trainable(A: Operator) -> None:
    if not checked_operator(A).image_space.is_real_plane:
        raise InputError(
            f"training takes real 2-D images, not {A.image_space}: a ridge prior that is trained "
            "on planes serves those too"
        )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def run(objective: Any, steps: int, seed: int, checkpoint: str | Path | None) -> Any:
    path = Path(checkpoint) if checkpoint else None
    with owning(path) if path else nullcontext(), warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore", ConvergenceWarning)  # loose solves are the recipe
        psnr = fit(objective, steps, seed, path)
        return objective.finish({"steps": steps, "seed": seed, "validation_psnr": psnr})


def as_planes(
    images: Iterable[Array] | None, channel_axis: int | None = None, rank: int = 2
) -> list[Tensor]:
    """Each is (rows, columns), or in color (3, rows, columns). With `rank` 3 they are volumes."""
    arrays = [images] if hasattr(images, "shape") else list(images or [])
    tensors = [as_tensor(array, "a training image").detach().float() for array in arrays]
    if not tensors or any(tensor.ndim < rank for tensor in tensors):
        shape = f"(..., {'slices, ' * (rank - 2)}rows, columns)"
        raise InputError(f"training needs images: an array {shape} or a list of them")
    planes: list[Tensor] = []
    for tensor in tensors:
        axes = Axes.last(rank).with_channels(
            from_the_end(channel_axis, tensor) if tensor.ndim > 2 else None
        )
        batch = axes.gather(tensor)
        if batch.shape[1] not in (1, 3):
            raise InputError(f"a training image has 1 or 3 channels, not {batch.shape[1]}")
        planes += batch.squeeze(1)
    return planes


def trainable_copy(network: torch.nn.Module) -> Any:
    if not isinstance(network, torch.nn.Module) or not list(network.parameters()):
        raise InputError("the network must be a torch.nn.Module with parameters")
    return copied(network).requires_grad_()


def _model(plan: Recipe, A: Operator | None, seed: int) -> Any:
    sizes = plan.sizes
    if plan.architecture == "critic" and "size" not in sizes and A is not None:
        sizes = sizes | {"size": A.image_shape[0]}
    counts = () if plan.objective == "adversarial" else (GRAY_FEATURES, FEATURES)
    if sizes.get("features") and sizes["features"] not in counts:
        raise InputError(
            f"only ridge and the shipped priors adapt, to {GRAY_FEATURES} or {FEATURES} features"
        )
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        try:
            return ARCHITECTURES[plan.architecture](**sizes)
        except (IndexError, RuntimeError, TypeError) as error:
            raise InputError(f"{sizes} are not sizes of {plan.architecture}: {error}") from error
