from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common, Settings

Selection = Annotated[str | None, Option(metavar="A:B:STEP", help="Use these only, as in Python.")]


def ct(
    source: Annotated[
        Path,
        Argument(
            metavar="IN", help="A Data Exchange scan (.h5), a sinogram, or a stack of projections."
        ),
    ],
    output: o.Output,
    *,
    angles: o.Angles = None,
    center: Annotated[
        float | None, Option(help="The axis's bin on the whole detector, from 0.  [default: found]")
    ] = None,
    size: Annotated[int | None, Option(min=1, help="In pixels.  [default: the detector]")] = None,
    flats: Annotated[Path | None, Option(help="Flat fields, if IN holds counts.")] = None,
    darks: Annotated[Path | None, Option(help="Dark fields, with --flats.")] = None,
    views: Selection = None,
    slices: Selection = None,
    bins: Selection = None,
    binning: Annotated[int, Option(min=1, help="Average this many neighboring bins.")] = 1,
    bin_width: o.BinWidth = 1,
    pixel_size: o.PixelSize = None,
    source_to_axis: o.SourceToAxis = None,
    source_to_detector: o.SourceToDetector = None,
    settings: Settings,
    common: Common,
) -> None:
    """Reconstruct slices from a parallel-beam or fan-beam scan."""
    from dataclasses import replace

    from wellposed.cli import parse
    from wellposed.cli.job import Job
    from wellposed.cli.scan import Window, load_scan
    from wellposed.errors import InputError
    from wellposed.io.images import Image
    from wellposed.io.scans import Scan
    from wellposed.tasks.ct import ct as reconstruct
    from wellposed.tasks.result import Result

    job = Job(source, output, settings, common)
    job.check(angles, flats, darks)
    scan, transposed = load_scan(source, angles, flats, darks, parse.selection(slices, "--slices"))
    window = Window.of(scan, views, bins, binning)
    rows = scan.projections.shape[1]
    if rows > 1 and output.suffix.lower() == ".png":
        raise InputError(f"a PNG holds one slice, not {rows}: write .tif, or add --slices 0")
    mask = job.read_mask()
    if mask is not None:
        mask = window.crop_mask(mask.T if transposed else mask)
    assert scan.degrees is not None
    degrees = scan.degrees[window.views]

    def task(projections: Any, **options: Any) -> Result:
        result = reconstruct(
            Scan(projections, degrees),
            center=None if center is None else window.to_binned(center),
            size=size,
            bin_width=bin_width * window.pitch,
            pixel_size=pixel_size,
            source_to_axis=source_to_axis,
            source_to_detector=source_to_detector,
            **options,
        )
        return replace(result, center=window.to_detector(result.center or 0))

    job.run(task, Image(window.crop(scan.projections)), mask, stretch=True)
