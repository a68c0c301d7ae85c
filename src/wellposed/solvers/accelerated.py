from collections.abc import Iterator

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, norm, ratio
from wellposed.solvers.solution import Iterate, Solution, Stop, relative


def accelerated_gradient(
    gradient: Map, start: Tensor, stop: Stop, precondition: Map, penalty: Tensor | None = None
) -> Solution:
    """Minimize a smooth convex f by Nesterov's method in the metric M, where `precondition` = M⁻¹.

    Momentum restarts when it points uphill (O'Donoghue and Candès 2015). The step is 1/L, where
    L follows the curvature met along the way, so no Lipschitz constant is needed.

    A `penalty` ρ imposes x ≥ 0. Clamping a preconditioned step would converge to the wrong
    image, so this is the method of multipliers: minimize f + ‖max(0, μ − ρx)‖²/2ρ, and update μ
    whenever the constraint is further from met than that problem is from solved. M should
    include ρ.
    """

    def iterates() -> Iterator[Iterate]:
        z, g = start, gradient(start)
        velocity = M_velocity = multiplier = torch.zeros_like(z)
        L, age = z.new_ones(len(z), 1, 1, 1), z.new_zeros(len(z), 1, 1, 1)
        while True:
            if penalty is None:
                force = -g
                step = precondition(force)
                yield z, relative(norm(step), z), None
            else:
                wall = multiplier.addcmul(penalty, z, value=-1).clamp_(min=0)
                force, held = wall - g, wall.sign()
                step = precondition(force)
                x = z.addcmul(held, z, value=-1).clamp_(min=0)
                unsolved, unmet = norm(step), norm(x - z)
                yield x, relative(torch.maximum(unsolved, unmet), z), None
                due = (unsolved < unmet / 2).to(z.dtype)
                multiplier, age = multiplier.lerp(wall, due), age * (1 - due / 2)

            step, force, momentum = step / L, force / L, age / (age + 3)
            velocity = step.addcmul(momentum, velocity)
            M_velocity = force.addcmul(momentum, M_velocity)
            age = torch.where(dot(force, velocity) < 0, 0, age + 1)
            momentum = age / (age + 3)
            move, M_move = step.addcmul(momentum, velocity), force.addcmul(momentum, M_velocity)

            z, previous = z + move, g
            g = gradient(z)
            change = g - previous
            if penalty is not None:
                change.addcmul_(held * penalty, move)
            L = torch.maximum(0.95 * L, ratio(dot(change, move), dot(move, M_move)))

    return stop.run(iterates())
