"""Whether a result explains its data."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
from scipy.ndimage import maximum_filter
from torch import Tensor

from wellposed.arrays import in_float64
from wellposed.choices.plan import Plan
from wellposed.choices.settings import Settings
from wellposed.instruments import Model
from wellposed.methods.tempered import Tempered
from wellposed.noise import structure
from wellposed.operators import Operator
from wellposed.spaces import cut, spread_spans

WHOLE = 2**20  # values. Of a larger picture, only windows are examined.
WINDOW = {1: 2**16, 2: 256, 3: 48}  # by rank
FITS = "The result fits the data."


class Verdict(NamedTuple):
    misfit: float  # the residual's root mean square over the noise
    fits: bool  # False if the result is not to be trusted
    sentence: str


def verdicts(
    model: Model, plans: Sequence[Plan], y: Tensor, x: Tensor, settings: Settings
) -> list[Verdict]:
    """For each item. A fixed map's residual says little, so one slice stands for its volume."""

    def of_item(k: int) -> Verdict:
        return _verdict(model.item(k), plans[k % len(plans)], y[k][None], x[k][None], settings)

    if model.typical is not None and not settings.adapts:
        return [of_item(model.typical)] * len(y)
    return list(map(of_item, range(len(y))))


def overall(each: Sequence[Verdict]) -> Verdict:
    """Of several images: the worst one's, with the number of those that share it."""
    worst = max(each, key=lambda v: (not v.fits, v.sentence != FITS, v.misfit))
    count = sum(v.sentence == worst.sentence for v in each)
    if count == len(each):
        return worst
    sentence = f"In {count} of {len(each)} images, {worst.sentence[0].lower()}{worst.sentence[1:]}"
    return worst._replace(sentence=sentence)


@torch.no_grad()
def _verdict(model: Model, plan: Plan, y: Tensor, x: Tensor, settings: Settings) -> Verdict:
    instrument, noise = model.instrument, model.noise.unfitted or model.noise
    pairs, count = [], 0.0
    for residual, data, counted in _residuals(model, y.detach(), x.detach()):
        residual = residual * counted
        if plan.ceiling is not None:  # the method does not seek to fit the haze
            (B,) = model.operator.unweighted.windows([tuple(slice(0, n) for n in data.shape[2:])])
            residual = Tempered(B, plan.ceiling, math.inf, 0).temper(residual)
        pairs.append((residual, data))
        count += float(counted.expand(residual.shape).sum())
    size = math.hypot(*(float(in_float64(r).norm()) for r, _ in pairs))
    level = noise.level or 0
    misfit = size / math.sqrt(max(count, 1)) / level if level else math.inf if size else 0

    if instrument.doubts:
        return Verdict(misfit, False, f"The result does not fit the data: {instrument.doubts[0]}.")
    if structure.excess(pairs, level, noise.spectrum) < structure.TOO_MUCH:
        return Verdict(misfit, True, FITS)
    excuse = _excuse(settings)
    if excuse and not instrument.is_inconsistent(model.operator, y.detach(), noise):
        return Verdict(misfit, True, f"The result fits the data only loosely, {excuse}.")
    return Verdict(misfit, False, f"The result does not fit the data: {instrument.likely_cause}.")


def _excuse(settings: Settings) -> str | None:
    """What the user asked for, if that alone can keep a result from its data."""
    if not settings.adapts:
        return "as this method does not seek a fit"
    given = {
        "weight": settings.weight is not None,
        "scale": settings.scale is not None,
        "maximum gain": settings.is_capped,
        "tolerance": settings.tolerance is not None,
    }
    names = [name for name, is_given in given.items() if is_given]
    return f"which the given {' or '.join(names)} may explain" if names else None


def _residuals(model: Model, y: Tensor, x: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """In windows: the whitened residual, the whitened data, and 1 where they count."""
    A, noise = model.weighted_operator, model.noise
    y, x = noise.whiten(model.operator, y), x - noise.set_aside(x)
    counted = torch.ones(A.data_shape, dtype=torch.bool, device=y.device)
    if A.measured_mask is not None:
        counted &= A.measured_mask.to(y.device)
    if noise.padding is not None:  # which the result holds in place of a scene
        near = maximum_filter(noise.padding.cpu().numpy(), [2 * n + 1 for n in _reaches(A)])
        counted &= ~torch.from_numpy(near).to(y.device)
        x = A.frame(x).where(~noise.padding.to(y.device), y / A.norm)  # it may be huge
    is_cheap = y[0, 0].numel() <= WHOLE or A.margin_limit is not None
    if not A.is_local or (is_cheap and x.shape[2:] == A.image_shape):
        yield y - A.forward(x), y, counted
        return
    windows = _windows(A)
    for B, window in zip(A.windows(windows), windows, strict=True):
        data = cut(y, window)
        residual = data - B.forward(B.scene(cut(A.frame(x), window)))
        # Light from beyond the window falls on its rim.
        rims = (min(reach, n // 3) for reach, n in zip(_reaches(A), B.data_shape, strict=True))
        inner = tuple(slice(rim, -rim or None) for rim in rims)
        yield cut(residual, inner), cut(data, inner), cut(cut(counted, window), inner)


def _reaches(A: Operator) -> list[int]:
    """Along each axis, how far light spreads that matters."""
    return [min(n, A.psf_width // 2) for n in A.margin_limit or [A.psf_width] * len(A.data_shape)]


def _windows(A: Operator) -> list[tuple[slice, ...]]:
    side = WINDOW[A.image_space.rank] + (2 * max(A.margin_limit) if A.margin_limit else A.psf_width)
    is_small = math.prod(A.data_shape) <= WHOLE
    spans = (
        [slice(0, n)] if is_small or n < side else spread_spans(n, side, min(3, n // side))
        for n in A.data_shape
    )
    return list(product(*spans))
