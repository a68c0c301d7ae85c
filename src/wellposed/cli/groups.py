"""Groups of options, declared once as dataclasses and spliced into each command that takes them."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wellposed.cli import options as o

typed: ContextVar[list[str]] = ContextVar("typed")  # the arguments of the running command


@dataclass(frozen=True)
class Common:
    json: o.Json = False
    device: o.Device = None
    seed: o.Seed = 0
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files that wellposed did not write.")
    ] = False


@dataclass(frozen=True)
class MethodOptions:
    """Of `denoise`, `deblur` and `ct`."""

    method: o.Method = "convex"
    noise: o.Noise = None
    weight: o.Weight = None
    scale: o.Scale = None
    max_gain: o.MaxGain = None
    nonnegative: o.Nonnegative = None
    tolerance: o.Tolerance = None
    bregman: o.Bregman = False
    solver: o.Solver = "fast"
    mask: o.Mask = None
    reference: o.Reference = None
    measure: o.Measure = None
    report: o.Report = None


@dataclass(frozen=True)
class OperatorOptions:
    """The operator of `simulate`, `train` and `audit`. With none of these, it is denoising."""

    psf: o.Psf = None
    boundary: o.Boundary = "periodic"
    angles: o.Angles = None
    bin_count: o.BinCount = None
    bin_width: o.BinWidth = None
    pixel_size: o.PixelSize = None
    source_to_axis: o.SourceToAxis = None
    source_to_detector: o.SourceToDetector = None
    operator: o.OperatorName = None


@dataclass(frozen=True)
class OpticsOptions:
    """Of `deblur`, for the PSFs that are named widefield and confocal."""

    na: Annotated[float | None, Option(help="Numerical aperture.  [default: the file's]")] = None
    wavelength: Annotated[
        str | None,
        Option(metavar="W[,W…]", help="Of each channel's emission, in µm.  [default: the file's]"),
    ] = None
    immersion: Annotated[
        float | None, Option(help="The immersion's refractive index.  [default: the file's]")
    ] = None
    pinhole: Annotated[
        float | None, Option(help="A confocal's, in Airy units.  [default: the file's, or 1]")
    ] = None
    sample_index: Annotated[
        float | None, Option(help="The sample's refractive index.  [default: the immersion's]")
    ] = None
    depth: Annotated[
        float | None, Option(help="Of the stack beyond the coverslip, in µm.  [default: 0]")
    ] = None


Selection = Annotated[str | None, Option(metavar="A:B:STEP", help="Use these only, as in Python.")]


@dataclass(frozen=True)
class ScanOptions:
    """Of `ct` and `info`. A file's own geometry fills in what is not given."""

    angles: o.Angles = None
    center: Annotated[
        float | None, Option(help="The axis's bin on the whole detector, from 0.  [default: found]")
    ] = None
    tilt: Annotated[
        float | None, Option(help="The axis's angle on the detector, in degrees.  [default: found]")
    ] = None
    center_row: Annotated[
        float | None,
        Option(help="The row in the plane of a cone's source.  [default: the middle]"),
    ] = None
    axis: Annotated[
        str, Option(metavar="vertical|horizontal", help="How the axis lies in a projection.")
    ] = "vertical"
    size: Annotated[int | None, Option(min=1, help="In pixels.  [default: the detector]")] = None
    flats: Annotated[
        str | None,
        Option(
            metavar="FILE|LEVEL|air",
            help="For counts: a file or folder of flat fields, the open beam's count, or air to "
            "find that beside the sample.",
        ),
    ] = None
    darks: Annotated[Path | None, Option(help="Dark fields, with --flats.")] = None
    views: Selection = None
    slices: Selection = None
    bins: Selection = None
    binning: Annotated[
        int, Option(min=1, help="Average this many bins, and of a cone as many rows.")
    ] = 1
    bin_width: o.BinWidth = None
    row_height: Annotated[
        float | None, Option(help="From row to row.  [default: the bin width]")
    ] = None
    pixel_size: o.PixelSize = None
    source_to_axis: o.SourceToAxis = None
    source_to_detector: o.SourceToDetector = None
    ndim: o.Ndim = None
    repair: Annotated[bool, Option(help="Leave out zingers, faulty columns and blocked rays.")] = (
        True
    )
    air: Annotated[bool, Option(help="Find what air reads in each view, and subtract it.")] = True
    rings: Annotated[bool, Option(help="Suppress ring artifacts.")] = True
    stacked_fans: Annotated[
        bool, Option("--stacked-fans", help="Each row is a fan beam of its own, and no cone.")
    ] = False


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter as its fields, and hand the command the dataclass."""
    flat: list[inspect.Parameter] = []
    groups = {}
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            fields = inspect.signature(parameter.annotation).parameters
            groups[parameter.name] = parameter.annotation, list(fields)
            flat += fields.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def spliced(**values: Any) -> None:
        for name, (group, fields) in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields})
        command(**values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    spliced.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    spliced.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return spliced
