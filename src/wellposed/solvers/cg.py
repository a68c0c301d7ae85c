from collections.abc import Iterator

import torch
from torch import Tensor

from wellposed.arrays import Map, dot, norm, ratio
from wellposed.solvers.solution import Iterate, Solution, Stop


def cg(
    H: Map,
    b: Tensor,
    stop: Stop,
    precondition: Map = lambda r: r,
    start: Tensor | None = None,
    indefinite: bool = False,
) -> Solution:
    """Solve Hx = b for symmetric positive H by conjugate gradients (Hestenes and Stiefel 1952).

    `precondition` applies M⁻¹, for some M near H. The residual is ‖M⁻¹(b − Hx)‖ / ‖M⁻¹b‖. If H may
    be `indefinite`, an item ends at its first direction of negative curvature (Steihaug 1983).
    """

    def iterates() -> Iterator[Iterate]:
        x, r = (torch.zeros_like(b), b) if start is None else (start, b - H(start))
        z = direction = precondition(r)
        size, rz = norm(z if start is None else precondition(b)), dot(r, z)
        while True:
            yield Iterate(x, ratio(norm(z), size))
            product = H(direction)
            step = ratio(rz, curvature := dot(direction, product))
            size = size * (curvature > 0) if indefinite else size
            x, r = x.addcmul(step, direction), r.addcmul(-step, product)
            z = precondition(r)
            previous, rz = rz, dot(r, z)
            direction = z.addcmul(ratio(rz, previous), direction)

    return stop.run(iterates())
