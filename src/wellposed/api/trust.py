"""Where a result can be trusted, with no ground truth."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wellposed import progress
from wellposed.api.result import Result
from wellposed.arrays import Array, in_float64, product, seeded
from wellposed.choices.conditions import measure
from wellposed.errors import InputError, positive
from wellposed.instruments.sampling import busiest
from wellposed.methods.certificate import Certificate
from wellposed.methods.pseudo_inverse import PseudoInverse
from wellposed.methods.tempered import Tempered
from wellposed.methods.tiled import Tiled
from wellposed.methods.variational import Variational
from wellposed.noise import Noise
from wellposed.operators import Operator, Projection, VolumeBeam
from wellposed.operators.base import Window
from wellposed.regularizers import SquaredDifferences
from wellposed.spaces import cut

STEPS_IN_A_STACK = 40  # of the Wiener filter's solver


@dataclass(frozen=True)
class Trust:
    """Maps of one item, each with a leading axis of channels. Only the certificate is a proof."""

    index: int
    count: int  # of items in the data
    data: np.ndarray
    image: np.ndarray
    residual: np.ndarray  # y − Ax
    rough: np.ndarray  # the data as an image: itself, or its FBP or another rough inverse
    corrections: np.ndarray  # what was subtracted from the data, and NaN where it was left out
    noise_map: np.ndarray  # each pixel's standard deviation under fresh noise
    from_prior: np.ndarray  # what a Wiener filter cannot recover from Ax, at this noise level
    window: Window  # of the data, where only one tile is examined
    noise: float
    misfit: float  # the residual's root mean square
    draws: int
    certificate: Certificate | None


@torch.no_grad()
def trust(
    result: Result, data: Array, *, index: int | None = None, draws: int = 8, seed: int = 0
) -> Trust:
    """Examine the result of a one-call function on `data`, in about `draws` more solves.

    Of a batch or a volume, item `index` is examined: by default, the one that shows the most.
    Of a tiled photo, that goes for the tiles too. Weighted data has a weighted residual.
    """
    batch = result.batch_of(data)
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

    # A convex method's image does not depend on where its solve starts.
    is_convex = method.certificate is not None and noise.padding is None

    def solved(y: Tensor, start: Tensor) -> Tensor:
        return A.scene(method.solve(y, start if is_convex else None).x)

    known = cut(result.uncropped[index][None], window)
    x, generator = solved(y, known - noise.set_aside(known)), seeded(seed)
    squares = torch.zeros_like(x, dtype=torch.float64)
    with progress.bar("mapping the noise") as show:
        for draw in range(draws):
            noisier = noise.whiten(result.operator, item + noise.sample(item, generator))
            change = solved(cut(noisier, window), x) - x
            squares += product(change, change)
            show((draw + 1) / draws)

    # The Wiener filter passes what the data determines better than the noise, and nothing else.
    explained = A.forward(x)
    ceiling = result.plans[index % len(result.plans)].ceiling
    wiener = Variational(
        A,
        SquaredDifferences(),
        measure(A, y, level).wiener_weight,
        ceiling=ceiling,
        iterations=None if ceiling is None else STEPS_IN_A_STACK,
    )
    from_prior = x - wiener.solve(explained).x

    def picture(image: Tensor) -> np.ndarray:
        return result.method.view(method.view(image))[0].cpu().numpy()

    residual = y - explained
    if A.is_local and isinstance(wiener.cap, Tempered):
        residual = wiener.cap.temper(residual)
    count = A.value_count * y.shape[1]
    return Trust(
        index=index,
        count=len(batch),
        data=cut(item, window)[0].nan_to_num(0, 0, 0).cpu().numpy(),
        image=picture(known if noise.padding is None else x + noise.set_aside(x)),
        residual=residual[0].cpu().numpy(),
        rough=picture(_rough(result, index, item, window)),
        corrections=cut(_corrections(result.operator, noise, item), window)[0].cpu().numpy(),
        window=window,
        noise_map=picture((squares / draws).sqrt()),
        from_prior=picture(from_prior),
        noise=level,
        misfit=float(in_float64(residual).abs().square().sum() / count) ** 0.5,
        draws=draws,
        certificate=result.certificate,
    )


def _rough(result: Result, index: int, y: Tensor, window: Window) -> Tensor:
    """Where the data has no value, the result's stands in."""
    model, x = result.model.item(index), result.uncropped[index][None]
    A, is_known = model.operator, y.isfinite()
    if A.measured_mask is not None:
        is_known &= A.measured_mask.to(y.device)
    if model.noise.padding is not None:  # which may be huge
        is_known &= ~model.noise.padding.to(y.device)
    if A.is_local:
        return cut(y.where(is_known, torch.nan), window)
    if isinstance(beam := A.unweighted, Projection | VolumeBeam):
        filled = y.where(is_known, beam.forward(x))
        return beam.filtered_backprojection(model.instrument.overhang)(filled)
    return PseudoInverse(A).adjoint(y.where(is_known, A.forward(x)))


def _corrections(A: Operator, noise: Noise, y: Tensor) -> Tensor:
    # A background is no correction, as it stays in the result.
    has_offsets = isinstance(noise.offsets, Tensor)
    offsets = torch.as_tensor(noise.offsets if has_offsets else 0).to(y.real).expand(y.shape)
    return offsets.where(noise.as_measured(A, y), torch.nan)
