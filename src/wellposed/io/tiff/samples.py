"""What the samples of a TIFF's pixel mean: colors, alpha, or bands."""

from dataclasses import replace

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from wellposed.io.image import Image

LAB = PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB
COLORS = PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, *LAB
JPEGS = COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY


def has_bands(page: tifffile.TiffPage) -> bool:
    """Whether there are samples besides gray or a color, and one alpha."""
    extra = page.samplesperpixel - (3 if page.photometric in COLORS else 1)
    return extra > 1 or (extra == 1 and not any(page.extrasamples))


def interpreted(samples: np.ndarray, page: tifffile.TiffPage) -> Image:
    """From a last axis of gray or a color, and perhaps alpha."""
    image = Image.with_samples(samples)
    if page.photometric in LAB:
        image = replace(image, values=_from_lab(image.values, page), srgb=True)
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression not in JPEGS:
        image = replace(image, values=_from_ycbcr(image.values, page))  # JPEG's decoder does this
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        assert image.alpha is not None
        opacity = (image.alpha[..., None] if image.color else image.alpha) / image.full_scale
        straight = image.values / np.where(opacity > 0, opacity, 1)
        image = replace(image, values=_in_type_of(image.values, straight))
    return image


def _in_type_of(stored: np.ndarray, values: np.ndarray) -> np.ndarray:
    if stored.dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(stored.dtype).min, np.iinfo(stored.dtype).max)
    return values.astype(stored.dtype)


def _from_lab(stored: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    if stored.dtype.kind == "f":
        return _as_srgb(stored).astype(stored.dtype)
    codes = stored.view(f"u{stored.itemsize}")
    white, lab = np.iinfo(codes.dtype).max, codes.astype(np.float32)
    lab[..., 0] *= 100 / white
    lab[..., 1:] *= 256 / (white + 1)
    is_signed = page.photometric == PHOTOMETRIC.CIELAB
    lab[..., 1:] = (lab[..., 1:] + 128 * is_signed) % 256 - 128
    return _in_type_of(codes, white * _as_srgb(lab))


def _as_srgb(lab: np.ndarray) -> np.ndarray:
    import imagecodecs

    profiles = imagecodecs.cms_profile("lab4"), imagecodecs.cms_profile("srgb")
    rows = np.ascontiguousarray(lab.reshape(-1, *lab.shape[-2:]), np.float32)
    rgb = imagecodecs.cms_transform(rows, *profiles, colorspace="lab", outcolorspace="rgb")
    return rgb.reshape(lab.shape).clip(0, 1)


def _from_ycbcr(stored: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    """As section 21 of TIFF 6.0 has it."""

    def rationals(name: str, default: list[float]) -> np.ndarray:
        pairs = np.reshape(page.tags.valueof(name, ()), (-1, 2))
        return pairs[:, 0] / pairs[:, 1] if len(pairs) else np.array(default)

    white = 2**page.bitspersample - 1
    half = (white + 1) // 2
    ends = rationals("ReferenceBlackWhite", [0, white, half, white, half, white])
    scaled = (stored - ends[::2]) * [white, half - 1, half - 1] / (ends[1::2] - ends[::2])
    y, cb, cr = np.moveaxis(scaled, -1, 0)
    of_red, of_green, of_blue = rationals("YCbCrCoefficients", [0.299, 0.587, 0.114])
    red, blue = y + cr * (2 - 2 * of_red), y + cb * (2 - 2 * of_blue)
    green = (y - of_red * red - of_blue * blue) / of_green
    return _in_type_of(stored, np.stack([red, green, blue], -1))
