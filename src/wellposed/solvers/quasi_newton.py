from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, filled, norm, ratio
from wellposed.solvers.multipliers import Bound, Multipliers
from wellposed.solvers.solution import Iterate, Solution, Stop, relative, select

MEMORY = 5  # pairs of steps and changes of the gradient


def quasi_newton(
    gradient: Map, start: Tensor, stop: Stop, precondition: Map, bound: Bound | None = None
) -> Solution:
    """Minimize a smooth f by L-BFGS (Nocedal 1980), from the inverse Hessian γ·`precondition`.

    There is no line search: a step that overshoots is not taken, but still improves the model.
    γ follows how far the best point along each step was. For a `bound` on x, see
    `Multipliers`.
    """

    def iterates() -> Iterator[Iterate]:
        z, g = start, gradient(start)
        gamma, reach, before = filled(1, z), filled(1, z), filled(0, z)
        pairs: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=MEMORY)
        wall = None if bound is None else Multipliers(bound, z)
        while True:
            force = -g if wall is None else (push := wall.push(z)) - g
            step = _two_loops(force, pairs, lambda r: precondition(r) * gamma)  # noqa: B023
            length = norm(step)
            unsolved, before = torch.maximum(length, before / 2), length
            if wall is None:
                yield Iterate(z, relative(unsolved, z), point=z, gradient=g)
            else:
                x, unmet = wall.feasible(z, push)
                yield Iterate(x, relative(torch.maximum(unsolved, unmet), z), point=z, gradient=g)

            step *= reach
            trial = z + step
            following = gradient(trial)
            change = following - g
            if wall is not None:
                change += push.sub_(wall.push(trial))
            descent, curvature = dot(force, step), dot(change, step)
            pairs.append((step, change, ratio(torch.ones_like(gamma), curvature)))
            taken = curvature <= 1.8 * descent
            best = torch.where(curvature > 0, reach * descent / curvature, 2)
            gamma = gamma * best.clamp(0.1, 2) ** 0.4
            z, g = select(taken, trial, z), select(taken, following, g)
            reach = torch.where(taken, 1, reach / 2)
            if wall is not None:
                wall.update(wall.push(z), length, unmet)

    return stop.run(iterates())


def _two_loops(force: Tensor, pairs: deque[tuple[Tensor, Tensor, Tensor]], initial: Map) -> Tensor:
    """The model's inverse Hessian times `force`."""
    q, shares = force.clone(), []
    for step, change, inverse_curvature in reversed(pairs):
        shares.append(inverse_curvature * dot(step, q))
        q.addcmul_(shares[-1], change, value=-1)
    q = initial(q)
    for step, change, inverse_curvature in pairs:
        q.addcmul_(shares.pop() - inverse_curvature * dot(change, q), step)
    return q
