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
from wellposed.operators import Operator, VolumeBeam
from wellposed.solvers import Solution
from wellposed.spaces import cut, spread_spans

WHOLE = 2**20  # values. Of a larger picture, only windows are examined.
WINDOW = {1: 2**16, 2: 256, 3: 48}  # by rank
ROWS = 15  # of a scanned volume
FITS = "The result fits the data."

# In windows: the whitened residual, the whitened data, and where they count.
Residuals = Iterator[tuple[Tensor, Tensor, Tensor]]


class Verdict(NamedTuple):
    misfit: float  # the residual's root mean square over the noise
    fits: bool  # False if the result is not to be trusted
    sentence: str


def verdicts(
    model: Model, plans: Sequence[Plan], y: Tensor, solution: Solution, settings: Settings
) -> list[Verdict]:
    """For each item. A fixed map's residual says little, so one slice stands for its volume."""

    def of_item(k: int) -> Verdict:
        item, data = model.item(k), y[k][None].detach()
        if solution.explained is None:
            parts = _residuals(item, data, solution.x[k][None].detach())
        else:
            parts = _of_stack(item, plans[k % len(plans)], data, solution.explained[k][None])
        return _verdict(item, data, parts, settings)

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
def _verdict(model: Model, y: Tensor, parts: Residuals, settings: Settings) -> Verdict:
    instrument, noise = model.instrument, model.noise.unfitted or model.noise
    pairs, count = [], 0.0
    for residual, data, counted in parts:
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
    if excuse and not instrument.is_inconsistent(model.operator, y, noise):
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


def _counted(A: Operator, like: Tensor) -> Tensor:
    return A.weigh(like.real.new_ones(())).expand(A.data_shape) != 0


def _of_stack(model: Model, plan: Plan, y: Tensor, explained: Tensor) -> Residuals:
    """Without the haze that the method does not seek to fit."""
    A, y = model.weighted_operator, model.noise.whiten(model.operator, y)
    windows, counted = _windows(A), _counted(A, y)
    term = plan.ceiling and Tempered(A.unweighted.windows(windows)[0], plan.ceiling, math.inf, 0)
    for window in windows:
        data = cut(y, window)
        residual = data - cut(explained, window)
        if term:
            residual, data = term.temper(residual), term.temper(data)
        yield residual, data, cut(counted, window)


def _residuals(model: Model, y: Tensor, x: Tensor) -> Residuals:
    A, noise = model.weighted_operator, model.noise
    y, x = noise.whiten(model.operator, y), x - noise.set_aside(x)
    counted = _counted(A, y)
    if noise.padding is not None:  # which the result holds in place of a scene
        near = maximum_filter(noise.padding.cpu().numpy(), A.psf_width | 1)
        counted &= ~torch.from_numpy(near).to(y.device)
        x = A.frame(x).where(~noise.padding.to(y.device), y / A.norm)  # it may be huge
    if isinstance(beam := A.unweighted, VolumeBeam):  # some of its rows, as sinograms
        residual = y - A.forward(x)
        for row in (each.start for each in spread_spans(beam.rows, 1, min(beam.rows, ROWS))):
            yield residual[..., row, :], y[..., row, :], counted[:, row]
        return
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
    side = WINDOW[A.image_space.rank] + min(A.psf_width, 2 * max(A.margin_limit or [A.psf_width]))
    is_small = math.prod(A.data_shape) <= WHOLE
    spans = (
        [slice(0, n)] if is_small or n < side else spread_spans(n, side, min(3, n // side))
        for n in A.data_shape
    )
    return list(product(*spans))
