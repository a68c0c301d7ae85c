from wellposed.cli import options as o
from wellposed.cli.groups import Common, Settings


def denoise(source: o.Source, output: o.Target, settings: Settings, common: Common) -> None:
    """Remove noise from an image, a stack or a folder."""
    from wellposed.cli.job import Job
    from wellposed.tasks import photos

    Job(source, output, settings, common, {"psf": None}).run_on_photos(photos.denoise)
