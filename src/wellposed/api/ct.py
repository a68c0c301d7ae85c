import numpy as np

from wellposed.api.result import Result
from wellposed.api.steps import run, shape_without_channels
from wellposed.arrays import Array, full_precision
from wellposed.choices.methods import Method
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.scanner import Corrections, Geometry, Rows, Survey, sinograms
from wellposed.io.scans import Scan, check_central
from wellposed.operators.projection import checked_degrees


@full_precision
def ct(
    sinogram: Array | Scan,
    degrees: Array | None = None,
    *,
    center: float | None = None,
    tilt: float | None = None,
    size: int | tuple[int, int] | None = None,
    bin_width: float | None = None,
    pixel_size: float | None = None,
    source_to_axis: float | None = None,
    source_to_detector: float | None = None,
    repair: bool = True,
    air: bool = True,
    rings: bool = True,
    stacked_fans: bool = False,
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
        sinogram: An array (..., views, bins), a volume (views, slices, bins), or a scan. The
            slices of a volume share one set of settings.
        degrees: The angle of each view.
        center: The bin that the rotation axis projects to. It is found unless it is given.
        tilt: The axis's angle on the detector, in degrees: positive if the center grows with the
            row. `center` is then that of the middle row. It is found along with the center.
        size: The image's width, or its rows and columns. By default it spans the detector. A
            smaller one is a crop.
        bin_width: The distance from bin to bin, which is 1 by default. All lengths share one unit.
        pixel_size: The width of a pixel: by default that of a bin at the axis.
        source_to_axis: With `source_to_detector`, this distance makes the beam a fan.
        source_to_detector: The distance from the source to the detector.
        repair: Whether to leave out zingers, faulty columns and rays that were all but blocked.
        air: Whether to find what air reads in each view, and subtract it.
        rings: Whether to suppress ring artifacts.
        stacked_fans: Whether each row was scanned by itself. Otherwise a volume from a point
            source is a cone beam, and is refused.
    """
    settings = Settings.among(locals())
    scan = sinogram if isinstance(sinogram, Scan) else Scan(sinogram, None)
    if (degrees := scan.degrees if degrees is None else degrees) is None:
        raise InputError("the angles of the views are missing: give them in degrees")
    degrees = checked_degrees(degrees)
    shape = shape_without_channels(scan.projections, channel_axis, 2)
    axes = sinograms.find_axes(shape, len(degrees), is_scan=scan is sinogram)
    given = Geometry(size, bin_width, pixel_size, source_to_axis, source_to_detector, center, tilt)
    geometry = given.over(scan.geometry)
    if axes == sinograms.VOLUME and geometry.source_to_axis is not None and not stacked_fans:
        check_central(range(shape[1]), shape[1])
    bins = shape[axes.item[1]]
    rows = Rows()
    if axes == sinograms.VOLUME:
        heights = np.arange(shape[1]) - (shape[1] - 1) / 2 if scan.heights is None else scan.heights
        rows = Rows(heights, scan.exposure, scan.unmeasured, scan.needs_air)
    survey = Survey(degrees, bins, geometry, axes, Corrections(repair, air, rings), rows)
    return run(scan.projections, survey, settings)
