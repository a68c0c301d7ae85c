"""CT: from a sinogram's layout and geometry to an operator."""

import logging
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor
from wellposed.choices.center import find_center
from wellposed.errors import InputError, positive
from wellposed.io.scans import Scan
from wellposed.operators import FanBeam, ParallelBeam, Projection
from wellposed.operators.projection import checked_degrees
from wellposed.tasks.reconstruct import Options, busiest, plane_shape, run
from wellposed.tasks.result import Result

log = logging.getLogger(__name__)


def ct(
    sinogram: Array | Scan,
    degrees: Array | None = None,
    *,
    center: float | None = None,
    size: int | tuple[int, int] | None = None,
    bin_width: float = 1,
    pixel_size: float | None = None,
    source_to_axis: float | None = None,
    source_to_detector: float | None = None,
    **options: Unpack[Options],
) -> Result:
    """Reconstruct line integrals: (..., views, bins), a volume (views, slices, bins), or a scan.

    The two source distances make the beam a fan. The image is centered on the rotation axis and
    holds attenuation per unit length. By default it spans the detector, one pixel to a bin; with
    `size` given, pixels default to 1. See `Options`.
    """
    is_scan = isinstance(sinogram, Scan)
    if isinstance(sinogram, Scan):
        degrees = sinogram.degrees if degrees is None else degrees
        sinogram = sinogram.projections
    if degrees is None:
        raise InputError("the angles of the views are missing: give them in degrees")
    degrees = checked_degrees(degrees)
    y, channel_axis = as_tensor(sinogram, finite=False), options.get("channel_axis")
    layout = _layout(plane_shape(y, channel_axis), len(degrees), is_scan)
    if layout != "batch" and channel_axis is not None:
        raise InputError("a sinogram with channels must have the layout (..., views, bins)")
    if layout == "transposed":
        log.info("the sinogram is stored as (bins, views), to judge by the number of angles")
        y = y.mT
        sinogram = y if isinstance(sinogram, Tensor) else y.numpy()
        if (mask := options.get("mask")) is not None:
            options["mask"] = as_tensor(mask, "the mask").mT

    slices = y.movedim(1, 0) if layout == "volume" else y.movedim(channel_axis or 0, 0)
    slices = slices.detach().reshape(-1, *slices.shape[-2:])
    sample = _filled(slices[busiest(slices)], options.get("mask"))
    _check_orientation(sample)
    _check_logarithm(sample)
    if center is None:
        center = find_center(sample, degrees, fan=source_to_axis is not None)
    elif not 0 <= center <= sample.shape[1] - 1:
        raise InputError(f"the center, {center}, is not on the detector's {sample.shape[1]} bins")
    A = beam(
        size,
        degrees,
        sample.shape[1],
        center,
        bin_width,
        pixel_size,
        source_to_axis,
        source_to_detector,
    )
    if options.get("method") != "fbp":
        _check_coverage(A, sample)
    return run(sinogram, A, options, volume=layout == "volume")


def beam(
    size: int | tuple[int, int] | None,
    degrees: np.ndarray,
    bins: int,
    center: float | None,
    bin_width: float,
    pixel_size: float | None,
    source_to_axis: float | None,
    source_to_detector: float | None,
) -> Projection:
    """The parallel or fan beam of these settings, with the defaults that `ct` describes."""
    spacing = positive(bin_width, "the bin width")
    if source_to_axis is not None and source_to_detector is not None:
        spacing *= positive(source_to_axis, "the source-to-axis distance")
        spacing /= positive(source_to_detector, "the source-to-detector distance")
    elif source_to_axis is not None or source_to_detector is not None:
        raise InputError("a fan beam needs both distances: source to axis, and source to detector")
    if pixel_size is None:
        pixel_size = spacing if size is None else 1
    if size is None:
        size = max(1, round(bins * spacing / positive(pixel_size, "the pixel size")))
    shape = tuple(np.broadcast_to(size, 2).tolist())
    detector = {"bin_width": bin_width, "pixel_size": pixel_size, "center": center}
    if source_to_axis is None or source_to_detector is None:
        return ParallelBeam(shape, degrees, bins, **detector)  # type: ignore[arg-type]
    return FanBeam(shape, degrees, bins, source_to_axis, source_to_detector, **detector)  # type: ignore[arg-type]


def _layout(shape: tuple[int, ...], views: int, is_scan: bool) -> str:
    """Tell the axis of the views by the number of angles."""
    volume = len(shape) == 3 and shape[0] == views
    if volume and shape[1] == views and not is_scan:
        raise InputError(
            f"shape {shape} could be a batch of sinograms or a volume: pass wellposed.Scan("
            "projections, degrees) for a volume, or add a leading axis to a batch"
        )
    if volume:
        return "volume"
    if shape[-2] == views and not is_scan:
        return "batch"
    if shape[-1] == views and not is_scan:
        return "transposed"
    raise InputError(f"there are {views} angles, but the views of data {shape} do not match them")


def _filled(sinogram: Tensor, mask: Array | None) -> np.ndarray:
    """One sinogram with its unmeasured bins interpolated, for finding the geometry."""
    if mask is None or np.shape(mask) != sinogram.shape:
        return as_tensor(sinogram).real.cpu().double().numpy()
    values, bins = sinogram.cpu().double().numpy().copy(), np.arange(sinogram.shape[1])
    for view, good in zip(values, as_tensor(mask, "the mask").cpu().numpy() != 0, strict=True):
        view[:] = np.interp(bins, bins[good], view[good]) if good.any() else 0
    return as_tensor(values).numpy()


def _check_orientation(sinogram: np.ndarray) -> None:
    """The count of angles cannot orient a square, but all views of an object have one sum."""
    views, bins = sinogram.shape
    if views == bins and sinogram.sum(0).std() < 0.2 * sinogram.sum(1).std():
        raise InputError("this square sinogram looks like (bins, views): transpose it")


def _check_logarithm(sinogram: np.ndarray) -> None:
    """Air at both ends of the detector has the lowest line integrals, and the highest counts."""
    edges, (low, high) = sinogram[:, [0, -1]], np.quantile(sinogram, [0.05, 0.95])
    if 0 <= low < 0.9 * high and np.median(edges, 0).min() > high - 0.1 * (high - low):
        raise InputError(
            "the data is brightest at the detector's ends, so it looks like transmitted counts: "
            "give flat fields, or take the negative logarithm"
        )


def _check_coverage(A: Projection, sinogram: np.ndarray) -> None:
    """A solver would pile up, at the image's edge, whatever lies beyond it."""
    if min(A.image_shape) * A.pixel_size >= 0.98 * A.bins * A.spacing:
        return
    missed = sinogram[A.forward(torch.ones(A.image_shape)).numpy() == 0]
    if missed.size and missed.mean() > 0.02 * sinogram.max() + 4 * missed.std() / missed.size**0.5:
        raise InputError(
            f"the sample reaches beyond an image of {A.image_shape} pixels of {A.pixel_size:g}: "
            "raise the size or the pixel size, and crop the result"
        )
