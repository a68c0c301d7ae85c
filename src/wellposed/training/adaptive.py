"""Train a ridge prior on a stream of problems, so that it learns to adapt to each."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from wellposed.arrays import seeded
from wellposed.choices import rules
from wellposed.choices.adaptation import Adaptation
from wellposed.choices.conditions import Conditions, measure
from wellposed.choices.prior import Prior
from wellposed.distributed import mean, share
from wellposed.methods.variational import Variational
from wellposed.regularizers import Ridge
from wellposed.regularizers.ridge_levels import GROUP
from wellposed.scores import psnr
from wellposed.solvers import Stop
from wellposed.training.bilevel import parameter_groups
from wellposed.training.patches import simulate
from wellposed.training.recipe import Recipe
from wellposed.training.streams import Dice, Problem, Stream

RESTRAINT = 3e-4  # on how far the conditions move the potentials, so that no group is lost
LEAST_ERROR = 1e-5  # added to each mean square, so that no easy problem outweighs the rest
VALIDATION_PROBLEMS = 24


class Adaptive:
    """Maximize the mean PSNR over the problems, by implicit differentiation of their solves."""

    def __init__(self, ridge: Ridge, stream: Stream, recipe: Recipe) -> None:
        self.model, self.stream, self.recipe = ridge, stream, recipe
        self.adaptation = Adaptation.first(len(ridge.features))
        self.settings = {
            "model": ridge.settings,
            "problems": type(stream).__name__,
            "images": stream.fingerprint,
            "patches": recipe.batch,
            "rate": recipe.rate,
        }

    def optimizer(self) -> torch.optim.Optimizer:
        rates = {"taps": self.recipe.rate, "log_heights": 0.015, "log_bends": 0.02}
        return CosineAdam(parameter_groups(self.model, rates), betas=(0.9, 0.99))

    def _measured(self, problem: Problem, generator: torch.Generator) -> tuple[Tensor, Conditions]:
        clean = problem.clean.to(self.model.taps.device)
        if problem.data is None:
            y = problem.A.fill_unmeasured(simulate(problem.A, clean, problem.noise, generator))
        else:
            y = problem.data.to(clean)
        conditions = measure(problem.A, y, problem.noise, problem.bands, problem.shading)
        return y, replace(conditions, is_tint=problem.is_tint)

    def _log_error(self, generator: torch.Generator, held_out: bool) -> tuple[Tensor, Ridge]:
        """Of one random problem, and the prior as it was adapted to it."""
        rng = np.random.default_rng(int(torch.randint(2**31, (), generator=generator)))
        problem = self.stream.draw(Dice(rng, generator, self.recipe.batch, held_out))
        y, conditions = self._measured(problem, generator)
        ridge, weight, scale = self.adaptation.adapted(self.model, conditions)
        if problem.shading is not None:
            ridge = ridge.shaded(share(problem.shading))
        gain = rules.default_gain(problem.A, conditions) if problem.A.can_be_tempered else None
        method = Variational(
            problem.A,
            ridge,
            weight,
            scale=scale,
            nonnegative=problem.nonnegative,
            max_gain=gain,
            ceiling=gain and rules.ceiling(problem.A, conditions, gain),
            iterations=60,
            derivative_stop=Stop(0.015, 40),
        )
        error = method.solve(share(y)).x - share(problem.clean).to(y.device)
        return (mean(problem.A.frame(error).square()) + LEAST_ERROR).log(), ridge

    def loss(self, generator: torch.Generator) -> Tensor:
        error, ridge = self._log_error(generator, held_out=False)
        return error + RESTRAINT * ridge.adapt(error.new_tensor(ridge.told)).square().mean()

    def constrain(self) -> None:
        self.model.constrain()

    @torch.no_grad()
    def validate(self) -> float:
        logs = (self._log_error(seeded(k), held_out=True)[0] for k in range(VALIDATION_PROBLEMS))
        return fmean(psnr(math.exp(log)) for log in logs)

    def finish(self, record: dict[str, float]) -> Prior:
        _, conditions = self._measured(self.stream.typical(), seeded(0))
        weight, scale = self.adaptation.weight_and_scale(conditions)
        ridge, training = self.model.requires_grad_(False), self.settings | record
        return Prior(ridge, weight, scale, conditions, training, adaptation=self.adaptation)


class CosineAdam(torch.optim.Adam):
    """Adam on the filters' cosine coefficients, whose gradients differ widely in size."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        taps = self.param_groups[0]["params"][0]
        D = torch.from_numpy(dct(np.eye(taps.shape[-1]), axis=0, norm="ortho")).to(taps)
        for tensor in (taps, taps.grad):
            tensor.copy_(_along_each_axis(D, tensor))
        for parameter, state in self.state.items():  # a few problems have outsize gradients
            limit = 3 * (state["exp_avg_sq"] / (1 - 0.99 ** state["step"])).sqrt() + 1e-6
            assert parameter.grad is not None
            parameter.grad.clamp_(-limit, limit)
        super().step()
        taps.copy_(_along_each_axis(D.T, taps))


