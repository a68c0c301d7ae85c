import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common, OperatorOptions

log = logging.getLogger(__name__)


def train(
    method: Annotated[
        str,
        Argument(
            metavar="METHOD",
            help="A prior: ridge, acr-sc, acr, ar or ridge-sc. "
            "A shipped prior, anew: ridge-photo, ridge-ct, ridge-volume, ridge-ct-volume, "
            "sharp-photo or sharp-ct; "
            "or the guide. "
            "A network: certified, nn, renn, stnn, strenn, unet or lpd.",
        ),
    ],
    images: Annotated[
        Path | None, Argument(metavar="IMAGES", help="A folder of clean images, or one file.")
    ] = None,
    *,
    output: Annotated[Path, Option("-o", "--output", help="The model file (.safetensors).")],
    noise: o.SimulatedNoise = None,
    noise_from: o.NoiseLike = None,
    extra: Annotated[
        Path | None, Option(help="For a shipped prior: other images, for a few of its problems.")
    ] = None,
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
        str | None,
        Option(help="cgls:STEPS, landweber:STEPS, chebyshev:STEPS, capped:GAIN or gaussian:SIGMA."),
    ] = None,
    inject: Annotated[str | None, Option(help="The noise goes before or after it.")] = None,
    max_gain: o.MaxGain = None,
    operator: OperatorOptions,
    common: Common,
) -> None:
    """Learn a prior or a network from clean images.

    Repeat an interrupted command to resume it.
    """
    import torch

    from wellposed import distributed
    from wellposed.api import train as api
    from wellposed.cli import parse
    from wellposed.cli.operator import simulated_noise, training_operator
    from wellposed.cli.output import check_outputs, print_json
    from wellposed.errors import InputError
    from wellposed.io.folders import read_clean_images, read_clean_volumes, read_measured
    from wellposed.io.images import READERS

    checkpoint = output.with_name(output.name + ".checkpoint")
    if output.suffix.lower() in READERS:
        raise InputError(f"{output} is an image's name: a model file ends in .safetensors")
    inputs = [images, extra, measured, noise_from, teacher, operator.psf, operator.angles]
    check_outputs([output, checkpoint, api.start_checkpoint(checkpoint)], inputs, common.overwrite)
    if images is None and measured is None:
        raise InputError("give a folder of clean IMAGES, or --measured for renn and strenn")
    plan = api.resumed_recipe(method, preset, checkpoint)

    def read(source: Path) -> list:
        return (
            read_clean_volumes(source)
            if plan.rank == 3
            else read_clean_images(source, plan.in_color)
        )

    planes = [] if images is None else read(images)
    data = None if measured is None else read_measured(measured)
    simulated = simulated_noise(noise, noise_from)
    if not plan.draws_its_problems:
        A = training_operator(method, operator, simulated, crop, planes, data)
    elif operator == OperatorOptions() and crop is None:
        A = None
    else:
        raise InputError(f"{method} draws its own problems: leave out the operator and --crop")
    device = parse.device(common.device, join=True)

    def on_device(arrays: list) -> list[torch.Tensor]:
        return [torch.from_numpy(array).to(device) for array in arrays]

    model = api.train(
        method,
        A,
        on_device(planes),
        extra=None if extra is None else on_device(read(extra)),
        channel_axis=0 if plan.in_color else None,
        noise=simulated,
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
    use = "" if method == "guide" else ". Use it with --method"
    log.info("wrote %s: validation %.2f dB%s", output, figures["validation_psnr"], use)
    if common.json:
        print_json({"output": output, "images": len(planes)} | figures)
