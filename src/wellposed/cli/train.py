import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common, Instrument

log = logging.getLogger(__name__)

RIDGE_CROP = 48


def train(
    method: Annotated[
        str, Argument(metavar="METHOD", help="ridge, acr-sc, acr, ar, ridge-sc, unet or lpd.")
    ],
    images: o.CleanImages,
    output: Annotated[Path, Option("-o", "--output", help="The model file (.safetensors).")],
    noise: o.SimulatedNoise,
    *,
    measured: Annotated[
        Path | None, Option(help="Real data, unpaired, for an adversarial method.")
    ] = None,
    preset: o.Preset = "cpu",
    steps: Annotated[int | None, Option(min=1, help="[default: the preset's]")] = None,
    crop: Annotated[
        int | None,
        Option(
            min=8,
            help="The operator acts on crops this wide.  "
            "[default: 48 for ridge, except in CT; otherwise whole images]",
        ),
    ] = None,
    sizes: Annotated[
        str | None, Option(metavar="JSON", help='Of the model, as in \'{"count": 16, "size": 9}\'.')
    ] = None,
    source_penalty: Annotated[float | None, Option(help="On the source element's norm.")] = None,
    null_penalty: Annotated[
        float | None, Option(help="On what no source element explains.")
    ] = None,
    instrument: Instrument,
    common: Common,
) -> None:
    """Learn a prior or a network from clean images.

    Repeat an interrupted command to resume it.
    """
    import torch

    from wellposed.cli import parse
    from wellposed.cli.instrument import build_operator, check_noise, operator_for_data
    from wellposed.cli.output import check_outputs, print_json
    from wellposed.errors import InputError
    from wellposed.io.images import READERS, read_clean_images, read_measured
    from wellposed.tasks import train as task

    checkpoint = output.with_name(output.name + ".checkpoint")
    if output.suffix.lower() in READERS:
        raise InputError(f"{output} is an image's name: a model file ends in .safetensors")
    check_outputs([output, checkpoint], [images, measured, instrument.psf, instrument.angles])
    planes = read_clean_images(images)
    shape = tuple(min(plane.shape[axis] for plane in planes) for axis in (0, 1))
    if crop is not None:
        shape = (crop, crop)
    elif method == "ridge" and instrument.angles is None and instrument.operator is None:
        blur = 0 if instrument.psf is None else max(parse.psf(instrument.psf).shape)
        shape = tuple(min(n, RIDGE_CROP + 2 * blur) for n in shape)
    data = None if measured is None else read_measured(measured)
    A = (
        build_operator(instrument, shape)
        if data is None
        else operator_for_data(instrument, data.shape[1:], shape)
    )
    if A is None:
        raise InputError(f"{measured} and {images} differ in shape: give --psf, --angles or --crop")
    check_noise(noise, A, planes)
    device = parse.device(common.device)

    model = task.train(
        method,
        A,
        [torch.from_numpy(plane).to(device) for plane in planes],
        noise=noise,
        steps=steps,
        measured=data,
        preset=preset,
        sizes=parse.json_object(sizes, "--sizes"),
        source_penalty=source_penalty,
        null_penalty=null_penalty,
        checkpoint=checkpoint,
        seed=common.seed,
    )
    model.save(output)
    checkpoint.unlink()
    names = ("steps", "validation_psnr", "source_ratio", "defect_ratio")
    figures = {name: model.training[name] for name in names if name in model.training}
    if "source_ratio" in figures:
        note = "on held-out images, ‖w‖/‖∇R‖ is %.3g, and the null-space defect %.0f%% of ‖∇R‖"
        log.info(note, figures["source_ratio"], 100 * figures["defect_ratio"])
    log.info(
        "wrote %s: validation %.2f dB. Use it with --method", output, figures["validation_psnr"]
    )
    if common.json:
        print_json({"output": output, "images": len(planes)} | figures)
