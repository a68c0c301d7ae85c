from wellposed.cli import options as o
from wellposed.cli.groups import Common, MethodOptions


def denoise(source: o.Source, output: o.Target, options: MethodOptions, common: Common) -> None:
    """Remove noise from an image, a stack or a folder."""
    from wellposed.cli.job import Job
    from wellposed.instruments import Camera

    Job(source, output, options, common, {}).run_on_photos(Camera.for_denoising)
