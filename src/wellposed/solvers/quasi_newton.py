from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, norm, ratio
from wellposed.solvers.solution import Iterate, Solution, Stop, relative, select

MEMORY = 5  # pairs of steps and changes of the gradient


def quasi_newton(
    gradient: Map, start: Tensor, stop: Stop, precondition: Map, penalty: Tensor | None = None
) -> Solution:
    """Minimize a smooth f by L-BFGS (Nocedal 1980), from the inverse Hessian γ·`precondition`.

    There is no line search: a step that overshoots is not taken, but still improves the model.
    γ follows how far the best point along each step was. A `penalty` imposes x ≥ 0 by the method
    of multipliers, as in `accelerated_gradient`.
    """

    def iterates() -> Iterator[Iterate]:
        z, g, multiplier = start, gradient(start), torch.zeros_like(start)
        gamma, reach = (z.new_ones(len(z), 1, 1, 1) for _ in range(2))
        pairs: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=MEMORY)
        before = torch.zeros_like(gamma)

        def wall(z: Tensor) -> Tensor:
            assert penalty is not None
            return multiplier.addcmul(penalty, z, value=-1).clamp_(min=0)

        while True:
            force = -g if penalty is None else (pushed := wall(z)) - g
            step = _two_loops(force, pairs, lambda r: precondition(r) * gamma)  # noqa: B023
            length = norm(step)
            unsolved, before = torch.maximum(length, before / 2), length
            if penalty is None:
                yield z, relative(unsolved, z), None
            else:
                x = z.addcmul(pushed.sign(), z, value=-1).clamp_(min=0)
                unmet = norm(x - z)
                yield x, relative(torch.maximum(unsolved, unmet), z), None

            step *= reach
            trial = z + step
            following = gradient(trial)
            change = following - g
            if penalty is not None:
                change += pushed.sub_(wall(trial))
            descent, curvature = dot(force, step), dot(change, step)
            pairs.append((step, change, ratio(torch.ones_like(gamma), curvature)))
            taken = curvature <= 1.8 * descent
            best = torch.where(curvature > 0, reach * descent / curvature, 2)
            gamma = gamma * best.clamp(0.1, 2) ** 0.4
            z, g, reach = (
                select(taken, trial, z),
                select(taken, following, g),
                torch.where(taken, 1, reach / 2),
            )
            if penalty is not None:
                multiplier = select(length < unmet / 2, wall(z), multiplier)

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
