"""Train a shipped prior on a stream of random problems, with the operator in the loop.

    python benchmarks/train_priors.py DATA ridge-photo|ridge-ct|sharp-photo|sharp-ct FOLDER

It starts from plain-photo.safetensors or plain-ct.safetensors in FOLDER, which the cards say how
to make. Repeat the command to resume it.
"""

import argparse
import logging
import math
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.fft import dct
from skimage.morphology import disk
from synthetic import part, shake, spots
from torch.nn.functional import avg_pool2d, interpolate

import wellposed as wp
from wellposed.arrays import seeded
from wellposed.choices import rules
from wellposed.choices.conditions import measure
from wellposed.choices.prior import Prior
from wellposed.io.folders import read_clean_images
from wellposed.methods.models import read_model
from wellposed.solvers import Stop
from wellposed.training.loop import fit
from wellposed.training.patches import Patches, simulate

SIZES = {
    "ridge-photo": {"count": 32, "size": 5, "levels": 2, "sharpest": 60},
    "ridge-ct": {"count": 28, "size": 9, "sharpest": 36},
    "sharp-photo": {"count": 48, "size": 5, "levels": 3, "sharpest": 12},
    "sharp-ct": {"count": 32, "size": 9, "sharpest": 12},
}
STEPS = {"ridge-photo": 1800, "ridge-ct": 1200, "sharp-photo": 3500, "sharp-ct": 1800}
RESTRAINT = 3e-4  # on how far the conditions move the potentials, so that no group is lost


