"""Where a result can be trusted, with no ground truth."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wellposed import progress
from wellposed.api.result import Result
from wellposed.arrays import Array, as_tensor, in_float64, product, seeded
from wellposed.choices.conditions import measure
from wellposed.errors import InputError, positive
from wellposed.instruments.sampling import busiest
from wellposed.methods.certificate import Certificate
from wellposed.methods.tiled import Tiled
from wellposed.methods.variational import Variational
from wellposed.operators.base import Window
from wellposed.regularizers import SquaredDifferences
from wellposed.spaces import cut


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
    Of a tiled photo, that goes for the tiles too. Weighted data has a weighted residual.
    """
    batch = result.method.to_batch(as_tensor(data, finite=False))
    index = busiest(batch) if index is None else index
    if not -len(batch) <= index < len(batch):
        raise InputError(f"the data has {len(batch)} items, and none with the index {index}")
    positive(draws, "the number of draws")
    method = result.method.item(index)[0]
    noise = result.model.noises[index % len(result.model.noises)]
    item = batch[index][None]
    window: Window = ()
    y = noise.whiten(result.operator, item)
    if isinstance(method, Tiled):
        tile = busiest([cut(y, each) for each in method.tiling.windows])
        window, method = method.tiling.windows[tile], method.parts[tile]
    A, y, level = method.operator, cut(y, window), noise.level or 0

    def solved(y: Tensor) -> Tensor:
        return A.scene(method.solve(y).x)

    x, generator = solved(y), seeded(seed)
    squares = torch.zeros_like(x, dtype=torch.float64)
    with progress.bar("mapping the noise") as show:
        for draw in range(draws):
            noisier = noise.whiten(result.operator, item + noise.sample(item, generator))
            change = solved(cut(noisier, window)) - x
            squares += product(change, change)
            show((draw + 1) / draws)

    # The Wiener filter passes what the data determines better than the noise, and nothing else.
    explained = A.forward(x)
    wiener = Variational(A, SquaredDifferences(), measure(A, y, level).wiener_weight)
    from_prior = x - wiener.solve(explained).x

    def picture(image: Tensor) -> np.ndarray:
        return result.method.view(method.view(image))[0].cpu().numpy()

    residual = y - explained
    count = A.value_count * y.shape[1]
    return Trust(
        index=index,
        count=len(batch),
        data=cut(item, window)[0].nan_to_num(0, 0, 0).cpu().numpy(),
        image=picture(x + noise.set_aside(x)),
        residual=residual[0].cpu().numpy(),
        noise_map=picture((squares / draws).sqrt()),
        from_prior=picture(from_prior),
        noise=level,
        misfit=float(in_float64(residual).abs().square().sum() / count) ** 0.5,
        draws=draws,
        certificate=result.certificate,
    )
