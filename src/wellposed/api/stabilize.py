"""Repair a trained network that amplifies noise."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wellposed import progress
from wellposed.api.networks import certified_gain, supervised
from wellposed.api.train import as_planes, check_trainable, run, trainable_copy
from wellposed.arrays import Array, seeded
from wellposed.choices.networks import Trained
from wellposed.errors import InputError, positive
from wellposed.methods.network import Front, Network
from wellposed.networks.unet import UNet
from wellposed.operators import Operator
from wellposed.spaces import cut, middle
from wellposed.stability.audit import audit
from wellposed.stability.record import Audit, described
from wellposed.training.patches import Patches, simulate
from wellposed.training.recipe import recipe
from wellposed.training.steepness import steepness

AUDITED = 4  # held-out images
SMOOTHERS = ("capped:1.0", "gaussian:0.5", "gaussian:0.8", "gaussian:1.2")  # the first does nothing


@dataclass(frozen=True, repr=False)
class Repair:
    """The stabilized copy, and audits of the original and of it on held-out images."""

    method: Network
    before: Audit
    after: Audit

    def __call__(self, data: Array) -> Array:
        return self.method(data)

    def __repr__(self) -> str:
        count, front = self.after.count, self.method.front.stabilizer
        return (
            f"{described([self.before, self.after])}\n\nJudged on {count} held-out "
            f"image{'s' * (count != 1)}. The stabilizer is {front}."
        )

    def save(self, path: str | Path) -> None:
        """Write the repaired network, as a file that `load` and the command line take."""
        self.method.save(path)

    def save_report(self, path: str | Path) -> None:
        from wellposed.reports.audit import write_report

        write_report(Path(path), [self.before, self.after])


def stabilize(
    network: Network | torch.nn.Module,
    A: Operator,
    images: Iterable[Array],
    *,
    noise: float,
    channel_axis: int | None = None,
    stabilizer: str | None = None,
    steps: int | None = None,
    patch: int | None = None,
    rate: float = 1e-3,
    checkpoint: str | Path | None = None,
    seed: int = 0,
) -> Repair:
    """Put a stabilizer in front of a network, and fine-tune a copy on data with `noise`.

    A module maps data (batch, channels, ...) to images (batch, channels, rows, columns), and is
    trained on whole images unless `patch` is given. It goes on seeing data: what the stabilizer φ
    lets through, Aφ(y). By default, φ is the capped filter whose gain suits the noise. A denoiser
    has no inverse to cap, so its gain is penalized in the training, behind as much smoothing as
    helps. `channel_axis` is the axis of the images' colors.
    """
    positive(noise, "the noise")
    check_trainable(A)
    images = images if hasattr(images, "shape") else list(images)
    original = _as_network(network, A)
    planes = _planes_for(original, images, channel_axis)
    if original.applies_operator:
        raise InputError("this network reads the data at every step, past any stabilizer")
    if stabilizer is None and A.is_isometry:
        stabilizer = _best_smoother(original, planes, noise)
    stabilizer = stabilizer or f"capped:{certified_gain(A, planes, noise)}"
    plan = replace(
        recipe("stnn", "cpu"), stabilizer=stabilizer, rate=positive(rate, "the rate"), sizes={}
    )
    if patch is not None:
        plan = replace(plan, patch=int(positive(patch, "the patch")))
    elif not isinstance(original.network, UNet):
        plan = replace(plan, patch=None, rim=0, batch=2)
    plan = replace(plan, steps=steps or (4000 if plan.patch else 400))
    plan = replace(plan, gain_penalty=float(A.is_isometry))

    start = _behind(original, stabilizer, trainable_copy(original.network).to(planes[0].device))
    with progress.shown():
        objective = supervised(plan, start.network, A, planes, noise, trained=start)
        repaired = run(objective, plan.steps, seed, checkpoint)
        crops = [each[None] for each in objective.examples.whole.held_out[:AUDITED]]
        held_out = torch.cat([cut(x, middle(x.shape[2:], A.image_shape)) for x in crops])
        before, after = (
            audit(method, A, held_out, noise=noise, name=name, seed=seed)
            for name, method in [("before", original), ("after", repaired)]
        )
    return Repair(repaired, before, after)


def _as_network(network: Network | torch.nn.Module, A: Operator) -> Network:
    """A module is gray, unless it runs only on color."""
    if isinstance(network, Network):
        return Trained.of(network).on(A) if network.training else network
    module, failures = trainable_copy(network).eval().requires_grad_(False), []
    device = next(module.parameters()).device
    for channels in (1, 3):
        method = Network(A, module, 1, {}, Front("data", channels=channels))
        try:
            method.solve(A.as_data(torch.zeros(1, channels, *A.data_shape, device=device)))
        except Exception as error:  # a module may raise anything
            failures.append(error)
        else:
            return method
    raise InputError(f"the network fails on gray data and on color: {failures[0]}") from failures[0]


def _planes_for(method: Network, images: Iterable[Array], channel_axis: int | None) -> list[Tensor]:
    """A color network gets whole pictures, and a gray one each of their channels."""
    first = images if hasattr(images, "shape") else next(iter(images), ())
    if channel_axis is None and np.shape(first)[-1:] == (3,):  # type: ignore[arg-type]
        channel_axis = -1
    if method.front.channels == 1:
        pictures = as_planes(images, channel_axis)
        return [plane for each in pictures for plane in each.reshape(-1, *each.shape[-2:])]
    pictures = as_planes(images, -3 if channel_axis is None else channel_axis)
    if any(each.ndim == 2 for each in pictures):
        raise InputError("the network takes color, and some of the images are gray")
    return pictures


def _behind(method: Network, stabilizer: str, module: torch.nn.Module) -> Network:
    front = replace(method.front, stabilizer=stabilizer)
    return Network(method.operator, module, method.scale, {}, front)


@torch.no_grad()
def _best_smoother(method: Network, planes: list[Tensor], noise: float) -> str:
    """The one behind which the network, as it is, has the least loss."""
    A = method.operator
    x = Patches(planes, A.image_shape).batch(AUDITED * A.image_space.pixels, seeded(0))
    y = simulate(A, x, noise, seeded(1))

    def loss(stabilizer: str) -> float:
        candidate = _behind(method, stabilizer, method.network)
        penalty = steepness(lambda y: candidate.solve(y).x, y, noise, seeded(2))
        return float((candidate.solve(y).x - x).square().mean() + penalty.mean())

    return min(SMOOTHERS, key=loss)
