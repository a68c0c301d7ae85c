"""PNG and JPEG."""

import struct
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io import marks
from wellposed.io.files import check_size
from wellposed.io.image import Image, Spacing

PNG_HEADER = 33  # bytes: the signature and the IHDR chunk


def read(path: Path) -> Image:
    import imagecodecs  # Pillow would drop the low byte of 16-bit color
    from PIL import ExifTags
    from PIL import Image as Pillow

    try:
        with warnings.catch_warnings(action="ignore", category=Pillow.DecompressionBombWarning):
            file = Pillow.open(path, formats=["PNG", "JPEG"])
    except Pillow.DecompressionBombError:
        raise InputError(f"{path} is past the limit of 178 megapixels for PNG and JPEG") from None
    with file:
        file.load()  # refuses a truncated file
        exif, info = file.getexif(), file.info
        if file.format == "PNG" and (count := getattr(file, "n_frames", 1)) > 1:
            check_size(path, (count, *file.size))
            samples = imagecodecs.apng_decode(path.read_bytes())
            samples = samples.reshape(len(samples), file.height, file.width, -1)
        elif file.format == "PNG":
            samples = imagecodecs.png_decode(path.read_bytes())
        else:
            samples = np.asarray(file if file.mode == "L" else file.convert("RGB"))
        profile = info.get("icc_profile") if file.mode != "CMYK" else None
        tagged = (
            "srgb" in info or exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == 1
        )
    across, down = map(float, info.get("dpi", (0, 0)))
    image = replace(
        Image.with_samples(np.atleast_3d(samples)),
        spacing=Spacing(1 / down, 1 / across, "inch") if down > 0 and across > 0 else None,
        srgb=tagged,
        gamma=None if tagged else info.get("gamma") or None,
    )
    return image.with_profile(profile).upright(exif.get(ExifTags.Base.Orientation, 1))


def write_png(path: Path, image: Image, _: tuple[int, ...], planes: Iterable[np.ndarray]) -> None:
    import imagecodecs

    texts = {"Software": marks.SOFTWARE, "Settings": marks.as_text(image.settings)}
    chunks = [f"tEXt{name}\0{text}".encode() for name, text in texts.items()]
    if image.profile:
        chunks.append(b"iCCP" + b"profile\0\0" + zlib.compress(image.profile))
    elif image.srgb:
        chunks.append(b"sRGB\0")
    elif image.gamma:
        chunks.append(b"gAMA" + struct.pack(">I", round(1e5 * image.gamma)))
    if image.spacing and (density := image.spacing.per("m")) and max(density) < 2**31:
        chunks.append(b"pHYs" + struct.pack(">IIB", *map(round, density), 1))
    extra = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (samples,) = planes
    encoded = imagecodecs.png_encode(np.ascontiguousarray(samples), level=3)
    path.write_bytes(b"".join([encoded[:PNG_HEADER], *extra, encoded[PNG_HEADER:]]))


def software(path: Path) -> str:
    from PIL import PngImagePlugin

    with PngImagePlugin.PngImageFile(path) as file:
        return str(file.info.get("Software"))
