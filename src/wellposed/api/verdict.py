"""Whether a result explains its data."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from wellposed.arrays import in_float64
from wellposed.choices.settings import Settings
from wellposed.instruments import Model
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


def verdicts(model: Model, y: Tensor, x: Tensor, settings: Settings) -> list[Verdict]:
    """For each item. A fixed map's residual says little, so one slice stands for its volume."""
    if model.typical is not None and not settings.adapts:
        k = model.typical
        return [_verdict(model.item(k), y[k][None], x[k][None], settings)] * len(y)
    return [_verdict(model.item(k), y[k][None], x[k][None], settings) for k in range(len(y))]


def overall(each: Sequence[Verdict]) -> Verdict:
    """Of several images: the worst one's, with the number of those that share it."""
    worst = max(each, key=lambda v: (not v.fits, v.sentence != FITS, v.misfit))
    count = sum(v.sentence == worst.sentence for v in each)
    if count == len(each):
        return worst
    sentence = f"In {count} of {len(each)} images, {worst.sentence[0].lower()}{worst.sentence[1:]}"
    return worst._replace(sentence=sentence)


@torch.no_grad()
def _verdict(model: Model, y: Tensor, x: Tensor, settings: Settings) -> Verdict:
    instrument, noise = model.instrument, model.noise.unfitted or model.noise
    pairs, count = [], 0.0
    for residual, data, counted in _residuals(model, y.detach(), x.detach()):
        pairs.append((residual * counted, data))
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
    counted = A.weigh(y.real.new_ones(A.data_shape)) != 0
    if noise.padding is not None:  # which the result holds in place of a scene
        reach = A.psf_width // 2
        near = max_pool2d(noise.padding[None].to(y.real), 2 * reach + 1, 1, reach)[0]
        counted &= near == 0
        x = A.frame(x).where(~noise.padding.to(y.device), y / A.norm)  # it may be huge
    if not A.is_local or (y[0, 0].numel() <= WHOLE and x.shape[2:] == A.image_shape):
        yield y - A.forward(x), y, counted
        return
    windows = _windows(A)
    for B, window in zip(A.windows(windows), windows, strict=True):
        data = cut(y, window)
        residual = data - B.forward(B.scene(cut(A.frame(x), window)))
        # Light from beyond the window falls on its rim.
        rims = (min(A.psf_width // 2, n // 3) for n in B.data_shape)
        inner = tuple(slice(rim, -rim or None) for rim in rims)
        yield cut(residual, inner), cut(data, inner), cut(cut(counted, window), inner)


def _windows(A: Operator) -> list[tuple[slice, ...]]:
    side = WINDOW[A.image_space.rank] + A.psf_width
    is_small = math.prod(A.data_shape) <= WHOLE
    spans = (
        [slice(0, n)] if is_small or n < side else spread_spans(n, side, min(3, n // side))
        for n in A.data_shape
    )
    return list(product(*spans))
