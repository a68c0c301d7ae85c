"""Where a result can be trusted, with no ground truth."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from wellposed import progress
from wellposed.arrays import Array, as_tensor, seeded, white_noise
from wellposed.choices.conditions import measure, measurements
from wellposed.methods.certificate import Certificate
from wellposed.methods.frozen import less
from wellposed.methods.variational import Variational
from wellposed.regularizers import SquaredDifferences
from wellposed.tasks.reconstruct import busiest
from wellposed.tasks.result import Result


@dataclass(frozen=True)
class Trust:
    """Maps of one item, each with a leading axis of channels. Only the certificate is a proof."""

    index: int
    count: int  # of items in the data
    data: np.ndarray
    image: np.ndarray
    residual: np.ndarray  # y − Ax
    noise_map: np.ndarray  # each pixel's standard deviation under fresh noise
    from_prior: np.ndarray  # what a Wiener filter cannot recover from Ax, at this noise level
    noise: float
    misfit: float  # the residual's root mean square
    draws: int
    certificate: Certificate | None


@torch.no_grad()
def trust(
    result: Result, data: Array, *, index: int | None = None, draws: int = 8, seed: int = 0
) -> Trust:
    """Examine the result of a one-call function on `data`, at the cost of `draws` + 1 more solves.

    Of a batch or a volume, item `index` is examined: by default, the one that shows the most.
    """
    frozen, A = result.method, result.operator
    batch = frozen.to_batch(as_tensor(data, finite=False))
    index = busiest(batch) if index is None else index
    method, y = (
        frozen.parts[index % len(frozen.parts)],
        less(batch[index][None], frozen.background, A),
    )
    noise = float(np.ravel(result.noise)[index % np.size(result.noise)])
    solution, slack = method.solve_with_slack(y)
    x, generator = solution.x, seeded(seed)

    squares = torch.zeros_like(x, dtype=torch.float64)
    with progress.bar("mapping the noise") as show:
        for draw in range(draws):
            squares += (method.solve(y + noise * white_noise(y, generator)).x - x).double().square()
            show((draw + 1) / draws)

    # The Wiener filter passes what the data determines better than the noise, and nothing else.
    explained = A.forward(x)
    wiener = Variational(A, SquaredDifferences(), measure(A, y, noise).wiener_weight)
    from_prior = x - wiener.solve(explained).x

    def array(tensor: Tensor) -> np.ndarray:
        return tensor[0].cpu().numpy()

    residual = y - explained
    return Trust(
        index=index,
        count=len(batch),
        data=array(batch[index][None]),
        image=array(method.view(x) + frozen.background),
        residual=array(residual),
        noise_map=array(method.view((squares / draws).sqrt())),
        from_prior=array(method.view(from_prior)),
        noise=noise,
        misfit=float(
            residual.abs().double().square().sum()
            * (1 + A.complex_data)
            / (measurements(A) * y.shape[1])
        )
        ** 0.5,
        draws=draws,
        certificate=method.certificate and replace(method.certificate, slack=float(slack.norm())),
    )
