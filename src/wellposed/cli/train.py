import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common, Instrument

log = logging.getLogger(__name__)

DEFAULT_PATCH = 48


def train(
    method: Annotated[str, Argument(metavar="METHOD", help="What to train: ridge.")],
    images: o.CleanImages,
    output: Annotated[Path, Option("-o", "--output", help="The model file (.safetensors).")],
    noise: o.SimulatedNoise,
    *,
    steps: Annotated[int, Option(min=1, help="Optimizer steps.")] = 2000,
    patch: Annotated[
        int | None,
        Option(min=8, help="Train on patches this wide.  [default: 48; for CT, whole images]"),
    ] = None,
    filters: Annotated[int, Option(max=1024, help="How many: a multiple of 4.")] = 32,
    filter_size: Annotated[int, Option(help="Odd, from 3 to 15.")] = 5,
    instrument: Instrument,
    common: Common,
) -> None:
    """Learn a prior from clean images. Repeat an interrupted command to resume it."""
    import torch

    from wellposed.cli import parse
    from wellposed.cli.instrument import build_operator, check_noise
    from wellposed.cli.output import check_outputs, print_json
    from wellposed.errors import InputError
    from wellposed.io.images import READERS, read_clean_images
    from wellposed.tasks import train as task

    checkpoint = output.with_name(output.name + ".checkpoint")
    if output.suffix.lower() in READERS:
        raise InputError(f"{output} is an image's name: a model file ends in .safetensors")
    check_outputs([output, checkpoint], [images, instrument.psf, instrument.angles])
    planes = read_clean_images(images)
    shape = tuple(min(plane.shape[axis] for plane in planes) for axis in (0, 1))
    if patch is not None:
        shape = (patch, patch)
    elif instrument.angles is None and instrument.operator is None:
        blur = 0 if instrument.psf is None else max(parse.psf(instrument.psf).shape)
        shape = tuple(min(n, DEFAULT_PATCH + 2 * blur) for n in shape)
    A = build_operator(instrument, shape)
    check_noise(noise, A, planes)
    device = parse.device(common.device)

    model = task.train(
        method,
        A,
        [torch.from_numpy(plane).to(device) for plane in planes],
        noise=noise,
        steps=steps,
        filters=filters,
        filter_size=filter_size,
        checkpoint=checkpoint,
        seed=common.seed,
    )
    model.save(output)
    checkpoint.unlink()
    psnr = model.prior.training["validation_psnr"]
    log.info("wrote %s: validation %.2f dB. Use it with --method %s", output, psnr, output)
    if common.json:
        print_json(
            {"output": output, "images": len(planes), "steps": steps, "validation_psnr": psnr}
        )
