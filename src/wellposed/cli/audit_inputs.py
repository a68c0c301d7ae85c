"""From the arguments of `audit` to data, an operator and callable methods."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.api.steps import method_for
from wellposed.arrays import Array, as_tensor, seeded
from wellposed.choices.methods import METHODS
from wellposed.choices.settings import Settings
from wellposed.cli import parse
from wellposed.cli.groups import Common, OperatorOptions
from wellposed.cli.operator import build_operator, check_noise, operator_for_data
from wellposed.errors import InputError
from wellposed.io.folders import central, image_paths, read_clean_images, read_data
from wellposed.io.images import READERS
from wellposed.methods.models import shipped_models
from wellposed.methods.variational import Variational
from wellposed.noise.picture import NoiseModel, drawn
from wellposed.operators import Operator
from wellposed.stability.audit import audit
from wellposed.stability.record import Audit
from wellposed.stability.subject import Subject

log = logging.getLogger("wellposed")


def split_arguments(arguments: list[str], has_measured: bool) -> tuple[list[str], Path | None]:
    """The methods, which commas may also separate, and the images."""
    last = Path(arguments[-1])
    has_images = not has_measured or (
        len(arguments) > 1 and (last.is_dir() or last.suffix.lower() in READERS)
    )
    words = arguments[:-1] if has_images else arguments
    if not words:
        raise InputError(
            "give a method and then the images, as in: audit convex photos/ --noise 0.01"
        )
    names = [
        name for word in words for name in ([word] if Path(word).is_file() else word.split(","))
    ]
    return names, last if has_images else None


def _is_ours(name: str) -> bool:
    return name in METHODS or name in shipped_models() or Path(name).is_file() or ":" not in name


@dataclass(frozen=True)
class Case:
    """Images and data are (items, 1, ...)."""

    A: Operator | None
    images: Tensor | None
    measured: Tensor | None
    noise: float | NoiseModel
    seed: int

    @property
    def data(self) -> Tensor:
        if self.measured is not None:
            return self.measured
        assert self.A is not None and self.images is not None
        return self.A.forward(self.images)

    def method(
        self, name: str, weight: float | None, max_gain: float | None
    ) -> Callable[[Array], Array]:
        if not _is_ours(name):
            return parse.imported(name)
        if self.A is None:
            raise InputError(f"{name} needs the operator: give --psf, --angles or --operator")
        y = self.data[:1]
        if self.measured is None:
            y = y + drawn(self.noise, y, seeded(self.seed))
        settings = Settings(name, self.noise)
        if name != "fbp":
            settings = replace(settings, weight=weight, max_gain=max_gain)
        method = method_for(self.A, y, settings, frame=True)
        if isinstance(method, Variational):
            log.info("%s: weight %.5g, chosen once for all items", name, method.weight)
        return method

    def audit(self, name: str, method: Any, trials: int, effort: float) -> Audit:
        """A user's function gets the first kind of batch that it accepts."""
        if isinstance(method, type) and issubclass(method, torch.nn.Module):
            raise InputError(f"{name} is a class: name a trained instance of it")
        convert = self._accepted(name, method) if not _is_ours(name) else lambda batch: batch
        images, data = (None if t is None else convert(t) for t in (self.images, self.measured))
        settings: dict[str, Any] = {"trials": trials, "effort": effort, "seed": self.seed}
        try:
            return audit(method, self.A, images, data=data, noise=self.noise, name=name, **settings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error

    def _accepted(self, name: str, method: Any) -> Callable[[Tensor], Array]:
        y, failure = self.data[[0, -1]], None
        channels: list[slice | int] = [0, slice(None)]  # (items, ...) or (items, 1, ...)
        if isinstance(method, torch.nn.Module):
            channels.reverse()
        for size, numpy, channel in product((2, 1), (False, True), channels):
            try:
                Subject(method, y[:size, channel], numpy)(y[:size, channel])
            except Exception as error:  # the user's function may raise anything
                failure = error if failure is None or isinstance(error, InputError) else failure
            else:
                return partial(_converted, numpy=numpy, channel=channel)
        kind = "" if isinstance(failure, InputError) else f"{type(failure).__name__}: "
        raise InputError(f"{name} fails on data of shape {tuple(y.shape[2:])}: {kind}{failure}")


def _converted(batch: Tensor, numpy: bool, channel: slice | int) -> Array:
    return batch[:, channel].numpy(force=True) if numpy else batch[:, channel]


def load_case(
    images: Path | None,
    measured: Path | None,
    operator: OperatorOptions,
    noise: float | NoiseModel,
    count: int,
    crop: int | None,
    common: Common,
) -> Case:
    device = parse.device(common.device)

    def batch(planes: list[np.ndarray], source: Path) -> Tensor:
        if len({plane.shape for plane in planes}) > 1:
            raise InputError(f"the files in {source} differ in shape")
        return as_tensor(np.stack(planes[:count]), str(source))[:, None].to(device)

    if measured is None:
        assert images is not None
        paths = image_paths(images)
        planes = [plane for path in paths[:count] for plane in read_clean_images(path)][:count]
        shape = [min(crop or 2**31, *(plane.shape[axis] for plane in planes)) for axis in (0, 1)]
        log.info("auditing on %d images of %d×%d from %s", len(planes), *shape, images)
        A = build_operator(operator, tuple(shape))
        planes = [central(plane, A.image_shape) for plane in planes]
        check_noise(noise, A, planes)
        return Case(A, batch(planes, images), None, noise, common.seed)

    if crop is not None:
        raise InputError("measured data cannot be cropped: leave out --crop")
    paths = image_paths(measured)[:count]
    y = batch([item for path in paths for item in read_data(path)], measured)
    if images is None:
        return Case(operator_for_data(operator, y.shape[2:], None), None, y, noise, common.seed)
    if images.is_dir():
        truths = {path.relative_to(images).with_suffix(""): path for path in image_paths(images)}
        keys = [
            path.relative_to(measured if measured.is_dir() else path.parent).with_suffix("")
            for path in paths
        ]
        if missing := [key for key in keys if key not in truths]:
            raise InputError(
                f"{images} has no image named {missing[0]} to pair with that measurement"
            )
        paths = [truths[key] for key in keys]
    x = batch(
        [
            plane
            for path in (paths if images.is_dir() else [images])
            for plane in read_clean_images(path)
        ],
        images,
    )
    return Case(operator_for_data(operator, y.shape[2:], x.shape[2:]), x, y, noise, common.seed)
