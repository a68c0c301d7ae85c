"""The mean of the true image over a region, with an error bar."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from wellposed.api.gauge import Gauge, Reading
from wellposed.api.result import Result
from wellposed.arrays import Array, as_tensor, full_precision, same_kind
from wellposed.errors import InputError
from wellposed.operators.base import Window
from wellposed.spaces import cut, middle


@dataclass(frozen=True)
class Measurement:
    """Each figure is a number, or an array with one for each item and then each channel."""

    value: Array  # the true image's mean over `region`, from the data alone
    error: Array  # its standard error
    shown: Array  # the mean of the result's image over `region`
    correlation: Array  # of `region` with the one that was asked for: 1 if they are the same
    # Weights that sum to 1. They have the image's shape, or a larger one where they reach beyond.
    region: Array = field(repr=False)
    notes: tuple[str, ...] = ()  # sentences on what the data leaves open about the error


@full_precision
@torch.no_grad()
def measure(result: Result, data: Array, region: Array) -> Measurement:
    """Estimate the true image's mean over a region from the data alone, whatever the method.

    The estimate is unbiased if the operator is right. The data cannot see a sharp region, so it
    holds for the nearest one that it can see at a fair price in noise, which is returned too.

    Args:
        result: Of `denoise`, `deblur`, `ct` or `reconstruct`.
        data: What that function was given. A scan counts as its projections.
        region: A mask, or weights, with the shape of one image without its channels. Each item of
            a batch then gets its own figures. With the shape of a whole batch or volume, it is one
            region through all of it.
    """
    y = result.batch_of(data)
    asked, is_whole = _laid_out(result, region)
    readings: dict[int, Reading] = {}
    for index, weights in enumerate(asked):
        if (box := _box_of(weights)) is not None:
            gauge = Gauge(result, y[index][None], index)
            if (reading := gauge.read(cut(weights, box).to(y.device), box)) is not None:
                readings[index] = reading
    if not readings or (not is_whole and len(readings) < len(y)):
        raise InputError("none of the data measures this region")

    layout = result.method.layout
    shares = asked.flatten(1).sum(1).double()[list(readings)]
    shares = shares / shares.sum() if is_whole else torch.ones_like(shares)
    figures = np.array([each.figures for each in readings.values()])
    batch_shape = layout.batch_shape
    if is_whole:
        figures, batch_shape = pooled(figures, shares.tolist())[None], ()
    shape = (*batch_shape, *[layout.channels] * (layout.data.channel is not None))
    value, error, shown, sharpness = (each.reshape(shape)[()] for each in figures.swapaxes(0, 1))
    weights = same_kind(_region(result, readings, shares), result.image)
    notes = dict.fromkeys(note for each in readings.values() for note in each.notes)
    return Measurement(value, error.real, shown, sharpness.real, weights, tuple(notes))


def pooled(figures: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """The figures of one region, from those of its parts in items whose noises are independent."""
    weights = np.array(shares) / sum(shares)
    means = np.tensordot(weights, figures, 1)
    means[1] = np.sqrt(np.tensordot(weights**2, figures[:, 1] ** 2, 1))
    return means


def _laid_out(result: Result, region: Array) -> tuple[Tensor, bool]:
    """Weights for each item, and whether they are one region."""
    weights = as_tensor(region, "the region").detach().cpu()
    count, item_shape = len(result.uncropped), result.method.view(result.uncropped).shape[2:]
    layout = result.method.layout
    axes, batch_shape = layout.image.without_channels(), layout.batch_shape
    whole_shape = axes.scatter(torch.empty(count, 1, *item_shape, device="meta"), batch_shape).shape
    if weights.shape not in (item_shape, whole_shape):
        raise InputError(
            f"the region has shape {tuple(weights.shape)}, and the image {tuple(item_shape)}"
        )
    if weights.is_complex() or (weights < 0).any() or not weights.any():
        raise InputError("a region's weights are zero or more, and not all zero")
    if weights.shape == item_shape:
        return weights.expand(count, *item_shape), False
    return axes.gather(weights)[:, 0], True


def _box_of(weights: Tensor) -> Window | None:
    """The smallest window that holds all of the weights."""
    places = weights.nonzero()
    if not len(places):
        return None
    return tuple(map(slice, places.amin(0).tolist(), (places.amax(0) + 1).tolist(), strict=True))


def _region(result: Result, readings: dict[int, Reading], shares: Tensor) -> Tensor:
    first, layout = next(iter(readings.values())), result.method.layout
    regions = first.region.new_zeros(len(result.uncropped), 1, *first.shape)
    for (index, reading), share in zip(readings.items(), shares, strict=True):
        cut(regions[index], reading.place).copy_(share * reading.region)
    shown = cut(regions, middle(first.shape, result.method.view(result.uncropped).shape[2:]))
    # An FFT leaves a trace of rounding everywhere.
    if shown.abs().sum() > (1 - 1e-9) * regions.abs().sum():
        regions = shown
    return layout.image.without_channels().scatter(regions, layout.batch_shape)
