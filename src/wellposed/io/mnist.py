import gzip
import struct
from pathlib import Path

import numpy as np

from wellposed.io.files import reading


def read_digits(path: Path) -> np.ndarray:
    """A gzipped IDX file of images, from 0 to 1."""
    with reading(path), gzip.open(path) as file:
        magic, *shape = struct.unpack(">4I", file.read(16))
        if magic != 2051:
            raise ValueError("it is not an IDX file of images")
        return np.frombuffer(file.read(), np.uint8).reshape(shape).astype(np.float32) / 255
