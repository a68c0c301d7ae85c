from wellposed.cli import options as o
from wellposed.cli.groups import Common, Settings


def denoise(source: o.Source, output: o.Output, settings: Settings, common: Common) -> None:
    """Remove noise from an image."""
    from wellposed.cli.job import Job
    from wellposed.tasks import photos

    job = Job(source, output, settings, common)
    job.check()
    job.run_on_photo(photos.denoise)