def between(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def planes(folder):
    return [torch.from_numpy(x) for x in read_clean_images(folder)]


@cache
def slices(data):
    return [(x - x.min()) / (x.max() - x.min()) for x in planes(data / "ct/train")]


def made_up(scene, rng, count, *arguments):
    images = [scene(rng.integers(2**30), *arguments) for _ in range(count)]
    return torch.from_numpy(np.stack(images))[:, None]


class Photos:
    """Denoising, deblurring and inpainting, on three patches at a time."""

    shape = (72, 72)

    def __init__(self, data):
        folders = ("photos/train400", "photos/gopro/train")
        self.sharp, self.soft = (Patches(planes(data / name), self.shape) for name in folders)

    def draw(self, rng, generator, held_out=False):
        """An operator, clean images, the noise, and whether to keep the result non-negative."""
        kind, task = rng.random(2)
        patches = self.soft if kind > 0.85 else self.sharp
        x = patches.batch(3 * math.prod(self.shape), generator)
        if held_out:
            x = patches.validation[rng.integers(len(patches.validation), size=3)]
        if kind < 0.03:
            x = made_up(spots, rng, 3, 72)
        elif kind < 0.06:
            x = made_up(part, rng, 3, 72, between(rng, 3, 10))
        elif kind < 0.18:  # a microscope oversamples, so its images are smooth
            x = interpolate(x, scale_factor=between(rng, 2, 5), mode="bicubic")[..., :72, :72]
            x = x * between(rng, 0.3, 1)
        if task < 0.45:
            noise = between(rng, 0.07, 0.13) if task < 0.25 else between(rng, 0.008, 0.3)
            return wp.Identity(self.shape), x, noise, kind < 0.03
        if task < 0.48:
            mask = rng.random(self.shape) < rng.uniform(0.3, 0.9)
            return wp.Weighted(wp.Identity(self.shape), mask), x, between(rng, 0.005, 0.1), False
        psf = wp.gaussian_psf(between(rng, 0.7, 2.6))
        if task > 0.78:
            psf = (
                disk(rng.integers(1, 6))
                if task > 0.95
                else shake(rng.integers(99, 2**30), rng.integers(9, 26))
            )
        A = wp.Blur(psf / psf.sum(), self.shape, "periodic")
        return A, x, between(rng, 0.002, 0.07) * (0.3 if kind < 0.03 else 1), kind < 0.03


class Scans:
    """Small scans that are as hard for each pixel as 20 to 1,000 views of 512²."""

    shape = (88, 88)

    def __init__(self, data):
        self.close = Patches(slices(data), self.shape)
        self.far = Patches([avg_pool2d(x[None], 3)[0] for x in slices(data)], self.shape)
        self.textures = Patches(planes(data / "photos/train400"), self.shape)

    @cache  # noqa: B019
    def beam(self, views, bin_width):
        degrees = (np.arange(views) + 0.5) * 180 / views
        return wp.ParallelBeam(self.shape, degrees, math.ceil(125 / bin_width), bin_width=bin_width)

    def draw(self, rng, generator, held_out=False):
        kind, task = rng.random(2)
        patches = self.close if kind < 0.75 else self.far if kind < 0.84 else self.textures
        x = patches.batch(3 * math.prod(self.shape), generator)
        if held_out:
            x = patches.validation[rng.integers(len(patches.validation), size=3)]
        if kind > 0.88:
            x = made_up(part, rng, 2, 88, between(rng, 3, 14))
        if task < 0.6 and kind < 0.75:
            return self.beam(34, 1.81), x, between(rng, 1.1, 2.4), True
        A = self.beam(round(between(rng, 4, 170)), rng.choice([1, 1, 1.81]))
        return A, x, between(rng, 0.03, 3), True


class CosineAdam(torch.optim.Adam):
    """Adam on the filters' cosine coefficients, whose gradients differ widely in size."""

    @torch.no_grad()
    def step(self):
        taps = self.param_groups[0]["params"][0]
        D = torch.from_numpy(dct(np.eye(taps.shape[-1]), axis=0, norm="ortho")).to(taps)
        for tensor in (taps, taps.grad):
            tensor.copy_(D @ tensor @ D.T)
        for parameter, state in self.state.items():  # a few problems have outsize gradients
            limit = 3 * (state["exp_avg_sq"] / (1 - 0.99 ** state["step"])).sqrt() + 1e-6
            parameter.grad.clamp_(-limit, limit)
        super().step()
        taps.copy_(D.T @ taps @ D)


class Objective:
    """The mean PSNR over problems, by implicit differentiation of loose solves."""

    def __init__(self, ridge, problems, rate):
        self.model, self.problems, self.rate = ridge, problems, rate
        self.settings = {"model": ridge.settings, "problems": type(problems).__name__}

    def optimizer(self):
        rates = {"taps": 0.03 * self.rate, "log_heights": 0.015, "log_bends": 0.02}
        groups = [
            {"params": [parameter], "lr": rates.get(name, 0.003)}
            for name, parameter in self.model.named_parameters()
        ]
        return CosineAdam(groups, betas=(0.9, 0.99))

    def solved(self, generator, held_out=False):
        """The log of the mean squared error on one problem, its prior, and its conditions."""
        rng = np.random.default_rng(int(torch.randint(2**31, (), generator=generator)))
        A, clean, noise, nonnegative = self.problems.draw(rng, generator, held_out)
        y = simulate(A, clean, noise, generator)
        y = A.weigh(y) if isinstance(A, wp.Weighted) else y
        conditions = measure(A, y, noise)
        weight, scale = rules.adaptive_settings(conditions)
        ridge = self.model.at(rules.adaptive_features(conditions))
        stops = {"iterations": 60, "derivative_stop": Stop(0.015, 40)}
        x = (
            wp.Variational(A, ridge, weight, scale=scale, nonnegative=nonnegative, **stops)
            .solve(y)
            .x
        )
        return ((x - clean).square().mean() + 2e-5).log(), ridge, conditions

    def loss(self, generator):
        error, ridge, _ = self.solved(generator)
        return error + RESTRAINT * ridge.adapt(error.new_tensor(ridge.features)).square().mean()

    def constrain(self):
        self.model.constrain()

    @torch.no_grad()
    def validate(self):
        errors = [float(self.solved(seeded(k), held_out=True)[0]) for k in range(24)]
        return -10 / math.log(10) * float(np.mean(errors))


@torch.no_grad()
def first_guess(name, folder):
    """Each prior takes the filters of a simpler one. Further groups start weak, and at random."""
    family, subject = name.split("-")
    ridge = wp.Ridge(**SIZES[name], convex=family == "ridge", features=6)
    simpler = read_model(folder / f"plain-{subject}.safetensors")[0]
    groups = simpler.settings["count"] // 4
    filters = simpler.taps[: 4 * groups].view(groups, -1)
    norms, depth = filters.norm(dim=1), torch.arange(ridge.levels)[:, None]
    ridge.taps.view(ridge.levels, -1, filters.shape[1])[:, :groups] = 8 * filters / norms[:, None]
    heights = ridge.log_heights.view(ridge.levels, -1)
    if ridge.convex:
        heights[:, :groups] = simpler.log_heights + norms.log() - 3.5 * depth
    else:
        ridge.log_bends.view_as(heights).copy_(-1.2 - 1.3 * depth)
        heights.fill_(-4.5)
    if name == "ridge-ct":  # differences, for the edges of machined parts
        ridge.taps[16:] *= 0.05
        ridge.taps[20:, 3:6, 3:6] *= 50
        for k, (r, c) in enumerate([(4, 5), (5, 4), (5, 5), (5, 3)]):
            ridge.taps[16 + k, 4, 4], ridge.taps[16 + k, r, c] = 3, -3
    return ridge


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=STEPS)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    warnings.simplefilter("ignore", wp.ConvergenceWarning)
    subject = given.name.split("-")[1]
    torch.manual_seed(0)
    ridge = first_guess(given.name, given.folder)
    problems = {"photo": Photos, "ct": Scans}[subject](given.data)
    objective, steps = (
        Objective(ridge, problems, 0.3 if given.name == "ridge-ct" else 1),
        STEPS[given.name],
    )
    psnr = fit(objective, steps, 0, given.folder / f"{given.name}.checkpoint")

    # A file also says which images it expects, for when there is no data to measure.
    typical = problems.sharp if subject == "photo" else problems.close
    A, noise = (
        (wp.Identity(typical.shape), 25 / 255)
        if subject == "photo"
        else (problems.beam(34, 1.81), 1.66)
    )
    conditions = measure(A, simulate(A, typical.validation, noise, seeded(0)), noise)
    record = objective.settings | {"steps": steps, "seed": 0, "validation_psnr": psnr}
    prior = Prior(ridge, *rules.adaptive_settings(conditions), conditions, record)
    prior.save(given.folder / f"{given.name}.safetensors")


if __name__ == "__main__":
    main()
