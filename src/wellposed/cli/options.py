"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Source = Annotated[
    Path, Argument(metavar="IN", help="An image, a stack or a folder. FILE:NAME picks an array.")
]
Output = Annotated[Path, Option("-o", "--output", help="TIFF, NPY, HDF5 or FITS, or PNG.")]
Target = Annotated[
    str,
    Option(
        "-o",
        "--output",
        metavar="FILE|FOLDER/",
        help="TIFF, NPY, HDF5 or FITS (exact values), or PNG.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Device = Annotated[str | None, Option(help="A PyTorch device.  [default: cuda if there is one]")]
Seed = Annotated[int, Option(min=0, max=2**32, help="Seeds what is random; reconstruction is not.")]

Method = Annotated[
    str, Option(help="convex, sharp, tv, tikhonov, tikhonov-differences, fbp (CT), or a model.")
]
Noise = Annotated[
    float | None, Option(help="Standard deviation, in the data's units.  [default: estimated]")
]
NoiseFrom = Annotated[
    str | None,
    Option(
        metavar="FILE|ROWS,COLUMNS",
        help="Measure the noise from a second frame, or in a flat region such as 10:80,200:300.",
    ),
]
Ndim = Annotated[
    int | None,
    Option(min=2, max=3, help="3 takes a stack as a volume, 2 as planes.  [default: found]"),
]
VoxelSize = Annotated[
    str | None, Option(metavar="Z,Y,X", help="The voxel's size in µm.  [default: the file's]")
]
Repair = Annotated[bool, Option(help="Leave out hot and dead pixels, cosmic rays and padding.")]
Weight = Annotated[float | None, Option(help="Higher is smoother.  [default: chosen]")]
Scale = Annotated[
    float | None,
    Option(help="The intensity step that the prior takes for noise.  [default: chosen]"),
]
MaxGain = Annotated[
    float | None, Option(help="Prove at most this noise amplification.  [default: chosen]")
]
Nonnegative = Annotated[
    bool | None, Option(help="Keep the image at or above zero.  [default: if the data allows]")
]
Tolerance = Annotated[
    float | None, Option(help="Lower is slower, with a lower floor in the proof.  [default: 6e-4]")
]
Bregman = Annotated[bool, Option("--bregman", help="Restore contrast by Bregman iteration.")]
Solver = Annotated[str, Option(help="fast, or the paper's gradient-descent.")]
Preset = Annotated[str, Option(help="quick, cpu or paper.")]
Mask = Annotated[
    str | None, Option(metavar="FILE|nan", help="An image that is zero where nothing was measured.")
]
Reference = Annotated[Path | None, Option(help="The true image: print PSNR and SSIM against it.")]
Measure = Annotated[
    Path | None,
    Option(
        metavar="LABELS",
        help="An image that numbers regions. Write each one's value and standard error, from the "
        "data alone, to a CSV beside the output.",
    ),
]
Report = Annotated[Path | None, Option(help="Also write a report, as one HTML file.")]

Psf = Annotated[
    str | None,
    Option(
        metavar="FILE|NAME",
        help="An image, array or text file; or gaussian:SIGMA[:SIZE], disk:RADIUS, "
        "motion:LENGTH[:DEGREES] or airy:RADIUS[:SIZE].",
    ),
]
Boundary = Annotated[str, Option(help="Beyond the edges: open (unknown), reflect or periodic.")]
Angles = Annotated[
    str | None,
    Option(metavar="START:STOP[:STEP]|FILE", help="In degrees. STOP is excluded."),
]
BinCount = Annotated[int | None, Option(min=1, help="CT: bins.  [default: the image's diagonal]")]
BinWidth = Annotated[
    float | None, Option(help="CT: the detector's pitch, in the unit of all lengths.")
]
PixelSize = Annotated[
    float | None, Option(help="CT: the width of an image pixel.  [default: a bin's at the axis]")
]
SourceToAxis = Annotated[float | None, Option(help="CT: makes the beam a fan.")]
SourceToDetector = Annotated[float | None, Option(help="CT: for a fan beam.")]
OperatorName = Annotated[
    str | None,
    Option(
        "--operator", metavar="MODULE:NAME", help="An Operator, or a function from shape to one."
    ),
]

NoiseLike = Annotated[
    Path | None,
    Option("--noise-from", help="A noisy picture, or a stack of two frames, whose noise to use."),
]
SimulatedNoise = Annotated[
    float | None,
    Option("--noise", help="Standard deviation, where 8-bit and 16-bit images run from 0 to 1."),
]
Format = Annotated[
    str | None,
    Option("--format", metavar="SUFFIX", help="Of the files in an output folder, such as dcm."),
]
