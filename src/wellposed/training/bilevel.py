"""Train a ridge prior so that its minimizers are close to the clean images."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from wellposed.arrays import seeded
from wellposed.choices.adaptation import Adaptation
from wellposed.choices.conditions import measure
from wellposed.choices.prior import Prior
from wellposed.distributed import mean, share
from wellposed.methods.variational import Variational
from wellposed.noise.picture import NoiseModel, level_of
from wellposed.operators import Operator
from wellposed.regularizers import Ridge
from wellposed.solvers import Stop
from wellposed.training.patches import Patches, patch_psnr, simulate

BATCH_PIXELS = 20_000


class Bilevel:
    """Minimize ‖x(θ) − clean‖², where x(θ) solves the variational problem with the prior θ.

    Gradients come from implicit differentiation, so both solves may be loose.
    """

    def __init__(
        self,
        ridge: Ridge,
        A: Operator,
        patches: Patches,
        noise: float | NoiseModel,
        batch: int | None = None,
    ) -> None:
        self.model, self.A, self.patches, self.noise = ridge, A, patches, noise
        self.pixels = batch * math.prod(A.image_shape) if batch else BATCH_PIXELS
        self.validation_data = simulate(A, patches.validation, noise, seeded(0))
        is_white = not isinstance(noise, NoiseModel) or noise.is_white
        bands = None if is_white else cast(NoiseModel, noise).bands[0]
        self.conditions = measure(A, self.validation_data, level_of(noise), bands)
        # In these units every operator's problem is about as hard as denoising unit noise.
        weight = self.conditions.response
        scale = self.conditions.noise / math.sqrt(weight)
        self.adaptation = Adaptation.first(len(ridge.features)) if ridge.features else None
        if self.adaptation is not None:
            ridge, weight, scale = self.adaptation.adapted(ridge, self.conditions)
        self.method = Variational(
            A,
            ridge,
            weight,
            scale=scale,
            tolerance=1e-3,
            iterations=200,
            derivative_stop=Stop(0.03, 40),
        )
        self.settings = {
            "operator": A.describe(),
            "noise": level_of(noise),
            "images": patches.fingerprint,
            "model": ridge.settings,
            "batch": batch,
        }

    def optimizer(self) -> torch.optim.Optimizer:
        rates = {"taps": 1.5 / self.model.taps.shape[-1], "log_heights": 0.03, "log_bends": 0.03}
        return torch.optim.Adam(parameter_groups(self.model, rates), betas=(0.9, 0.99))

    def loss(self, generator: torch.Generator) -> Tensor:
        clean = self.patches.batch(self.pixels, generator)
        x = self.method.solve(share(simulate(self.A, clean, self.noise, generator))).x
        return mean(((x - share(clean)) / self.method.scale).square())

    def constrain(self) -> None:
        self.model.constrain()

    @torch.no_grad()
    def validate(self) -> float:
        return patch_psnr(self.method.solve(self.validation_data).x, self.patches.validation)

    def finish(self, record: dict[str, float]) -> Prior:
        weight, scale = self.method.weight, self.method.scale
        ridge, training = self.model.requires_grad_(False), self.settings | record
        return Prior(ridge, weight, scale, self.conditions, training, adaptation=self.adaptation)


def parameter_groups(ridge: Ridge, rates: dict[str, float]) -> list[dict[str, Any]]:
    """For an optimizer: each parameter with the step size of its name, or else a small one."""
    return [
        {"params": [parameter], "lr": rates.get(name, 0.003)}
        for name, parameter in ridge.named_parameters()
    ]
