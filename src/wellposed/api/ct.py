import numpy as np

from wellposed.api.result import Result
from wellposed.api.steps import run, shape_without_channels
from wellposed.arrays import Array, full_precision
from wellposed.choices.methods import Method
from wellposed.choices.settings import Settings
from wellposed.errors import InputError, positive
from wellposed.instruments.scanner import Corrections, Geometry, Rows, Survey, sinograms
from wellposed.instruments.scanner.volume_survey import (
    VolumeSurvey,
    for_volume,
    is_solved_as_volume,
    through_rows,
)
from wellposed.io.scans import Scan, check_central
from wellposed.operators.projection import checked_degrees


@full_precision
def ct(
    sinogram: Array | Scan,
    degrees: Array | None = None,
    *,
    center: float | None = None,
    tilt: float | None = None,
    center_row: float | None = None,
    size: int | tuple[int, ...] | None = None,
    bin_width: float | None = None,
    row_height: float | None = None,
    pixel_size: float | None = None,
    source_to_axis: float | None = None,
    source_to_detector: float | None = None,
    repair: bool = True,
    air: bool = True,
    rings: bool = True,
    stacked_fans: bool = False,
    ndim: int | None = None,
    method: Method | None = None,
    noise: Array | None = None,
    weight: float | np.ndarray | None = None,
    scale: float | np.ndarray | None = None,
    max_gain: float | None = None,
    nonnegative: bool | np.ndarray | None = None,
    mask: Array | None = None,
    channel_axis: int | None = None,
    tolerance: float | None = None,
    bregman: bool | None = None,
    solver: str | None = None,
) -> Result:
    """Reconstruct line integrals. The image is centered on the rotation axis, and holds
    attenuation per unit length.

    A scan's own geometry fills in what is not given. The arguments from `method` on are those of
    `reconstruct`.

    Args:
        sinogram: An array (..., views, bins), a volume's projections (views, rows, bins), or a
            scan. A volume has one slice for each row.
        degrees: The angle of each view.
        center: The bin that the rotation axis projects to. It is found unless it is given.
        tilt: The axis's angle on the detector, in degrees: positive if the center grows with the
            row. `center` is then that of the middle row. It is found along with the center.
        center_row: The row that the plane of a cone's source meets: by default the middle one.
        size: The image's width, or its rows and columns. By default it spans the detector. A
            smaller one is a crop. A cone's may be (slices, rows, columns).
        bin_width: The distance from bin to bin, which is 1 by default. All lengths share one unit.
        row_height: The distance from row to row: by default the bin width.
        pixel_size: The width of a pixel: by default that of a bin at the axis.
        source_to_axis: With `source_to_detector`, this distance makes the beam a fan or a cone.
        source_to_detector: The distance from the source to the detector.
        repair: Whether to leave out zingers, faulty columns and rays that were all but blocked.
        air: Whether to find what air reads in each view, and subtract it.
        rings: Whether to suppress ring artifacts.
        stacked_fans: Whether each row was scanned by itself. Otherwise a volume from a point
            source is a cone beam.
        ndim: 3 solves a volume as a whole, and 2 slice by slice, with one set of settings. By
            default, it is 3 wherever that gives the better image.
    """
    settings = Settings.among(locals())
    scan = sinogram if isinstance(sinogram, Scan) else Scan(sinogram, None)
    if (degrees := scan.degrees if degrees is None else degrees) is None:
        raise InputError("the angles of the views are missing: give them in degrees")
    degrees = checked_degrees(degrees)
    shape = shape_without_channels(scan.projections, channel_axis, 2)
    axes = sinograms.find_axes(shape, len(degrees), is_scan=scan is sinogram or ndim == 3)
    slices = None
    if isinstance(size, tuple | list) and len(size) == 3:
        slices, size = size[0], size[1:]
    distances = source_to_axis, source_to_detector
    given = Geometry(size, bin_width, pixel_size, *distances, center, tilt, center_row)
    geometry, bins = given.over(scan.geometry), shape[axes.item[1]]
    corrections = Corrections(repair, air, rings)
    if axes != sinograms.VOLUME:
        if slices is not None:
            raise InputError(f"a sinogram gives one slice, and no volume of the size {slices}")
        return run(
            scan.projections, Survey(degrees, bins, geometry, axes, corrections, Rows()), settings
        )

    count, aspect = shape[1], scan.aspect
    if row_height is not None:
        aspect = positive(row_height, "the row height") / (geometry.bin_width or 1)
    numbers = np.arange(count) - (count - 1) / 2  # of the rows, from the detector's middle
    if scan.heights is not None:
        numbers = scan.heights / scan.aspect
    rows = Rows(numbers * aspect, scan.exposure, scan.unmeasured, scan.needs_air)
    is_cone = geometry.source_to_axis is not None and not stacked_fans
    survey = Survey(degrees, bins, geometry, axes, corrections, rows)
    is_stack = stacked_fans or not (is_cone or np.allclose(np.diff(numbers), 1))
    if is_solved_as_volume(survey, count, aspect, ndim, is_stack, settings):
        volume = VolumeSurvey(for_volume(survey), numbers * aspect, slices)
        return run(scan.projections, volume, through_rows(settings, (len(degrees), count, bins)))
    if is_cone:
        check_central(numbers)
    if slices not in (None, count):
        raise InputError(f"slice by slice, {count} rows give as many slices, and not {slices}")
    return run(scan.projections, survey, settings)
