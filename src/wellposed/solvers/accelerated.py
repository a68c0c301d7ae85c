from collections.abc import Iterator

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, filled, norm, ratio
from wellposed.solvers.multipliers import Bound, Multipliers
from wellposed.solvers.solution import Iterate, Solution, Stop, relative


def accelerated_gradient(
    gradient: Map, start: Tensor, stop: Stop, precondition: Map, bound: Bound | None = None
) -> Solution:
    """Minimize a smooth convex f by Nesterov's method in the metric M, where `precondition` = M⁻¹.

    Momentum restarts when it points uphill (O'Donoghue and Candès 2015). The step is 1/L, where
    L follows the curvature met along the way, so no Lipschitz constant is needed. For a `bound`
    on x, see `Multipliers`.
    """

    def iterates() -> Iterator[Iterate]:
        z, g = start, gradient(start)
        velocity = M_velocity = torch.zeros_like(z)
        L, age = filled(1, z), filled(0, z)
        wall = None if bound is None else Multipliers(bound, z)
        while True:
            if wall is None:
                force = -g
                step = precondition(force)
                yield Iterate(z, relative(norm(step), z), point=z, gradient=g)
            else:
                push = wall.push(z)
                force, stiffness = push - g, push.sign() * wall.penalty
                step = precondition(force)
                x, unmet = wall.feasible(z, push)
                unsolved = norm(step)
                yield Iterate(x, relative(torch.maximum(unsolved, unmet), z), point=z, gradient=g)
                updated = wall.update(push, unsolved, unmet)
                age = torch.where(updated, age / 2, age)

            step, force, momentum = step / L, force / L, age / (age + 3)
            velocity = step.addcmul(momentum, velocity)
            M_velocity = force.addcmul(momentum, M_velocity)
            age = torch.where(dot(force, velocity) < 0, 0, age + 1)
            momentum = age / (age + 3)
            move, M_move = step.addcmul(momentum, velocity), force.addcmul(momentum, M_velocity)

            z, previous = z + move, g
            g = gradient(z)
            change = g - previous
            if wall is not None:
                change.addcmul_(stiffness, move)
            L = torch.maximum(0.95 * L, ratio(dot(change, move), dot(move, M_move)))

    return stop.run(iterates())
