"""The z-stacks in a file or a folder, each solved as one volume."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed import distributed
from wellposed.arrays import Shape
from wellposed.errors import InputError
from wellposed.instruments import Generic
from wellposed.io.files import check_size
from wellposed.io.image import Image
from wellposed.jobs.labels import AXES
from wellposed.jobs.photos import Photos
from wellposed.jobs.work import Solved, Written
from wellposed.methods import tiled
from wellposed.methods.kept import kept_in
from wellposed.storage import make_folder

COARSEST_STEP = 3  # pixels from slice to slice, up to which a stack counts as a volume
FEWEST_SLICES = 5  # along an axis that is only guessed to be z

# From a volume's shape, its image, the channels that are solved and how many the file has:
MicroscopeFor = Callable[[Shape, Image, list[int], int], Generic]


def has_close_slices(image: Image) -> bool:
    """Whether its file states slices that are about as close as its pixels."""
    if not ((spacing := image.spacing) and spacing.depth):
        return False
    return spacing.depth <= 1.001 * COARSEST_STEP * max(spacing.down, spacing.across)


def voxel_of(image: Image) -> tuple[float, float, float] | None:
    if (spacing := image.spacing) and spacing.depth:
        return spacing.depth, spacing.down, spacing.across
    return None


def depth_axis(lead: Shape, axes: str | None) -> int | None:
    """Which leading axis is z. Of axes without names it is the last, unless that is very short."""
    longer = [axis for axis, length in enumerate(lead) if length > 1]
    if axes and len(axes) == len(lead):
        return next((axis for axis in longer if axes[axis] == "Z"), None)
    if not longer or (len(longer) > 1 and lead[longer[-1]] < FEWEST_SLICES):
        return None
    return longer[-1]


def needed_depth_axis(image: Image, lead: Shape, axes: str | None, by: str) -> int:
    """A lone axis serves whatever its name, as files often call slices frames."""
    longer = [axis for axis, length in enumerate(lead) if length > 1]
    axis = longer[0] if len(longer) == 1 else depth_axis(lead, axes)
    if not longer or image.mosaic:
        raise InputError(
            f"{by} needs a z-stack, and this is {'a mosaic' if longer else 'one plane'}"
        )
    if axis is None:
        raise InputError(
            f"{by} needs a z-stack, and it is unclear which axis of {lead} is z: put z last, or "
            "save the file as a hyperstack that names it"
        )
    return axis


class Stacks:
    """The volumes that the planes of `photos` make up: one for each channel, time and position."""

    shares_choices, rank = False, 3

    def __init__(self, photos: Photos, axis: int, microscope: MicroscopeFor) -> None:
        self.photos, self.microscope = photos, microscope
        numbers = np.moveaxis(np.arange(len(photos.names)).reshape(photos.lead), axis, -1)
        self.lead, self.planes = numbers.shape[:-1], numbers.reshape(-1, numbers.shape[-1])
        names = photos.axes or "V" * len(photos.lead)
        self.axes: str | None = names[:axis] + names[axis + 1 :]
        self.names = [f"volume_{k}.npy" for k in range(len(self.planes))]
        self.titles = [self._title(place) for place in np.ndindex(self.lead)]
        self.typical = len(self.names) // 2
        check_size(photos.source, self.shape({}))
        self.shares_items = bool(np.prod(self.shape({})) > tiled.LARGEST_WHOLE)

    def _title(self, place: Shape) -> str:
        parts = (
            f"{AXES.get(name, 'slice')} {k}" for name, k in zip(self.axes or "", place, strict=True)
        )
        return ", ".join(parts) or self.photos.source.name

    def stamp(self, index: int | None) -> Any:
        if index is None:
            return self.photos.stamp(None)
        return [self.photos.stamp(int(k)) for k in self.planes[index]]

    def choose(self) -> dict[str, Any]:
        return {}

    def shape(self, choices: dict[str, Any]) -> tuple[int, ...]:
        return (self.planes.shape[1], *self.photos.shape(choices))

    def like(self, choices: dict[str, Any]) -> Image:
        return self.photos.like(choices)

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Solved]:
        """Blocks are kept beside the scratch folders, which do not outlast a run."""
        blocks = scratch.parents[1] / "blocks" if scratch and self.shares_items else None
        for index in sorted(wanted):
            if blocks:
                make_folder(blocks / str(index))
            with kept_in(blocks and blocks / str(index)):
                item = self._solve(index)
            yield item
            del item
            if blocks:
                distributed.wait()
                shutil.rmtree(blocks / str(index), ignore_errors=True)

    def _solve(self, index: int) -> Solved:
        planes = self.planes[index].tolist()
        values = np.stack([self.photos.read(k).values for k in planes])
        image = replace(self.like({}), values=values, alpha=None, axes="Z", header=None)
        channel, count = self.photos.channel_of(planes[0])
        instrument = self.microscope(values.shape[:3], image, [channel], count)
        return self.photos.solve(index, image, instrument, planes[len(planes) // 2])


class Slices:
    """The planes of solved volumes, as the items of `photos`, so that they are written as those."""

    def __init__(self, stacks: Stacks, volume: Callable[[int], np.ndarray]) -> None:
        self.stacks, self.volume = stacks, volume

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stacks.photos, name)

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Written]:
        for index, planes in enumerate(self.stacks.planes.tolist()):
            for level, k in enumerate(planes):
                if k in wanted:
                    yield Written(
                        k, np.array(self.volume(index)[level]), self.stacks.photos.read(k)
                    )


class StackFiles:
    """The files of a folder, each of which is solved as volumes if `axis_of` finds a z in it."""

    def __init__(
        self, photos: Photos, axis_of: Callable[[Image], int | None], microscope: MicroscopeFor
    ) -> None:
        self.photos, self.axis_of, self.microscope = photos, axis_of, microscope

    def __getattr__(self, name: str) -> Any:
        return getattr(self.photos, name)

    def solved(
        self, choices: dict[str, Any], share: range, wanted: set[int], scratch: Path | None
    ) -> Iterator[Solved]:
        return (self._solve(index, self.photos.read(index)) for index in sorted(wanted))

    def _solve(self, index: int, image: Image) -> Solved:
        """The channels become the batch's last axis."""
        if (axis := self.axis_of(image)) is None:
            return self.photos.solve_image(index, image)
        count, moved = 1, [axis]
        if (channel := (image.axes or "").find("C")) not in (-1, axis):
            count, moved = image.lead[channel], [channel, axis]
        last = range(len(image.lead) - len(moved), len(image.lead))
        volumes = replace(image, values=np.moveaxis(image.values, moved, last))
        shape = volumes.values.shape[len(image.lead) - 1 :][:3]
        instrument = self.microscope(shape, image, list(range(count)), count)
        solved = self.photos.solve(index, volumes, instrument, index)
        return replace(solved, values=np.moveaxis(solved.values, last, moved), like=image)
