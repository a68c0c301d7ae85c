"""Train the guide on random scenes under random noise."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import (
    avg_pool2d,
    binary_cross_entropy_with_logits,
    interpolate,
    max_pool2d,
    pad,
)
from torch.utils.data import DataLoader

from wellposed import distributed, scores
from wellposed.arrays import norm
from wellposed.distributed import mean, share
from wellposed.methods.models import write_model
from wellposed.networks.guide import FAINTEST_BAND, PLANES, Guide
from wellposed.noise.colors import mixed, principal_colors
from wellposed.noise.fit import BLOCK
from wellposed.noise.spectrum import band_powers, total_power
from wellposed.training.cameras import clean_shot, grainy_shot, shot, with_faults
from wellposed.training.loop import step_seed
from wellposed.training.patches import fingerprint
from wellposed.training.recipe import Recipe
from wellposed.training.scenes import blurred, photo, scene, texture
from wellposed.training.supervised import has_bfloat16

FAULTY_SHARE = 0.22  # of the pictures
TEXTURED_SHARE = 0.3  # taking texture for noise is the worst mistake, so it is practiced most
GRAINY_SHARE = 0.2  # of the others: sharp photos under grain, which must be told from texture
BLURRED_SHARE = 0.06  # of the others: under faint noise, a slope at the edge looks like a fault
# Of the pictures' side. On small ones alone, the guide would come to rely on their edges.
STRETCHES = (2.75, 1, 2.75, 1.75)
# At the first step and at the last. Without it, the guide learns only to leave all alone.
LENIENCIES = 0.2, 3e-3


class Example(NamedTuple):
    """Planes, in units of the noise."""

    picture: Tensor
    noise: Tensor
    faults: Tensor  # what was added besides


def example(rng: np.random.Generator, photos: Sequence[np.ndarray], size: int) -> Example:
    if rng.random() < TEXTURED_SHARE:
        clean, noisy = clean_shot(rng, texture(rng, photos, size))
    elif rng.random() < GRAINY_SHARE:
        clean, noisy = grainy_shot(rng, photo(rng, photos, size, is_sharp=True))
    elif rng.random() < BLURRED_SHARE:
        clean, noisy = clean_shot(rng, blurred(rng, photos, size))
    else:
        clean, noisy = shot(rng, scene(rng, photos, size))
    picture = with_faults(rng, clean, noisy) if rng.random() < FAULTY_SHARE else noisy
    layers = torch.from_numpy(np.stack([picture, noisy - clean, picture - noisy]))
    layers = mixed(principal_colors(layers[0]), layers)
    layers = layers / (layers[1].std() * len(clean) ** 0.5 + 1e-3 * layers[0, 0, ::2].std() + 1e-9)
    return Example(*pad(layers, (0, 0, 0, 0, 0, PLANES - len(clean))))


def batch(photos: Sequence[np.ndarray], size: int, count: int, seed: int) -> Example:
    """As many pixels as `count` pictures of this size, in pictures that may be larger."""
    rng = np.random.default_rng(seed)
    stretch = STRETCHES[seed % len(STRETCHES)]
    size, count = round(size * stretch), max(distributed.count(), round(count / stretch**2))
    examples = [example(rng, photos, size) for _ in range(count)]
    return Example(*map(torch.stack, zip(*examples, strict=True)))


class GuideTraining:
    """The guide learns the noise, its variance, its spectrum and the faults, all at once."""

    def __init__(
        self, guide: Guide, sets: Sequence[Sequence[Tensor]], recipe: Recipe, seed: int
    ) -> None:
        """Each of the `sets` of photos is drawn from about equally often."""
        self.model, self.recipe, self.device = guide, recipe, sets[0][0].device
        self.seeds = [step_seed(seed, step + 1) for step in range(recipe.steps)]
        training, held_out = [], []
        for each in sets:
            # As tensors, each photo would take a file descriptor on its way to a worker.
            photos = [x.reshape(-1, *x.shape[-2:]).cpu().numpy() for x in each]
            kept = [x for index, x in enumerate(photos) if index % 16] or photos
            training += kept * round(max(map(len, sets)) / len(photos))
            held_out += photos[::16]
        self.draw = partial(batch, training, int(recipe.patch or 0), recipe.batch)
        self.validation = batch(held_out, int(recipe.patch or 0), 12 * recipe.batch, 0)
        self.batches: Iterator[Example] | None = None
        self.settings = {
            "model": guide.settings,
            "images": fingerprint([x for photos in sets for x in photos]),
            "patches": [recipe.batch, recipe.patch],
            "rate": recipe.rate,
        }

    def optimizer(self) -> torch.optim.Optimizer:
        inner: list[Tensor] = []
        outer: list[Tensor] = []
        for name, parameter in self.model.named_parameters():
            is_inner = name.startswith(("entries", "encoders", "decoders", "downs", "ups"))
            (inner if is_inner else outer).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": outer},
            {"params": inner, "lr": self.recipe.rate},
        ]
        return Orthogonalized(groups, self.recipe.rate / 4, betas=(0.9, 0.98))

    def loss(self, generator: torch.Generator) -> Tensor:
        if self.batches is None:  # a GPU needs other processes to draw the batches ahead of it
            self.step = self.seeds.index(generator.initial_seed())
            on_gpu = self.device.type == "cuda"
            loader: DataLoader = DataLoader(
                self.seeds[self.step :],  # type: ignore[arg-type]
                batch_size=None,
                collate_fn=self.draw,
                num_workers=max(1, torch.get_num_threads() - 1) if on_gpu else 0,
                pin_memory=on_gpu,
                worker_init_fn=_one_thread,
            )
            self.batches = iter(loader)
        parts = (share(part).to(self.device, non_blocking=True) for part in next(self.batches))
        first, last = LENIENCIES
        leniency = first * (last / first) ** (self.step / len(self.seeds))
        self.step += 1
        return mean(sum(self.losses(Example(*parts), leniency)))  # type: ignore[arg-type]

    def losses(self, given: Example, leniency: float = LENIENCIES[1]) -> list[Tensor]:
        """For each picture. Errors count less where the contrast passes the noise / leniency."""
        with torch.autocast(self.device.type, torch.bfloat16, has_bfloat16(self.device)):
            features = self.model.features(given.picture)
        reading = self.model.read(*(each.float() for each in features))
        variance = avg_pool2d(given.noise.square(), BLOCK)
        level = variance.mean((1, 2, 3), keepdim=True) + 1e-3
        nearby = avg_pool2d(variance, 3, 1, 1, count_include_pad=False) + 1e-4 * level
        deviation = interpolate(nearby, scale_factor=BLOCK, mode="bilinear").sqrt()
        # The planes of zeros that fill up a gray picture have no noise to describe.
        used = given.picture.abs().amax((2, 3), keepdim=True) > 0
        used = used / used.sum(1, keepdim=True).clamp_min(1) * PLANES

        fault = (given.faults.square().sum(1) / deviation.square().sum(1)).sqrt()
        error = (reading.noise - given.noise - given.faults).square() * (fault == 0)[:, None]
        contrast = given.picture - avg_pool2d(pad(given.picture, (1,) * 4, "replicate"), 3, 1)
        contrast = avg_pool2d(contrast.square().mean(1, keepdim=True), BLOCK)
        contrast = max_pool2d(contrast, 3, 1, 1)
        weights = 1 / (1 + leniency * contrast / level)
        error, plain = (
            (weights * each).mean((1, 2, 3)) for each in (avg_pool2d(error, BLOCK), variance)
        )
        denoising = (
            (error + 1e-3 * level.flatten()) / (plain + 1e-3 * level.flatten()) + 0.01
        ).log()

        # A faint fault may pass for noise, and needs no verdict.
        verdicts = binary_cross_entropy_with_logits(
            reading.log_odds, (fault > 0).float(), reduction="none"
        )
        verdicts = (verdicts * ((fault == 0) | (fault > 4))).sum((1, 2))
        judging = verdicts / ((fault > 4).sum((1, 2)) + 10) ** 0.8

        levels = _deviance(reading.log_variance, variance + 1e-4 * level)
        levels = levels + (reading.log_variance - nearby.log() - 1.4).relu()  # twice too high
        miss = (reading.log_variance.detach() - nearby.log()).abs().clamp(0.05, 5)
        doubts = miss / reading.log_doubt.clamp_min(-4).exp() + reading.log_doubt
        bands = band_powers(given.noise / deviation)
        bands = bands / total_power(bands)[..., None, None].clamp_min(1e-9) + FAINTEST_BAND
        spectra = _deviance(reading.log_bands, bands[..., None, None]).mean((2, 3))
        described = ((levels + 0.3 * doubts + spectra) * used).mean((1, 2, 3))
        # The gradient of a picture with little noise is large and mostly random.
        calm = (1 + contrast.mean((1, 2, 3)) / level.flatten() / 100).rsqrt()
        return [denoising * calm.clamp_min(0.25), 0.2 * judging, described]

    def constrain(self) -> None:
        pass

    @torch.no_grad()
    def validate(self) -> float:
        """By how many dB the noise falls."""
        denoising = self.losses(Example(*(part.to(self.device) for part in self.validation)))[0]
        return scores.psnr(float(denoising.mean().exp()))

    def finish(self, record: dict[str, float]) -> TrainedGuide:
        return TrainedGuide(self.model.requires_grad_(False), self.settings | record)


class TrainedGuide(NamedTuple):
    network: Guide
    training: dict[str, Any]

    def save(self, path: str | Path) -> None:
        write_model(path, self.network, {"training": self.training})


def _one_thread(worker: int) -> None:
    threadpool_limits(1)


def _deviance(log_guess: Tensor, power: Tensor) -> Tensor:
    """Least near the mean power. Far from it, both sides cost alike, so that a slight chance of
    strong noise does not raise the guess."""
    excess = power.log() - log_guess
    bounded = excess.clamp_max(math.log(2))
    return bounded.exp() * (1 + excess - bounded) - excess - 1


class Orthogonalized(torch.optim.Adam):
    """Adam for the first group. The second steps along its momentum made orthogonal (Muon)."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        outer, inner = self.param_groups
        torch.nn.utils.clip_grad_norm_(outer["params"] + inner["params"], 2)
        by_shape = sorted(inner["params"], key=lambda weight: weight.shape)
        for _, alike in groupby(by_shape, key=lambda weight: weight.shape):
            weights = list(alike)
            directions = torch.stack([self._momentum(weight).flatten(1) for weight in weights])
            for weight, direction in zip(weights, _orthogonal(directions), strict=True):
                weight.mul_(1 - 0.02 * inner["lr"])
                weight.sub_(direction.reshape_as(weight), alpha=inner["lr"])
                weight.grad = None  # so that Adam leaves it alone
        super().step()

    def _momentum(self, weight: Tensor) -> Tensor:
        """Nesterov's."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        return weight.grad.lerp(state["momentum"].lerp_(weight.grad, 0.05), 0.95)


def _orthogonal(matrices: Tensor) -> Tensor:
    """With singular values near 1, by five Newton-Schulz steps (Jordan et al. 2024)."""
    x = matrices.mT if (is_tall := matrices.shape[1] > matrices.shape[2]) else matrices
    x = x / (norm(x) + 1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x
