import os
from pathlib import Path
from typing import Annotated

from typer import Argument

from wellposed.cli import options as o
from wellposed.cli.groups import Common, MethodOptions, ScanOptions


def ct(
    source: Annotated[
        Path,
        Argument(
            metavar="IN", help="A scan's file or folder, a stack of projections, or a sinogram."
        ),
    ],
    output: o.Target,
    scan: ScanOptions,
    options: MethodOptions,
    common: Common,
) -> None:
    """Reconstruct a slice or a volume from a parallel-beam, fan-beam or cone-beam scan.

    Repeat an interrupted command to resume it.
    """
    from dataclasses import asdict

    from wellposed.cli.job import Job
    from wellposed.cli.scan import open_volume
    from wellposed.errors import InputError

    own = asdict(scan)
    if scan.flats is not None and os.path.isdir(scan.flats):  # noqa: PTH112  (never raises)
        own["flats"] = Path(scan.flats)  # an input, like a file
    if output.lower().endswith(".dcm"):
        raise InputError("DICOM is written only from DICOM, whose header it needs: write .tif")
    job = Job(source, output, options, common, own)
    job.run(open_volume(source, scan, job.settings, job.device, may_stream=options.measure is None))
