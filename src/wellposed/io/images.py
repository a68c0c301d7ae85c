"""Image files, read and written at their full bit depth and in their own units."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import check_size, reading
from wellposed.storage import atomic

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Image:
    """Stored values: (..., rows, columns), with a last axis of three more if `color`."""

    values: np.ndarray
    color: bool = False
    alpha: np.ndarray | None = None

    @classmethod
    def with_samples(cls, samples: np.ndarray) -> "Image":
        """From a last axis of gray, gray and alpha, RGB or RGBA."""
        count = samples.shape[-1]
        if count > 4:
            raise ValueError(f"it has {count} samples a pixel, so it is neither gray nor RGB")
        values = samples[..., :3] if count > 2 else samples[..., 0]
        return cls(values, count > 2, None if count % 2 else samples[..., -1])

    @property
    def full_scale(self) -> float:
        """The value of white in an 8-bit or 16-bit image, and otherwise 1."""
        dtype = self.values.dtype
        return float(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else 1.0

    def gray(self) -> np.ndarray:
        return self.values @ np.array([0.2126, 0.7152, 0.0722]) if self.color else self.values

    def samples(self) -> np.ndarray:
        if self.alpha is None:
            return self.values
        values = self.values if self.color else self.values[..., None]
        return np.concatenate([values, self.alpha[..., None].astype(values.dtype)], -1)


def _upright(image: Image, orientation: int) -> Image:
    """Undo an EXIF or TIFF orientation."""

    def turn(array: np.ndarray, rows: int) -> np.ndarray:
        array = array.swapaxes(rows, rows + 1) if orientation > 4 else array
        flips = {2: [1], 3: [0, 1], 4: [0], 6: [1], 7: [0, 1], 8: [0]}.get(orientation, [])
        return np.flip(array, tuple(rows + axis for axis in flips))

    alpha = None if image.alpha is None else turn(image.alpha, -2)
    return Image(turn(image.values, -2 - image.color), image.color, alpha)


def _read_picture(path: Path) -> Image:
    import imagecodecs  # Pillow would drop the low byte of 16-bit color
    from PIL import ExifTags
    from PIL import Image as Pillow

    with Pillow.open(path, formats=["PNG", "JPEG"]) as file:
        file.load()  # refuses a truncated file
        orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
        if file.format == "PNG":
            samples = imagecodecs.png_decode(path.read_bytes())
        else:
            samples = np.asarray(file if file.mode == "L" else file.convert("RGB"))
    return _upright(Image.with_samples(np.atleast_3d(samples)), orientation)


def _read_tiff(path: Path) -> Image:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        check_size(path, series.shape)
        if len(file.series) > 1:  # a stack written one page at a time
            values, axes = np.stack([part.asarray() for part in file.series]), "Q" + series.axes
        else:
            values, axes = series.asarray(), series.axes
        orientation = page.tags.valueof("Orientation", 1)
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            image = Image(page.colormap.T[values], color=True)
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise InputError(f"{path} is CMYK: convert it to RGB")
        elif "S" in axes:
            image = Image.with_samples(np.moveaxis(values, axes.index("S"), -1))
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype.kind in "bu":
            image = Image(~values)
        else:
            image = Image(values)
    return _upright(image, orientation)


def _read_npy(path: Path) -> Image:
    mapped = np.lib.format.open_memmap(path, "r")  # refuses pickles
    check_size(path, mapped.shape)
    return Image(np.array(mapped), color=mapped.ndim > 2 and mapped.shape[-1] == 3)


def _read_dicom(path: Path) -> Image:
    import pydicom
    from pydicom.pixels import apply_modality_lut

    file = pydicom.dcmread(path)
    stored = file.pixel_array
    if file.get("SamplesPerPixel", 1) == 3:
        return Image(stored, color=True)
    values = apply_modality_lut(stored, file).astype(np.float32)
    if (padding := file.get("PixelPaddingValue")) is not None and (stored != padding).any():
        values[stored == padding] = values[stored != padding].min()
    return Image(np.maximum(values, -1024) if file.get("Modality") == "CT" else values)


def _write_png(path: Path, image: Image) -> None:
    import imagecodecs

    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(image.samples())))


def _write_tiff(path: Path, image: Image) -> None:
    import tifffile

    tifffile.imwrite(
        path,
        image.samples(),
        photometric="rgb" if image.color else "minisblack",
        planarconfig="contig" if image.color or image.alpha is not None else None,
        extrasamples=None if image.alpha is None else ["unassalpha"],
    )


def _write_npy(path: Path, image: Image) -> None:
    with path.open("wb") as file:
        np.save(file, image.values)


READERS: dict[str, Callable[[Path], Image]] = {
    ".png": _read_picture,
    ".jpg": _read_picture,
    ".jpeg": _read_picture,
    ".tif": _read_tiff,
    ".tiff": _read_tiff,
    ".npy": _read_npy,
    ".dcm": _read_dicom,
}
WRITERS: dict[str, Callable[[Path, Image], None]] = {
    ".png": _write_png,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".npy": _write_npy,
}


def read_image(path: Path) -> Image:
    with reading(path):
        if path.suffix.lower() not in READERS:
            raise InputError(f"{path}: the formats that can be read are {', '.join(READERS)}")
        image = READERS[path.suffix.lower()](path)
    if image.values.ndim < 2 or image.values.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {image.values.dtype} {image.values.shape}, not an image")
    return image


def image_paths(source: Path) -> list[Path]:
    """The images under a folder, in order and without hidden ones, or the one file."""
    if not source.is_dir():
        return [source]
    paths = sorted(
        path
        for path in source.rglob("*")
        if path.suffix.lower() in READERS
        and not any(part.startswith(".") for part in path.relative_to(source).parts)
    )
    if not paths:
        raise InputError(f"{source} holds no images ({', '.join(READERS)})")
    return paths


def read_clean_images(source: Path) -> list[np.ndarray]:
    """Every image under a folder, or in one file, in gray and in the papers' units.

    8-bit and 16-bit images run from 0 to 1, and each DICOM slice from its minimum to its maximum.
    """
    planes = []
    for path in image_paths(source):
        stretch = path.suffix.lower() == ".dcm"
        planes += [(x - x.min()) / (np.ptp(x) or 1) if stretch else x for x in read_data(path)]
    return planes


def read_data(path: Path) -> np.ndarray:
    """A file as gray planes (count, rows, columns), where 8 and 16 bits run from 0 to 1."""
    image = read_image(path)
    gray = (image.gray() / image.full_scale).astype(np.float32)
    if not np.isfinite(gray).all():
        raise InputError(f"{path} has NaN or infinite values")
    return gray.reshape(-1, *gray.shape[-2:])


def read_measured(source: Path) -> np.ndarray:
    """All the data under a folder, or in one file, as one array of planes."""
    planes = [plane for path in image_paths(source) for plane in read_data(path)]
    if len({plane.shape for plane in planes}) > 1:
        raise InputError(f"the files in {source} differ in shape")
    return np.stack(planes)


def central(plane: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    top, left = ((n - m) // 2 for n, m in zip(plane.shape, shape, strict=True))
    if min(top, left) < 0:
        raise InputError(f"the operator takes images of {shape}, larger than {plane.shape}")
    return plane[top : top + shape[0], left : left + shape[1]]


def check_writable(path: Path, shape: tuple[int, ...] = (), color: bool = False) -> None:
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"{path}: the formats that can be written are {', '.join(WRITERS)}")
    if path.suffix.lower() == ".png" and len(shape) > 2 + color:
        raise InputError(f"{path}: a PNG holds one image, not {shape[0]}; write .tif or .npy")


def write_image(path: Path, values: np.ndarray, like: Image, *, stretch: bool = False) -> None:
    """Write values that are in the units, and have the channels, of the image `like`.

    TIFF and NPY hold them as they are. PNG takes the bit depth of `like`; for other sources it
    is 16-bit, from 0 to 1, or from the minimum to the maximum if `stretch` or if that would clip.
    """
    check_writable(path, values.shape, like.color)
    alpha = like.alpha
    if path.suffix.lower() == ".png":
        dtype = like.values.dtype.newbyteorder("=")
        if stretch or like.full_scale == 1:
            dtype, low, high = np.dtype(np.uint16), float(values.min()), float(values.max())
            if not stretch and low > -0.5 and 0.05 < high < 1.5:
                low, high = 0, 1
            log.info("%s maps %.6g to black and %.6g to white; .tif keeps values", path, low, high)
            values = (values - low) / (high - low or 1) * 65535
            alpha = None if alpha is None else alpha / like.full_scale * 65535
        values = values.round()
        if clipped := np.count_nonzero((values < 0) | (values > np.iinfo(dtype).max)):
            log.info("%s clips %d values that a PNG cannot hold; .tif keeps them", path, clipped)
        values = values.clip(0, np.iinfo(dtype).max).astype(dtype)
    with atomic(path) as partial:
        WRITERS[path.suffix.lower()](partial, Image(values, like.color, alpha))
