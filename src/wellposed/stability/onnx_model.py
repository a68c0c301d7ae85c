"""A network in an ONNX file, as a function of (items, channels, ...) arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError

TYPES = {"tensor(float16)": np.float16, "tensor(float)": np.float32, "tensor(double)": np.float64}
COLORS = (1, 3)


class OnnxModel:
    """Its one input may have channels first, last or not at all. Its first output is the image."""

    def __init__(self, path: str | Path) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise InputError(
                f"{path} needs ONNX Runtime: install the extra, as in pip install '.[formats]'"
            ) from error
        self.path = Path(path)
        self.__name__ = self.path.name
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors come back as exceptions
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no other base
            raise InputError(f"{path} is no ONNX model that can be run: {error}") from error
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in TYPES:
            found = ", ".join(f"{each.name} ({each.type})" for each in inputs)
            raise InputError(
                f"{path} takes {found}, and not one array of floats: wrap it in a function, and "
                "give that as MODULE:NAME"
            )
        self.input = inputs[0]
        self.dtype: Any = TYPES[self.input.type]
        sizes = [n if isinstance(n, int) else None for n in self.input.shape] or [None] * 4
        # Each size is None where it is free.
        is_lone_color = len(sizes) == 3 and (sizes[0] == 3 or sizes[-1] in COLORS)
        self.has_batch = len(sizes) > 2 and not is_lone_color
        sizes = sizes if self.has_batch else [1, *sizes]
        self.has_channels = len(sizes) != 3
        self.channels_last = len(sizes) > 3 and sizes[-1] in COLORS and sizes[1] not in COLORS
        self.batch = sizes[0]
        self.shape = tuple(sizes[1:-1] if self.channels_last else sizes[1 + self.has_channels :])

    @property
    def files(self) -> list[Path]:
        """With the file beside it in which PyTorch's exporter puts the weights."""
        weights = self.path.with_name(f"{self.path.name}.data")
        return [self.path, weights] if weights.is_file() else [self.path]

    def __call__(self, y: np.ndarray) -> np.ndarray:
        if any(n not in (None, m) for n, m in zip(self.shape, y.shape[2:], strict=False)):
            own = "×".join(str(n or "any") for n in self.shape)
            raise InputError(f"{self.path.name} takes data of {own}, not {y.shape[2:]}")
        y = np.moveaxis(y, 1, -1) if self.channels_last else y
        y = y if self.has_channels else y.squeeze(1)
        size = self.batch or len(y)
        filled = np.resize(y, (len(y) + -len(y) % size, *y.shape[1:])).astype(self.dtype)
        x = np.concatenate(list(map(self._run, np.split(filled, len(filled) // size))))
        x = x[: len(y)] if self.has_channels else x[: len(y), None]
        return np.moveaxis(x, -1, 1) if self.channels_last else x

    def _run(self, batch: np.ndarray) -> np.ndarray:
        x = self.session.run(None, {self.input.name: batch if self.has_batch else batch[0]})[0]
        return x if self.has_batch else x[None]
