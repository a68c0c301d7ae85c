"""What a sinogram's shape and values say of how it was stored."""

import logging

import numpy as np
from torch import Tensor

from wellposed.arrays import Shape, as_tensor
from wellposed.errors import InputError
from wellposed.layout import Axes, Layout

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


def with_gaps(
    sinogram: Tensor, known: Tensor | None, unmeasured: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """One sinogram, and its gaps: where it is not `known`, or its file marks it as `unmeasured`."""
    gaps = np.zeros(sinogram.shape, bool) if known is None else ~known.cpu().numpy()
    values = as_tensor(np.where(gaps, 0, sinogram.real.cpu().numpy())).numpy()
    return values, gaps if unmeasured is None else gaps | unmeasured


def check_angles(degrees: np.ndarray) -> None:
    angles, counts = np.unique(degrees % 360, return_counts=True)
    if len(degrees) > 3 and counts.max() > len(degrees) / 2:
        raise InputError(
            f"{counts.max()} of the {len(degrees)} views have the angle "
            f"{angles[counts.argmax()]:g}°, which cannot be right: give --angles"
        )


def check_orientation(sinogram: np.ndarray) -> None:
    """The count of angles cannot orient a square, but all views of an object have one sum."""
    views, bins = sinogram.shape
    if views == bins and sinogram.sum(0).std() < 0.2 * sinogram.sum(1).std():
        raise InputError("this square sinogram looks like (bins, views): transpose it")
