import numpy as np

from wellposed.api.steps import shape_without_channels
from wellposed.arrays import Array, as_tensor, full_precision
from wellposed.errors import InputError
from wellposed.instruments.camera import measure
from wellposed.layout import Layout, from_the_end
from wellposed.noise import NoiseModel


@full_precision
def find_noise(
    image: Array,
    *,
    second: Array | None = None,
    region: tuple[slice, slice] | None = None,
    channel_axis: int | None = None,
) -> NoiseModel:
    """The noise of one picture, as a model that `denoise`, `deblur`, `train` and `audit` take.

    Args:
        image: An array (rows, columns). Its NaN and masked values are left out.
        second: Another frame of the same scene. The noise is then measured from their difference.
        region: The rows and columns of an area with no detail, as in `np.s_[10:80, 200:300]`. The
            noise's level and spectrum are then measured there.
        channel_axis: The axis of the colors.
    """
    values = _picture(image, channel_axis)
    if second is not None and region is not None:
        raise InputError("give a second frame or a flat region, and not both")
    if second is not None:
        return measure.from_two_frames(values, _picture(second, channel_axis))
    if region is None:
        return measure.from_one_frame(values)
    is_pair = isinstance(region, tuple | list) and len(region) == 2
    if not (is_pair and all(isinstance(s, slice) and s.step in (None, 1) for s in region)):
        raise InputError("the region is two slices without steps, as in np.s_[10:80, 200:300]")
    return measure.from_region(values, region)


def _picture(image: Array, channel_axis: int | None) -> np.ndarray:
    """As (channels, rows, columns), with NaN for all that is not finite."""
    array = as_tensor(image, finite=False).detach().cpu()
    if array.is_complex() or np.prod(shape_without_channels(array, channel_axis, 2)[:-2]) > 1:
        raise InputError(f"the noise is found from one real picture, not {tuple(array.shape)}")
    values = Layout.plain(2, 2, from_the_end(channel_axis, array)).data.gather(array)[0].numpy()
    return np.where(np.isfinite(values).all(0), values, np.nan)