def _along_each_axis(matrix: Tensor, filters: Tensor) -> Tensor:
    filters = matrix @ filters @ matrix.T
    return filters if filters.ndim == 3 else torch.einsum("ij,njrc->nirc", matrix, filters)


@torch.no_grad()
def start_with_cosines(ridge: Ridge) -> None:
    """For a volume: at each level, differences and then the cosines from the slowest on."""
    size, taps = ridge.taps.shape[-1], ridge.taps.unflatten(0, (ridge.levels, -1))
    orders = torch.tensor(
        sorted(np.ndindex(size, size, size), key=lambda order: np.dot(order, order))
    )
    impulses = torch.zeros(len(orders), size, size, size)
    impulses[range(len(orders)), *orders.T] = 1
    cosines = _along_each_axis(
        torch.from_numpy(dct(np.eye(size), axis=0, norm="ortho").T).float(), impulses
    )
    taps *= 0.1
    count = min(taps.shape[1] - GROUP, len(cosines) - 1)
    taps[:, GROUP : GROUP + count] += 4 * cosines[1 : 1 + count].to(taps)
    for axis, step in enumerate(np.eye(3, dtype=int)):
        taps[:, axis, *[size // 2] * 3] += 3
        taps[:, axis, *(size // 2 + step)] -= 3
    depth = torch.arange(ridge.levels, device=taps.device)[:, None]
    ridge.log_heights.view(ridge.levels, -1).copy_(-1.7 - 1.2 * depth)


@torch.no_grad()
def start_with_finest(ridge: Ridge, ancestor: Ridge) -> None:
    """From the first groups of an adaptive prior that has as many or more."""
    groups, values = len(ridge.log_heights), ancestor.state_dict()
    values["taps"] = values["taps"][: len(ridge.taps)]
    values["log_heights"] = values["log_heights"][:groups]
    outputs = values["adapt.2.weight"].unflatten(0, (3, -1))
    values["adapt.2.weight"] = outputs[:, : groups + 1].flatten(0, 1)
    ridge.load_state_dict(values)


@torch.no_grad()
def start_from(ridge: Ridge, plain: Ridge) -> None:
    """Give each level the filters of a plain prior. Further groups start weak, and at random."""
    size, taps = ridge.taps.shape[-1], ridge.taps.unflatten(0, (ridge.levels, -1))
    count = min(len(plain.taps), taps.shape[1])
    groups = plain.taps[:count].view(-1, GROUP, size, size)
    norms = groups.flatten(1).norm(dim=1)
    taps[:, :count] = (8 * groups / norms.view(-1, 1, 1, 1)).flatten(0, 1)
    heights = ridge.log_heights.view(ridge.levels, -1)
    depth = torch.arange(ridge.levels, device=heights.device)[:, None]
    if not ridge.convex:
        ridge.log_bends.view_as(heights).copy_(-1.2 - 1.3 * depth)
        heights.fill_(-4.5)
        return
    heights[:, : len(groups)] = plain.log_heights[: len(groups)] + norms.log() - 3.5 * depth
    if taps.shape[1] > count:
        _start_with_edges(taps[0, count:])


def _start_with_edges(taps: Tensor) -> None:
    """Differences, and then small random filters, for the edges of machined parts."""
    middle = taps.shape[-1] // 2
    taps *= 0.05
    taps[GROUP:, middle - 1 : middle + 2, middle - 1 : middle + 2] *= 50
    for k, (down, across) in enumerate([(0, 1), (1, 0), (1, 1), (1, -1)]):
        taps[k, middle, middle], taps[k, middle + down, middle + across] = 3, -3
