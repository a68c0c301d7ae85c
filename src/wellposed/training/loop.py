"""The one training loop: Adam with cosine decay, validation, checkpoints and resume."""

import logging
import math
import time
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from wellposed import distributed, progress
from wellposed.arrays import seeded
from wellposed.errors import InputError
from wellposed.storage import check_finite, check_resumable, read_tensors, write_tensors

log = logging.getLogger(__name__)

MILESTONES = 10  # in a run: each saves a checkpoint, and validates
WATCHED_STEPS = 50  # in a shorter run, validating would take longer than the training
SECONDS_BETWEEN_CHECKPOINTS = 10


class TrainingObjective(Protocol):
    """What a training method supplies."""

    settings: dict[str, Any]  # JSON values; a checkpoint resumes only under the same ones

    @property
    def model(self) -> torch.nn.Module: ...

    def optimizer(self) -> torch.optim.Optimizer: ...

    def loss(self, generator: torch.Generator) -> Tensor:
        """The loss of one batch, drawn with `generator` alone so that resuming is exact.

        Under `torchrun`, every process draws the whole batch and computes its share of it.
        """

    def constrain(self) -> None:
        """Restore the model's constraints after a step."""

    def validate(self) -> float:
        """PSNR in dB on images that are not trained on."""


def fit(objective: TrainingObjective, steps: int, seed: int, checkpoint: Path | None) -> float:
    """Train `objective.model`, from the checkpoint if there is one. Return the last validation."""
    if steps < 1:
        raise InputError(f"training takes at least one step, not {steps}")
    optimizer = objective.optimizer()
    rates = [group["lr"] for group in optimizer.param_groups]
    settings = objective.settings | {"steps": steps, "seed": seed}
    done, saved_at = 0, time.monotonic()
    if checkpoint and checkpoint.exists():
        done = _restore(checkpoint, objective.model, optimizer, settings)
        log.info("resuming from step %d of %s", done, checkpoint)

    distributed.wait()  # until all have read it
    with progress.bar("training") as show:
        for step in range(done + 1, steps + 1):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
            optimizer.zero_grad()
            loss = objective.loss(seeded(step_seed(seed, step)))
            loss.backward()
            gradients = [p.grad for p in objective.model.parameters() if p.grad is not None]
            distributed.average(gradients)
            if not (loss + torch.nn.utils.get_total_norm(gradients)).isfinite():
                raise InputError(f"training diverged at step {step}; the last checkpoint is kept")
            optimizer.step()
            with torch.no_grad():
                objective.constrain()
            show(step / steps)

            is_milestone = step % math.ceil(steps / MILESTONES) == 0 and step < steps
            if is_milestone and steps >= WATCHED_STEPS:
                log.info("step %d of %d: validation %.2f dB", step, steps, objective.validate())
            overdue = time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS
            if (
                checkpoint
                and distributed.rank() == 0
                and (is_milestone or overdue or step == steps)
            ):
                _save(checkpoint, objective.model, optimizer, {"step": step, "settings": settings})
                saved_at = time.monotonic()
    return objective.validate()


def step_seed(seed: int, step: int) -> int:
    return int(np.random.SeedSequence([abs(seed), step]).generate_state(1)[0])


def _save(
    path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, header: dict[str, Any]
) -> None:
    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in state.items()}
    write_tensors(path, "checkpoint", tensors, header)


def _restore(
    path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, settings: dict[str, Any]
) -> int:
    tensors, header = read_tensors(path, "checkpoint")
    check_resumable(path, header["settings"], settings)
    try:
        model.load_state_dict({name: tensors[f"model.{name}"] for name in model.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path} is from another model: delete it to start over") from error
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        if key.startswith("optimizer."):
            _, index, name = key.split(".")
            state.setdefault(int(index), {})[name] = tensor
            check_finite(path, [tensor])
    check_finite(path, model.parameters())
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return int(header["step"])
