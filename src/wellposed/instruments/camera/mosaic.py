"""A color camera's raw frame, as the four planes of its Bayer mosaic."""

import numpy as np

from wellposed.errors import InputError


def split(frame: np.ndarray) -> np.ndarray:
    """(..., rows, columns) as (..., 4, rows/2, columns/2). An odd last line gets a partner."""
    if min(frame.shape[-2:]) < 2:
        raise InputError(f"a Bayer mosaic needs two rows and two columns, not {frame.shape}")
    odd = [(0, 0)] * (frame.ndim - 2) + [(0, n % 2) for n in frame.shape[-2:]]
    frame = np.pad(frame, odd, "reflect")
    return np.stack([frame[..., r::2, c::2] for r in (0, 1) for c in (0, 1)], -3)


def joined(planes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The inverse of `split`, for a frame of this shape."""
    *lead, _, rows, columns = planes.shape
    frame = np.moveaxis(planes.reshape(*lead, 2, 2, rows, columns), (-4, -3), (-3, -1))
    return frame.reshape(*lead, 2 * rows, 2 * columns)[..., : shape[-2], : shape[-1]]
