"""One photo, the slices of a stack, or the files of a folder: each with its own settings."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.api.noise import find_noise
from wellposed.api.steps import run
from wellposed.arrays import Shape, as_tensor
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments import Generic
from wellposed.instruments.camera import mosaic
from wellposed.io import dicom, fits
from wellposed.io.arrays import with_slices_first
from wellposed.io.files import check_size, suffix_of
from wellposed.io.folders import image_paths
from wellposed.io.image import Image, Spacing
from wellposed.io.images import READERS, WRITERS, open_image, read_image, reader
from wellposed.jobs.work import Solved, numbered, stamp
from wellposed.noise import NoiseModel

log = logging.getLogger("wellposed")

OTHER_SUFFIXES = dict.fromkeys((".jpg", ".jpeg"), ".png")
OTHER_SUFFIXES |= dict.fromkeys((".czi", ".nd2", ".lif", ".dv", ".r3d"), ".ome.tif")

# From a plane's shape, its image, its channel and how many channels its stack has:
CameraFor = Callable[[Shape, Image, int, int], Generic]

NoiseSource = Image | list[Path] | tuple[slice, slice]  # second frames, or a flat region


class Photos:
    rank, shares_choices, shares_items = 2, False, False

    def __init__(
        self,
        source: Path,
        to_folder: bool,
        camera: CameraFor,
        settings: Settings,
        device: torch.device,
        linear_light: bool,
        excluded: tuple[Path, ...] = (),
        noise_from: NoiseSource | None = None,
        suffix: str | None = None,
        spacing: Spacing | None = None,
    ) -> None:
        """`camera` gives the instrument for planes of some shape from an image. `linear_light`
        undoes the tone curve of the files that state one. `suffix` is that of a folder's files.
        `spacing` takes the place of what the files state."""
        self.noise_from, self.spacing = noise_from, spacing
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
        if self.as_stack and len(self.paths) == 1:  # which may be a stack itself
            source = self.source = self.paths.pop()
        self.lead: tuple[int, ...] = (len(self.paths),)
        if self.as_stack and self.paths and all(reader(p) is dicom.read for p in self.paths):
            order, self.lead, self.depth = dicom.series(self.paths)
            self.paths = [self.paths[k] for k in order]
        first = self.paths[0] if self.paths else source
        self.first = self._opened(open_image(first), first)
        self.lead = self.lead if self.paths else self.first.lead
        count = int(np.prod(self.lead))
        self.lead = self.lead if count > 1 else ()
        self.names, self.typical = numbered(range(count), suffix), count // 2
        axes = None if self.paths else self.first.axes
        self.axes = axes if axes and len(axes) == len(self.lead) else None
        self.titles = [str(path.relative_to(source)) for path in self.paths]
        self.titles = self.titles or (
            [f"slice {k}" for k in range(count)] if count > 1 else [source.name]
        )
        if not self.as_stack:
            self.names = [_output_name(path.relative_to(source), suffix) for path in self.paths]
            if len({name.lower() for name in self.names}) < count:
                raise InputError(f"two files in {source} would get the same name: rename one")
        if isinstance(noise_from, Image) and np.prod(noise_from.lead) not in (1, count):
            raise InputError(
                f"--noise-from is {noise_from.values.shape}: give one frame, or one an image"
            )
        if isinstance(noise_from, list) and len(noise_from) != count:
            raise InputError(f"--noise-from holds {len(noise_from)} files, for {count} images")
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

    def _opened(self, image: Image, path: Path) -> Image:
        return replace(with_slices_first(image, path), spacing=self.spacing or image.spacing)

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

    def shape(self, choices: dict[str, Any]) -> tuple[int, ...]:
        return self.first.values.shape[len(self.first.lead) :]

    def like(self, choices: dict[str, Any]) -> Image:
        spacing = self.first.spacing
        if spacing and self.depth and not self.spacing:
            spacing = replace(spacing, depth=self.depth)
        return replace(self.first, spacing=spacing)

    def read(self, index: int) -> Image:
        if not self.paths:
            check_size(self.source, self.first.values.shape[len(self.first.lead) :])
            plane = self.first.plane(place := self.first.place(index))
            if plane.header is None:
                return plane
            return replace(plane, header=fits.header_of_plane(self.first, place))
        image = self._opened(read_image(self.paths[index]), self.paths[index])
        if self.as_stack and (image.lead or image.values.shape != self.first.values.shape):
            raise InputError(
                f"{self.paths[index]} is {image.values.shape}, which does not stack with the "
                "rest: write to a FOLDER/"
            )
        if self.as_stack and (image.unit, image.inverted) != (self.first.unit, self.first.inverted):
            raise InputError(
                f"the values of {self.paths[index]} mean something else than those of "
                f"{self.paths[0].name}: write to a FOLDER/"
            )
        return image

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Solved]:
        return (self.solve_image(index, self.read(index)) for index in sorted(wanted))

    def solve_image(self, index: int, image: Image) -> Solved:
        rows_first = image.values.shape[len(image.lead) :]
        shape = mosaic.split(image.values).shape[-2:] if image.mosaic else rows_first[:2]
        return self.solve(index, image, self.camera(shape, image, *self.channel_of(index)), index)

    def channel_of(self, index: int) -> tuple[int, int]:
        """That of one plane of a stack, and how many there are."""
        if (axis := (self.axes or "").find("C")) < 0:
            return 0, 1
        return int(np.unravel_index(index, self.lead)[axis]), self.lead[axis]

    def solve(self, index: int, image: Image, instrument: Generic, plane: int) -> Solved:
        """`plane` is the image whose noise is measured, and whose file a message names."""
        white, settings = image.full_scale, self.settings
        level = settings.noise
        if isinstance(level, float) and 0 < level < 0.25 and white > 1:  # rounding alone adds 0.29
            log.info("--noise %g is taken as a share of %d, this file's white", level, white)
            settings = replace(settings, noise=level * white)
        if self.linear_light and image.curve:
            log.info("the tone curve is undone: the settings and the proof hold in linear light")
        values = self._light(image)
        name = self.paths[plane] if self.paths else self.source
        data = as_tensor(values, f"the data in {name}", finite=not settings.has_gaps)
        settings = replace(settings, white=white, channel_axis=-1 if image.color else None)
        if self.noise_from is not None:
            settings = replace(settings, noise=self._measured_noise(plane))
        if image.mosaic and settings.mask is not None:  # each plane has its own
            data, settings = (
                self._without_masked(data),
                replace(settings, mask=None, skips_nan=True),
            )
        if settings.mask is not None and np.ndim(settings.mask) < len(
            instrument.operator.data_shape
        ):
            slices = instrument.operator.data_shape[0]  # one plane serves them all
            settings = replace(settings, mask=np.repeat([settings.mask], slices, 0))
        data = data.to(self.device)
        result = run(data, instrument, settings)

        values = result.image.cpu().numpy()
        if image.mosaic:
            values = mosaic.joined(values, image.values.shape)
            note = "The frame is a Bayer mosaic, so each of its four planes is an item of its own."
            result = replace(result, notes=(note, *result.notes))
        values = image.encoded(values) if self.linear_light else values
        return Solved(index, values, image, result, data)

    def _light(self, image: Image) -> np.ndarray:
        """The values that are solved for."""
        values = image.in_linear_light() if self.linear_light else image.values
        return mosaic.split(values) if image.mosaic else values

    def _without_masked(self, planes: Tensor) -> Tensor:
        mask = mosaic.split(np.asarray(self.settings.mask))
        if mask.shape != planes.shape[-3:]:
            raise InputError("the mask must have the shape of the frame")
        return planes.where(torch.from_numpy(mask), torch.nan)

    def _measured_noise(self, index: int) -> NoiseModel:
        """One second frame goes with the first image, and its model serves them all."""
        is_shared = isinstance(self.noise_from, Image) and np.prod(self.noise_from.lead) == 1
        return self._noise_of_the_first if is_shared else self._noise_of(index)

    @cached_property
    def _noise_of_the_first(self) -> NoiseModel:
        return self._noise_of(0)

    def _noise_of(self, index: int) -> NoiseModel:
        image, other = self.read(index), self.noise_from
        axis = -1 if image.color else None

        def picture(frame: Image) -> np.ndarray:
            """The planes of a mosaic share one sensor, so they are measured side by side."""
            return np.hstack(list(self._light(frame))) if frame.mosaic else self._light(frame)

        if isinstance(other, Image | list):
            if isinstance(other, list):
                second = read_image(other[index])
            else:
                second = other.plane(other.place(index) if other.lead else ())
            if second.values.shape != image.values.shape:
                shapes = second.values.shape, image.values.shape
                raise InputError("the second frame has shape {}, and the first {}".format(*shapes))
            second = replace(image, values=second.values)
            return find_noise(picture(image), second=picture(second), channel_axis=axis)
        assert other is not None
        if image.mosaic:
            bounds = (span.indices(n) for span, n in zip(other, image.values.shape, strict=True))
            rows, columns = (slice(start // 2, stop // 2) for start, stop, _ in bounds)
            other = rows, columns
        return find_noise(picture(image), region=other, channel_axis=axis)


def _output_name(path: Path, suffix: str | None) -> str:
    """A file keeps its name. DICOM, and most that cannot be written, become TIFF."""
    path = path.with_suffix("") if suffix_of(path).endswith(".gz") else path
    own = path.suffix.lower()
    if suffix is None:
        is_kept = own in WRITERS and own != ".dcm"
        suffix = path.suffix if is_kept else OTHER_SUFFIXES.get(own, ".tif")
    return str(path.with_suffix(suffix)) if own in READERS else f"{path}{suffix}"
