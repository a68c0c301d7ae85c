"""From the text of options to values."""

import importlib
import importlib.util
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wellposed.errors import InputError
from wellposed.io.files import reading
from wellposed.io.images import read_image
from wellposed.operators import gaussian_psf
from wellposed.operators.blur import unit_psf

MOST_ANGLES = 100_000


def selection(text: str | None, option: str) -> slice:
    """A:B:STEP as in Python, or one index."""
    try:
        parts = [int(part) if part.strip() else None for part in (text or ":").split(":")]
        if len(parts) == 1 and parts[0] is not None:
            return slice(parts[0], parts[0] + 1 or None)
        if len(parts) in (2, 3) and all(step is None or step > 0 for step in parts[2:]):
            return slice(*parts)
    except ValueError:
        pass
    raise InputError(f"{option} takes whole numbers A:B:STEP, with STEP above 0, not {text!r}")


def angles(text: str, views: int | None) -> np.ndarray:
    """From a file, START:STOP:STEP, or START:STOP spread over `views`."""
    if ":" not in text or Path(text).is_file():
        with reading(path := Path(text)):
            if path.suffix.lower() == ".npy":
                return np.load(path).squeeze()
            return np.array(
                [float(word) for word in path.read_text("utf-8-sig").replace(", ", " ").split()]
            )
    try:
        start, stop, *step = numbers = [float(part) for part in text.split(":")]
        count = math.ceil((stop - start) / step[0] - 1e-6) if step else views
    except (ArithmeticError, ValueError):
        numbers, count = [], 0
    if count is None:
        raise InputError(f"--angles {text} needs a step here, as in 0:180:1")
    if len(numbers) not in (2, 3) or start == stop or not 0 < count <= MOST_ANGLES:
        raise InputError(f"--angles takes START:STOP[:STEP] in degrees, or a file, not {text!r}")
    return start + np.arange(count) * (step[0] if step else (stop - start) / count)


def psf(text: str) -> np.ndarray:
    if text.startswith("gaussian:"):
        try:
            sigma, _, size = text.removeprefix("gaussian:").partition(":")
            arguments = float(sigma), int(size) if size else None
        except ValueError:
            raise InputError(f"--psf takes gaussian:SIGMA[:SIZE], not {text!r}") from None
        return gaussian_psf(*arguments)
    values = read_image(Path(text)).gray()
    try:
        return unit_psf(values).numpy()
    except InputError as error:
        raise InputError(f"{text}: {error}") from None


def json_object(text: str | None, option: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text or "{}"))
    except (TypeError, ValueError):
        raise InputError(f"{option} takes a JSON object, not {text!r}") from None


def device(text: str) -> torch.device:
    try:
        return torch.zeros(1, device=text).cpu().to(text).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"--device {text} cannot be used here: try cpu") from error


def imported(text: str) -> Any:
    """The object MODULE:NAME, from the current folder or the path, or FILE.py:NAME."""
    module, _, name = text.rpartition(":")
    if not module or not name:
        raise InputError(f"expected MODULE:NAME, not {text!r}")
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, str(folder.resolve()))
    try:
        module = Path(module).stem if module.endswith(".py") else module
        return getattr(importlib.import_module(module), name)
    except Exception as error:  # the user's module may raise anything
        raise InputError(f"cannot import {text}: {type(error).__name__}: {error}") from error
