"""The search for the weight at which trial solves err least."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wellposed.choices.build import Maps, build_variational
from wellposed.choices.plan import Plan
from wellposed.noise.colors import mixed
from wellposed.operators import Operator
from wellposed.solvers import Solution

TOLERANCE = 1.5e-3  # of the trial solves
MOST_STEPS = 4
# In the logarithm of the weight:
LONGEST_STEP, REACH = 1.0, (-3.5, 1.5)
RESOLUTION = 0.05  # the rule is at least this sure


class Found(NamedTuple):
    logs: np.ndarray  # of the best strength of each plane that has a prior of its own
    errors: np.ndarray  # (planes, values): those that are expected at it
    solution: Solution  # the last one


def as_trial(plan: Plan) -> Plan:
    """A plan that is convex, and quick to solve."""
    return replace(plan.start or plan, max_gain=None, tolerance=TOLERANCE)


@dataclass(frozen=True)
class Trial:
    """A problem, and a way to score its solutions."""

    A: Operator
    y: Tensor
    priors: str
    maps: Maps
    errors_of: Callable[[Tensor], Tensor]

    def search(self, plan: Plan, start: Tensor | None, first_step: float) -> Found:
        return self.search_from(plan, self.solved(plan, start), first_step)

    def search_from(self, plan: Plan, first: Found, first_step: float) -> Found:
        """Each step goes to the least error on the line through those of the last two images."""
        logs, errors, solution = first
        step = np.full_like(logs, first_step)
        for _ in range(MOST_STEPS):
            logs, taken = logs + step, step
            _, following, solution = self.solved(plan.strengthened(np.exp(logs)), solution.x)
            change, errors = following - errors, following
            # A step that changes nothing is taken back.
            least = 1e-10 * np.square(errors).sum(1) + 1e-300
            share = -((change * errors).sum(1) + least) / (np.square(change).sum(1) + least)
            step = (share * taken).clip(-LONGEST_STEP, LONGEST_STEP)
            step = (logs + step).clip(*REACH) - logs
            if np.abs(step).max() < 0.6 * abs(first_step):
                break
        return Found(logs + step, errors + share.clip(-1, 0)[:, None] * change, solution)

    def solved(self, plan: Plan, start: Tensor | None, iterations: int | None = None) -> Found:
        """At the plan's own weight."""
        method = build_variational(self.A, self.priors, plan, False, self.maps, iterations)
        solution = method.solve(self.y, start)
        errors = self.errors_of(solution.x) / (float(self.y.abs().max()) or 1)
        planes = mixed(torch.tensor(plan.colors), errors) if plan.tints else errors[:, None]
        by_plane = planes.transpose(0, 1).flatten(1).cpu().double().numpy()
        return Found(np.zeros(len(by_plane)), by_plane, solution)
