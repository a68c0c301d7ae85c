import logging

from wellposed.cli import options as o
from wellposed.cli.groups import Common, OperatorOptions

log = logging.getLogger(__name__)


def simulate(
    source: o.Source,
    output: o.Output,
    *,
    noise: o.SimulatedNoise = None,
    noise_from: o.NoiseLike = None,
    operator: OperatorOptions,
    common: Common,
) -> None:
    """Make noisy, blurred or projected data from a clean image."""
    from dataclasses import asdict, replace

    from wellposed.arrays import as_tensor, seeded
    from wellposed.cli import parse
    from wellposed.cli.operator import build_operator, check_noise, required_noise
    from wellposed.cli.output import check_outputs, mark_of, print_json
    from wellposed.errors import InputError
    from wellposed.io.image import Image
    from wellposed.io.images import check_writable, read_image, write_image
    from wellposed.noise.picture import NoiseModel, level_of
    from wellposed.operators import Projection
    from wellposed.training.patches import simulate as with_noise

    check_writable(output)
    check_outputs([output], [source, noise_from, operator.psf, operator.angles], common.overwrite)
    image = read_image(source)
    x = as_tensor(image.values, str(source)).to(parse.device(common.device)) / image.full_scale
    x = x.movedim(-1, -3) if image.color else x
    A = build_operator(operator, tuple(x.shape[-2:]))
    simulated = required_noise(noise, noise_from)
    if isinstance(simulated, NoiseModel):
        simulated = simulated.for_channels(3 if image.color else 1)
    check_noise(simulated, A, [x.cpu().numpy()])
    pictures = x.reshape(-1, 3 if image.color else 1, *x.shape[-2:])
    y = with_noise(A, pictures, simulated, seeded(common.seed)).reshape(
        *x.shape[:-2], *A.data_shape
    )
    noise = level_of(simulated)
    mark = mark_of(asdict(operator) | {"noise": noise, "seed": common.seed})
    is_scan = isinstance(A, Projection)

    if A.is_local and not A.complex_data:
        values = (y.movedim(-3, -1) if image.color else y).cpu().numpy()
        if output.suffix.lower() == ".png":
            values = values * image.full_scale
        plain = replace(image, alpha=None, srgb=False, profile=None, gamma=None, white=None)
        write_image(output, values, replace(plain, settings=mark))
    else:
        if is_scan and image.color:
            raise InputError(f"{source} is in color, and CT needs a gray image")
        if output.suffix.lower() not in ((".npy", ".tif", ".tiff") if is_scan else (".npy",)):
            raise InputError(f"{output} cannot hold this data's values: write .npy")
        values = (y.movedim(-2, 0) if is_scan else y).cpu().numpy()
        write_image(output, values, Image(values, settings=mark))
    log.info("wrote %s: %s, noise %g", output, A, noise)
    if common.json:
        print_json(
            {"output": output, "shape": values.shape, "noise": noise, "operator": A.describe()}
        )
