"""Where a result can be trusted, with no ground truth."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wellposed import progress
from wellposed.arrays import Array, as_tensor, seeded, white_noise
from wellposed.choices.conditions import measure, measurements
from wellposed.methods.certificate import Certificate
from wellposed.methods.tiled import Tiled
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


def _noise(result: Result, index: int) -> float:
    """Of the weighted data."""
    frozen, noise = result.method, np.asarray(result.noise)
    if all(sensor.spread is None for sensor in frozen.sensors):
        return float(noise.flat[index % noise.size])
    own = (
        noise[:, index] if frozen.volume else noise.reshape(-1, *result.operator.data_shape)[index]
    )
    spread = frozen.item(index)[1].spread
    return float(own.min() / (1 if spread is None else float(spread.min())))


@torch.no_grad()
def trust(
    result: Result, data: Array, *, index: int | None = None, draws: int = 8, seed: int = 0
) -> Trust:
    """Examine the result of a one-call function on `data`, at the cost of `draws` + 1 more solves.

    Of a batch or a volume, item `index` is examined: by default, the one that shows the most.
    Of a tiled photo, that goes for the tiles too. Weighted data has a weighted residual.
    """
    frozen = result.method
    batch = frozen.to_batch(as_tensor(data, finite=False))
    index = busiest(batch) if index is None else index
    method, sensor = frozen.item(index)
    seen, y = batch[index][None], sensor(batch[index][None], frozen.operator)
    noise = _noise(result, index)
    if isinstance(method, Tiled):
        tile = busiest([y[..., *window] for window in method.windows])
        seen, y = (part[..., *method.windows[tile]] for part in (seen, y))
        method = method.parts[tile]
    A, inside = method.operator, slice(frozen.border, -frozen.border or None)

    def view(x: Tensor) -> Tensor:
        return method.view(x)[..., inside, inside]

    x, generator = method.solve(y).x, seeded(seed)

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
        data=array(seen.nan_to_num(0, 0, 0)),
        image=array(view(x) + sensor.background),
        residual=array(residual),
        noise_map=array(view((squares / draws).sqrt())),
        from_prior=array(view(from_prior)),
        noise=noise,
        misfit=float(
            residual.abs().double().square().sum()
            * (1 + A.complex_data)
            / (measurements(A) * y.shape[1])
        )
        ** 0.5,
        draws=draws,
        certificate=result.certificate,
    )
