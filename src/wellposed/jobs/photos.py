"""One photo, the slices of a stack, or the files of a folder: each with its own settings."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wellposed.api.steps import run
from wellposed.arrays import Shape, as_tensor
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments import Instrument
from wellposed.io import dicom, srgb
from wellposed.io.files import check_size
from wellposed.io.folders import image_paths
from wellposed.io.image import Image
from wellposed.io.images import WRITERS, open_image, read_image, reader
from wellposed.jobs.work import Solved, numbered, stamp

log = logging.getLogger("wellposed")


class Photos:
    shares_choices = False

    def __init__(
        self,
        source: Path,
        to_folder: bool,
        camera: Callable[[Shape], Instrument],
        settings: Settings,
        device: torch.device,
        linear_light: bool,
        excluded: tuple[Path, ...] = (),
    ) -> None:
        """`camera` gives the instrument for an image's shape. `linear_light` undoes the sRGB curve
        of the files that say that they have it."""
        self.source, self.camera, self.settings, self.device = source, camera, settings, device
        self.linear_light, self.paths, self.depth = linear_light, [], None
        self.as_stack = not (to_folder and source.is_dir())
        if source.is_dir():
            skipped = {path.resolve() for path in excluded}
            self.paths = [
                p for p in image_paths(source, natural=True) if p.resolve() not in skipped
            ]
            if not self.paths:
                raise InputError(f"{source} holds no images to work on")
            if self.as_stack and all(reader(path) is dicom.read for path in self.paths):
                self.paths, self.depth = dicom.series(self.paths)
        self.first = open_image(self.paths[0] if self.paths else source)
        self.lead = (len(self.paths),) if self.paths else self.first.lead
        count = int(np.prod(self.lead))
        self.lead = self.lead if count > 1 else ()
        self.names, self.typical = numbered(range(count)), count // 2
        if not self.as_stack:
            self.names = [_output_name(path.relative_to(source)) for path in self.paths]
            if len({name.lower() for name in self.names}) < count:
                raise InputError(f"two files in {source} would get the same name: rename one")
        shape = self.first.values.shape
        if (
            len(self.first.lead) == 1
            and not self.first.color
            and 4 * shape[2] < min(64, *shape[:2])
        ):
            raise InputError(
                f"{source} is {shape}: is that {shape[0]} narrow images, or {shape[2]} channels or "
                "slices? Save a stack with its slices along the first axis"
            )

    def stamp(self, index: int | None) -> Any:
        if index is None:
            return (
                [p.name for p in self.paths] * self.as_stack
                if self.paths
                else [self.source.name, stamp(self.source)]
            )
        return stamp(self.paths[index]) if self.paths else None

    def choose(self) -> dict[str, Any]:
        return {}

    def like(self, choices: dict[str, Any]) -> Image:
        spacing = self.first.spacing
        return replace(
            self.first, spacing=spacing and replace(spacing, depth=self.depth or spacing.depth)
        )

    def read(self, index: int) -> Image:
        if not self.paths:
            check_size(self.source, self.first.values.shape[len(self.first.lead) :])
            return self.first.plane(self.first.place(index))
        image = read_image(self.paths[index])
        if self.as_stack and (image.lead or image.values.shape != self.first.values.shape):
            raise InputError(
                f"{self.paths[index]} is {image.values.shape}, which does not stack with the "
                "rest: write to a FOLDER/"
            )
        return image

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Solved]:
        return map(self._solve, sorted(wanted))

    def _solve(self, index: int) -> Solved:
        image = self.read(index)
        white, values, noise = image.full_scale, image.values, self.settings.noise
        if noise and 0 < noise < 0.25 and white > 1:  # rounding alone adds 0.29
            log.info("--noise %g is taken as a share of %d, this file's white", noise, white)
            noise *= white
        if curved := self.linear_light and image.srgb and white > 1:
            log.info("sRGB is deblurred in linear light, where the settings and the proof hold")
            values = srgb.to_linear(values, white)
        name = self.paths[index] if self.paths else self.source
        channel_axis = -1 if image.color else None
        settings = replace(self.settings, noise=noise, white=white, channel_axis=channel_axis)
        data = as_tensor(values, f"the data in {name}", finite=not settings.has_gaps)
        data = data.to(self.device)
        shape = values.shape[len(image.lead) :][:2]
        result = run(data, self.camera(shape), settings)
        values = result.image.cpu().numpy()
        return Solved(
            index, srgb.from_linear(values, white) if curved else values, image, result, data
        )


def _output_name(path: Path) -> str:
    """A file keeps its name. JPEG becomes PNG, and what else cannot be written becomes TIFF."""
    if path.suffix.lower() in WRITERS:
        return str(path)
    if not path.suffix[1:].isalpha():
        return f"{path}.tif"
    return str(path.with_suffix(".png" if path.suffix.lower() in (".jpg", ".jpeg") else ".tif"))
