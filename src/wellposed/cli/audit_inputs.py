"""From the arguments of `audit` to data and an operator."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from wellposed.api.steps import method_for
from wellposed.arrays import Shape, as_tensor, seeded
from wellposed.choices.settings import Settings
from wellposed.cli import parse
from wellposed.cli.groups import Common, OperatorOptions
from wellposed.cli.operator import build_operator, check_noise, operator_for_data
from wellposed.errors import InputError
from wellposed.io.folders import central, image_paths, read_clean_images, read_data
from wellposed.io.images import READERS
from wellposed.methods.base import Reconstructor
from wellposed.methods.variational import Variational
from wellposed.noise.picture import NoiseModel, drawn
from wellposed.operators import Operator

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


@dataclass(frozen=True)
class Case:
    """Images and data are (items, channels, ...)."""

    A: Operator | None
    images: Tensor | None
    measured: Tensor | None
    noise: float | NoiseModel
    seed: int
    files: list[Path]  # that they were read from

    @property
    def data(self) -> Tensor:
        if self.measured is not None:
            return self.measured
        assert self.A is not None and self.images is not None
        return self.A.forward(self.images)

    def method(self, name: str, weight: float | None, max_gain: float | None) -> Reconstructor:
        """One of ours, by its name or its file."""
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


def load_case(
    images: Path | None,
    measured: Path | None,
    operator: OperatorOptions,
    noise: float | NoiseModel,
    count: int,
    common: Common,
    crop: Shape,
    color: bool,
) -> Case:
    """With `color`, a gray image is repeated in three channels."""
    device = parse.device(common.device)
    A: Operator | None

    def batch(items: list[np.ndarray], source: Path) -> Tensor:
        if len({item.shape[-2:] for item in items}) > 1:
            raise InputError(f"the files in {source} differ in shape")
        shape = (3 if color else 1, *items[0].shape[-2:])
        stack = np.stack([np.broadcast_to(item, shape) for item in items[:count]])
        return as_tensor(stack, str(source)).to(device)

    def clean(paths: list[Path]) -> list[np.ndarray]:
        return [item for path in paths for item in read_clean_images(path, color)]

    if measured is None:
        assert images is not None
        paths = image_paths(images)[:count]
        planes = clean(paths)[:count]
        sizes = [plane.shape[-2:] for plane in planes] + [crop]
        shape = tuple(np.min(sizes, 0).tolist())
        A = build_operator(operator, shape)
        planes = [central(plane, A.image_shape) for plane in planes]
        check_noise(noise, A, planes)
        return Case(A, batch(planes, images), None, noise, common.seed, paths)

    paths = image_paths(measured)[:count]
    y = batch([item for path in paths for item in read_data(path, color)], measured)
    if images is None:
        A = operator_for_data(operator, y.shape[2:], None)
        return Case(A, None, y, noise, common.seed, paths)
    truths = _paired(paths, measured, images) if images.is_dir() else [images]
    x = batch(clean(truths), images)
    A = operator_for_data(operator, y.shape[2:], x.shape[2:])
    return Case(A, x, y, noise, common.seed, paths + truths)


def _paired(paths: list[Path], measured: Path, images: Path) -> list[Path]:
    """The image with the same name as each measurement."""
    truths = {path.relative_to(images).with_suffix(""): path for path in image_paths(images)}
    folder = measured if measured.is_dir() else measured.parent
    keys = [path.relative_to(folder).with_suffix("") for path in paths]
    if missing := [key for key in keys if key not in truths]:
        raise InputError(f"{images} has no image named {missing[0]} to pair with that measurement")
    return [truths[key] for key in keys]
