from wellposed.cli import options as o
from wellposed.cli.groups import Common, MethodOptions


def denoise(
    source: o.Source,
    output: o.Target,
    *,
    file_format: o.Format = None,
    noise_from: o.NoiseFrom = None,
    repair: o.Repair = True,
    options: MethodOptions,
    common: Common,
) -> None:
    """Remove noise from an image, a stack or a folder."""
    from wellposed.cli.job import Job
    from wellposed.instruments import Camera

    job = Job(source, output, options, common, {"noise_from": noise_from, "repair": repair})
    job.run_on_photos(lambda shape, _: Camera.for_denoising(shape, repairs=repair), file_format)
