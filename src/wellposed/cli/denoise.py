from wellposed.cli import options as o
from wellposed.cli.groups import Common, MethodOptions


def denoise(
    source: o.Source,
    output: o.Target,
    *,
    file_format: o.Format = None,
    noise_from: o.NoiseFrom = None,
    repair: o.Repair = True,
    ndim: o.Ndim = None,
    spacing: o.VoxelSize = None,
    options: MethodOptions,
    common: Common,
) -> None:
    """Remove noise from an image, a stack or a folder."""
    from wellposed.arrays import Shape
    from wellposed.cli.job import Job
    from wellposed.instruments import Camera, Microscope
    from wellposed.io.image import Image
    from wellposed.jobs.stacks import depth_axis, has_close_slices, needed_depth_axis, voxel_of

    own = {"noise_from": noise_from, "repair": repair, "ndim": ndim, "spacing": spacing}
    job = Job(source, output, options, common, own)

    def axis_of(image: Image, lead: Shape, axes: str | None) -> int | None:
        if ndim == 3:
            return needed_depth_axis(image, lead, axes, "--ndim 3")
        is_volume = ndim is None and has_close_slices(image) and job.settings.adapts
        return depth_axis(lead, axes) if is_volume and not image.mosaic else None

    job.run_on_photos(
        lambda shape, *_: Camera.for_denoising(shape, repairs=repair),
        lambda shape, image, *_: Microscope.for_volumes(shape, voxel_of(image), repair),
        axis_of,
        file_format,
    )
