"""Repair a trained network that amplifies noise."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from wellposed import progress
from wellposed.api.networks import certified_gain, supervised
from wellposed.api.train import as_planes, check_trainable, run, trainable_copy
from wellposed.arrays import Array
from wellposed.choices.networks import Trained
from wellposed.errors import InputError, positive
from wellposed.methods.network import Front, Network
from wellposed.networks.unet import UNet
from wellposed.operators import Operator
from wellposed.stability.audit import audit
from wellposed.stability.record import Audit
from wellposed.training.recipe import recipe

AUDITED = 4  # held-out images


@dataclass(frozen=True, repr=False)
class Repair:
    """The stabilized copy, and audits of the original and of it on held-out images."""

    method: Network
    before: Audit
    after: Audit

    def __call__(self, data: Array) -> Array:
        return self.method(data)

    def __repr__(self) -> str:
        lines = [f"{'':8}{'PSNR dB':>10}{'accuracy':>10}{'C':>10}{'worst gain':>12}"]
        for a in (self.before, self.after):
            figures = (a.psnr, a.accuracy, a.stability_constant)
            lines.append(
                f"{a.name:8}{''.join(f'{v:#10.4g}' for v in figures)}{a.gain.worst:#12.4g}"
            )
        return "\n".join([*lines, "Gains are measured, not proved."])

    def save_report(self, path: str | Path) -> None:
        from wellposed.reports.audit import write_report

        write_report(Path(path), [self.before, self.after])


def stabilize(
    network: Network | torch.nn.Module,
    A: Operator,
    images: Iterable[Array],
    *,
    noise: float,
    stabilizer: str | None = None,
    steps: int | None = None,
    patch: int | None = None,
    rate: float = 1e-3,
    checkpoint: str | Path | None = None,
    seed: int = 0,
) -> Repair:
    """Put a stabilizer in front of a network, and fine-tune a copy on data with `noise`.

    A module maps data (batch, 1, ...) to images (batch, 1, rows, columns), and is trained on whole
    images unless `patch` is given. It goes on seeing data: what the stabilizer φ lets through,
    Aφ(y). By default, φ is the capped filter whose gain suits the noise.
    """
    positive(noise, "the noise")
    check_trainable(A)
    planes = as_planes(images)
    if isinstance(network, Network):
        original = Trained.of(network).on(A) if network.training else network
    else:
        original = Network(
            A, trainable_copy(network).eval().requires_grad_(False), 1, {}, Front("data")
        )
    if original.applies_operator:
        raise InputError("this network reads the data at every step, past any stabilizer")
    stabilizer = stabilizer or f"capped:{certified_gain(A, planes, noise)}"
    plan = replace(
        recipe("stnn", "cpu"), stabilizer=stabilizer, rate=positive(rate, "the rate"), sizes={}
    )
    if patch is not None:
        plan = replace(plan, patch=int(positive(patch, "the patch")))
    elif not isinstance(original.network, UNet):
        plan = replace(plan, patch=None, rim=0, batch=2)
    plan = replace(plan, steps=steps or (4000 if plan.patch else 400))

    model = trainable_copy(original.network).to(planes[0].device)
    start = Network(A, model, original.scale, {}, replace(original.front, stabilizer=stabilizer))
    with progress.shown():
        objective = supervised(plan, model, A, planes, noise, trained=start)
        repaired = run(objective, plan.steps, seed, checkpoint)
        held_out = objective.examples.validation_images[:AUDITED]
        before, after = (
            audit(method, A, held_out, noise=noise, name=name, seed=seed)
            for name, method in [("before", original), ("after", repaired)]
        )
    return Repair(repaired, before, after)
