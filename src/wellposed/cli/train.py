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
        str,
        Argument(
            metavar="METHOD",
            help="A prior: ridge, acr-sc, acr, ar or ridge-sc. "
            "A network: certified, nn, renn, stnn, strenn, unet or lpd.",
        ),
    ],
    images: Annotated[
        Path | None, Argument(metavar="IMAGES", help="A folder of clean images, or one file.")
    ] = None,
    *,
    output: Annotated[Path, Option("-o", "--output", help="The model file (.safetensors).")],
    noise: o.SimulatedNoise,
    measured: Annotated[
        Path | None, Option(help="Real data: unpaired for a critic, or alone for a teacher.")
    ] = None,
    preset: o.Preset = "cpu",
    steps: Annotated[int | None, Option(min=1, help="[default: the preset's]")] = None,
    batch: Annotated[
        int | None, Option(min=1, help="Patches in a step, over all processes.")
    ] = None,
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
    teacher: Annotated[str | None, Option(help="A method whose images a network learns.")] = None,
    stabilizer: Annotated[
        str | None, Option(help="cgls:STEPS, landweber:STEPS, chebyshev:STEPS or capped:GAIN.")
    ] = None,
    inject: Annotated[str | None, Option(help="The noise goes before or after it.")] = None,
    max_gain: o.MaxGain = None,
    instrument: Instrument,
    common: Common,
) -> None:
    """Learn a prior or a network from clean images.

    Repeat an interrupted command to resume it.
    """
    import numpy as np
    import torch

    from wellposed import distributed
    from wellposed.cli import parse
    from wellposed.cli.instrument import build_operator, check_noise, operator_for_data
    from wellposed.cli.output import check_outputs, print_json
    from wellposed.errors import InputError
    from wellposed.io.folders import read_clean_images, read_measured
    from wellposed.io.images import READERS
    from wellposed.tasks import train as task

    checkpoint = output.with_name(output.name + ".checkpoint")
    if output.suffix.lower() in READERS:
        raise InputError(f"{output} is an image's name: a model file ends in .safetensors")
    check_outputs(
        [output, checkpoint], [images, measured, teacher, instrument.psf, instrument.angles]
    )
    if images is None and measured is None:
        raise InputError("give a folder of clean IMAGES, or --measured for renn and strenn")
    planes = [] if images is None else read_clean_images(images)
    shape = tuple(np.min([plane.shape for plane in planes], 0).tolist()) if planes else None
    if crop is not None:
        shape = (crop, crop)
    elif shape and method == "ridge" and instrument.angles is None and instrument.operator is None:
        blur = 0 if instrument.psf is None else max(parse.psf(instrument.psf).shape)
        shape = tuple(min(n, RIDGE_CROP + 2 * blur) for n in shape)
    data = None if measured is None else read_measured(measured)
    if data is None:
        assert shape is not None
        A = build_operator(instrument, shape)
    else:
        same = data.shape[1:] if instrument == Instrument() and not planes else None
        if (found := operator_for_data(instrument, data.shape[1:], shape or same)) is None:
            raise InputError(
                f"{measured} and {images} differ in shape: give --psf, --angles or --crop"
            )
        A = found
    check_noise(noise, A, planes if data is None else [data])
    device = parse.device(common.device, join=True)

    model = task.train(
        method,
        A,
        [torch.from_numpy(plane).to(device) for plane in planes],
        noise=noise,
        steps=steps,
        batch=batch,
        measured=None if data is None else torch.from_numpy(data).to(device),
        teacher=teacher,
        stabilizer=stabilizer,
        inject=inject,
        max_gain=max_gain,
        preset=preset,
        sizes=parse.json_object(sizes, "--sizes"),
        source_penalty=source_penalty,
        null_penalty=null_penalty,
        checkpoint=checkpoint,
        seed=common.seed,
    )
    if distributed.rank() > 0:
        return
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
