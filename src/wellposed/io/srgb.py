"""The sRGB curve (IEC 61966-2-1). Light adds up, and so blurs, only after it is undone."""

import io

import numpy as np


def has_srgb_curve(profile: bytes | None) -> bool:
    """Whether an ICC profile is sRGB, or Display P3, which shares its curve."""
    from PIL import ImageCms

    if not profile:
        return False
    name = ImageCms.getProfileDescription(io.BytesIO(profile)).lower()
    return ("srgb" in name or "display p3" in name) and "linear" not in name


def srgb_profile() -> bytes:
    from PIL import ImageCms

    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def to_linear(values: np.ndarray, white: float) -> np.ndarray:
    v = values.astype(np.float32) / np.float32(white)
    return np.float32(white) * np.where(
        v > 0.04045, ((np.abs(v) + 0.055) / 1.055) ** 2.4, v / 12.92
    )


def from_linear(values: np.ndarray, white: float) -> np.ndarray:
    v = values / np.float32(white)
    return np.float32(white) * np.where(
        v > 0.0031308, 1.055 * np.abs(v) ** (1 / 2.4) - 0.055, v * 12.92
    )
