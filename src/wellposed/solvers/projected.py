from collections.abc import Iterator

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, filled, norm, ratio
from wellposed.solvers.solution import Iterate, Solution, Stop, relative


def projected_gradient(
    gradient: Map, start: Tensor, stop: Stop, curvature: float, lower: Tensor | None = None
) -> Solution:
    """Minimize a smooth f over x ≥ `lower` by FISTA (Beck and Teboulle 2009).

    It has no preconditioner and holds few images, which suits a volume. `curvature` is about the
    data term's largest. The step is 1/L, where L follows the curvature met along the way, and
    momentum restarts when it points uphill. It overwrites `start`.
    """

    def iterates() -> Iterator[Iterate]:
        z = start if lower is None else start.clamp_(min=lower)
        x, g = z.clone(), gradient(z)
        L, age = filled(2 * curvature, x), filled(0, x)
        while True:
            following = z.addcdiv(g, L, value=-1)
            if lower is not None:
                following.clamp_(min=lower)
            step, velocity, x = following - z, following - x, following
            age = torch.where(dot(step, velocity) < 0, 0, age + 1)
            length = norm(step) * L / curvature
            z += step.addcmul_(velocity, age / (age + 3))
            del velocity
            yield Iterate(x, relative(length, x))

            change, g = g, gradient(z)
            change -= g
            L = torch.maximum(0.97 * L, ratio(dot(change, change), -dot(change, step)))
            del change

    return stop.run(iterates())
