"""What a sinogram's shape and values say of how it was stored."""

import logging

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Shape, as_tensor
from wellposed.errors import InputError
from wellposed.layout import Axes, Layout
from wellposed.operators import Projection

log = logging.getLogger(__name__)

# Where the views and the bins lie in an array.
BATCH, TRANSPOSED, VOLUME = Axes((-2, -1)), Axes((-1, -2)), Axes((-3, -1))


def find_axes(shape: Shape, views: int, is_scan: bool = False) -> Axes:
    """Tell the axis of the views by the number of angles."""
    is_volume = len(shape) == 3 and shape[0] == views
    if is_volume and shape[1] == views and not is_scan:
        raise InputError(
            f"shape {shape} could be a batch of sinograms or a volume: pass wellposed.Scan("
            "projections, degrees) for a volume, or add a leading axis to a batch"
        )
    if is_volume:
        return VOLUME
    if shape[-2] == views and not is_scan:
        return BATCH
    if shape[-1] == views and not is_scan:
        log.info("the sinogram is stored as (bins, views), to judge by the number of angles")
        return TRANSPOSED
    raise InputError(f"there are {views} angles, but the views of data {shape} do not match them")


def layout(axes: Axes, channel_axis: int | None) -> Layout:
    if axes != BATCH and channel_axis is not None:
        raise InputError("a sinogram with channels must have the layout (..., views, bins)")
    return Layout.of(axes, 2, channel_axis)


def filled(sinogram: Tensor, known: Tensor | None) -> np.ndarray:
    """One sinogram, with the bins that are not `known` interpolated."""
    values = sinogram.real.cpu().numpy()
    if known is not None:
        values, bins = values.copy(), np.arange(sinogram.shape[1])
        for view, good in zip(values, known.cpu().numpy(), strict=True):
            if not good.all():
                view[:] = np.interp(bins, bins[good], view[good]) if good.any() else 0
    return as_tensor(values).numpy()


def check_orientation(sinogram: np.ndarray) -> None:
    """The count of angles cannot orient a square, but all views of an object have one sum."""
    views, bins = sinogram.shape
    if views == bins and sinogram.sum(0).std() < 0.2 * sinogram.sum(1).std():
        raise InputError("this square sinogram looks like (bins, views): transpose it")


def check_logarithm(sinogram: np.ndarray) -> None:
    """Air at both ends of the detector has the lowest line integrals, and the highest counts."""
    edges, (low, high) = sinogram[:, [0, -1]], np.quantile(sinogram, [0.05, 0.95])
    if 0 <= low < 0.9 * high and np.median(edges, 0).min() > high - 0.1 * (high - low):
        raise InputError(
            "the data is brightest at the detector's ends, so it looks like transmitted counts: "
            "give flat fields, or take the negative logarithm"
        )


def check_coverage(A: Projection, sinogram: np.ndarray) -> None:
    """A solver would pile up, at the image's edge, whatever lies beyond it."""
    if min(A.image_shape) * A.pixel_size >= 0.98 * A.bins * A.spacing:
        return
    missed = sinogram[A.forward(torch.ones(A.image_shape)).numpy() == 0]
    if missed.size and missed.mean() > 0.02 * sinogram.max() + 4 * missed.std() / missed.size**0.5:
        raise InputError(
            f"the sample reaches beyond an image of {A.image_shape} pixels of {A.pixel_size:g}: "
            "raise the size or the pixel size, and crop the result"
        )
