"""From the text of options to values."""

import importlib
import importlib.util
import json
import math
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wellposed import distributed
from wellposed.errors import InputError, positive
from wellposed.instruments.camera.psf import Prepared, prepared_psf
from wellposed.instruments.microscope.psf import prepared_volume_psf
from wellposed.io.arrays import with_slices_first
from wellposed.io.files import check_size, split_name, suffix_of
from wellposed.io.image import Image, Spacing
from wellposed.io.images import READERS, open_image, read_array
from wellposed.io.tables import TEXT_SUFFIXES, read_angles, read_matrix
from wellposed.operators.psfs import NAMED_PSFS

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


def _is_range(text: str) -> bool:
    if not re.fullmatch(r"[^/\\]*:[^/\\]*", text):
        return False
    return not split_name(text)[1] and not os.path.isfile(text)  # noqa: PTH113


def is_spread(text: str) -> bool:
    """Whether these angles are START:STOP, and so depend on the number of views."""
    return _is_range(text) and text.count(":") == 1


def angles(text: str, views: int | None) -> np.ndarray:
    """From a file, START:STOP:STEP, or START:STOP spread over `views`."""
    if not _is_range(text):
        return _angle_file(text)
    try:
        start, stop, *step = numbers = [float(part) for part in text.replace(",", ".").split(":")]
        count = math.ceil((stop - start) / step[0] - 1e-6) if step else views
    except ArithmeticError, ValueError:
        numbers, count = [], 0
    if count is None:
        raise InputError(f"--angles {text} needs a step here, as in 0:180:1")
    if (
        len(numbers) not in (2, 3)
        or not math.isfinite(stop - start)
        or start == stop
        or not 0 < count <= MOST_ANGLES
    ):
        raise InputError(f"--angles takes START:STOP[:STEP] in degrees, or a file, not {text!r}")
    return start + np.arange(count) * (step[0] if step else (stop - start) / count)


def _angle_file(text: str) -> np.ndarray:
    path = split_name(text)[0]
    values = read_array(text).squeeze() if suffix_of(path) in READERS else read_angles(path)
    if values.ndim > 1 or values.dtype.kind not in "iuf":
        raise InputError(f"{text} holds {values.dtype} {values.shape}, not a list of angles")
    return np.atleast_1d(values)


def psf(text: str) -> np.ndarray:
    """For simulations, where no image states a pixel size. A named one keeps its shape."""
    if _is_named(text):
        return _stored_psf(text, True)[0]
    rank, for_image = psf_for(text)
    if rank == 3:
        raise InputError(f"{text} is a stack: this command takes a PSF of two dimensions")
    return for_image(None).psf


def psf_for(
    text: str, cleans: bool = True, linear_light: bool = True
) -> tuple[int, Callable[[Image | None], Prepared]]:
    """The PSF's rank, and the PSF for an image: resampled, if both state their pixels' size."""
    values, stored = _stored_psf(text, linear_light)
    own = stored and stored.pixel_size
    prepare = prepared_volume_psf if values.ndim == 3 else prepared_psf

    @cache
    def prepared(ratio: tuple[float, ...]) -> Prepared:
        try:
            return prepare(values, np.array(ratio), cleans and not _is_named(text))
        except InputError as error:
            raise InputError(f"{text}: {error}") from None

    def for_image(image: Image | None) -> Prepared:
        theirs = image.pixel_size if image and own else None
        ratio = own[1] / theirs[1] if own and theirs and own[0] == theirs[0] else np.ones(2)
        if values.ndim == 3:
            steps = _z_step(stored), _z_step(image)
            return prepared((steps[0] / steps[1] if all(steps) else 1, *ratio))
        return prepared(tuple(ratio / 2 if image and image.mosaic else ratio))

    return values.ndim, for_image


def _z_step(image: Image | None) -> float:
    """It is 0 if the file states none."""
    stated = image and image.spacing_in("um")
    return (stated and stated.depth) or 0


def lengths(text: str | None, option: str) -> tuple[float, ...] | None:
    """Positive numbers, with commas between them."""
    if text is None:
        return None
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between them, not {text!r}") from None
    return tuple(positive(value, option) for value in values)


def spacing(text: str | None) -> Spacing | None:
    if (steps := lengths(text, "--spacing")) is None:
        return None
    if len(steps) not in (2, 3):
        raise InputError(f"--spacing takes Z,Y,X or Y,X in µm, not {text!r}")
    if len(steps) == 3 and steps[0] == steps[1] < steps[2]:
        raise InputError(
            f"--spacing takes Z,Y,X, and {text} looks like X,Y,Z: put the z step first"
        )
    return Spacing(steps[-2], steps[-1], "um", steps[0] if len(steps) == 3 else None)


def _is_named(text: str) -> bool:
    return text.split(":")[0].lower() in NAMED_PSFS


def _stored_psf(text: str, linear_light: bool) -> tuple[np.ndarray, Image | None]:
    kind, *numbers = text.split(":")
    if _is_named(text):
        make: Any = NAMED_PSFS[kind.lower()]
        try:
            return make(*(float(number.replace(",", ".")) for number in numbers)), None
        except InputError:
            raise
        except TypeError, ValueError:
            raise InputError(
                "--psf takes gaussian:SIGMA[:SIZE], disk:RADIUS, motion:LENGTH[:DEGREES] or "
                f"airy:RADIUS[:SIZE], not {text!r}"
            ) from None
    if Path(text).suffix.lower() in TEXT_SUFFIXES:
        return read_matrix(Path(text)), None
    image = with_slices_first(open_image(text), Path(text))
    if sum(n > 1 for n in image.lead) > 1:
        raise InputError(f"{text} is {image.values.shape}: a PSF is one image, or one z-stack")
    check_size(Path(text), image.values.shape)
    image = image.plane(tuple(0 if n == 1 else slice(None) for n in image.lead))  # type: ignore[misc]
    if linear_light:
        image = replace(image, values=image.in_linear_light())
    return image.gray(), image


def region(text: str) -> tuple[slice, slice] | None:
    """ROWS,COLUMNS as in Python, or None if the text is no such thing."""
    if not re.fullmatch(r"[-\d\s]*:[-\d\s:]*,[-\d\s]*:[-\d\s:]*", text):
        return None
    rows, columns = (selection(part, "--noise-from") for part in text.split(","))
    return rows, columns


def json_object(text: str | None, option: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text or "{}"))
    except TypeError, ValueError:
        raise InputError(f"{option} takes a JSON object, not {text!r}") from None


def device(text: str | None, join: bool = False) -> torch.device:
    """With `join`, the processes of `torchrun` find each other, and each takes a GPU of its own."""
    if join and (own := distributed.join(cpu=text == "cpu")) and text in (None, "cpu", "cuda"):
        return own
    text = text or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=text).cpu().to(text).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"--device {text} cannot be used here: try cpu") from error


def module_name(text: str) -> str:
    """Of MODULE:NAME or FILE.py:NAME."""
    module = text.rpartition(":")[0]
    return Path(module).stem if module.endswith(".py") else module


def imported(text: str) -> Any:
    """The object MODULE:NAME, from the current folder or the path, or FILE.py:NAME."""
    module, _, name = text.rpartition(":")
    if not module or not name:
        raise InputError(f"expected MODULE:NAME, not {text!r}")
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, str(folder.resolve()))
    try:
        return getattr(importlib.import_module(module_name(text)), name)
    except (Exception, SystemExit) as error:  # the user's module may raise anything
        raise InputError(f"cannot import {text}: {type(error).__name__}: {error}") from error
