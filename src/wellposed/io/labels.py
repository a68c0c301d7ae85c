"""Images whose values number regions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image as Pillow

from wellposed.errors import InputError
from wellposed.io.arrays import with_slices_first
from wellposed.io.files import suffix_of
from wellposed.io.image import Image
from wellposed.io.images import open_image


def open_labels(source: Path) -> Image:
    """A file with a palette gives its numbers, and not the colors that they are shown in."""
    image, suffix = with_slices_first(open_image(source), source), suffix_of(source)
    if suffix in (".jpg", ".jpeg"):
        raise InputError(f"{source} is a JPEG, which changes its labels: save them as PNG or TIFF")
    numbers = None
    if suffix == ".png":
        with Pillow.open(source) as file:
            numbers = np.asarray(file) if file.mode == "P" else None
    elif suffix in (".tif", ".tiff") and image.color:
        numbers = tifffile.imread(source)
    if numbers is None or numbers.shape != image.values.shape[:-1]:
        return image
    return replace(image, values=numbers, color=False, alpha=None)
