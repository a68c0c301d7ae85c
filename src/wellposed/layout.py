"""From a caller's axes to (batch, channels, ...), and back."""

import math
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from wellposed.arrays import Shape
from wellposed.errors import InputError


@dataclass(frozen=True)
class Axes:
    """Which axes of an array hold one item, and which holds its channels. The rest are a batch.

    Axes count from the end, so that they stay right when more leading ones are added.
    """

    item: tuple[int, ...]
    channel: int | None = None

    @classmethod
    def last(cls, rank: int) -> Axes:
        return cls(tuple(range(-rank, 0)))

    def with_channels(self, channel: int | None) -> Axes:
        """For the same array with an axis of channels put in at this place."""
        if channel is None:
            return self
        return Axes(tuple(axis - 1 if axis <= channel else axis for axis in self.item), channel)

    def without_channels(self) -> Axes:
        if (channel := self.channel) is None:
            return self
        return Axes(tuple(axis + 1 if axis < channel else axis for axis in self.item))

    @cached_property
    def own(self) -> tuple[int, ...]:
        """All axes but those of the batch."""
        return self.item if self.channel is None else (self.channel, *self.item)

    @cached_property
    def span(self) -> int:
        """The fewest dimensions that such an array has."""
        return -min(self.own, default=0)

    @cached_property
    def _last(self) -> tuple[int, ...]:
        """Where `own` lie in a batch."""
        return tuple(range(-len(self.own), 0))

    def batch_shape(self, array: Tensor) -> Shape:
        if array.ndim < self.span:
            raise InputError(
                f"the data has shape {tuple(array.shape)}, and needs {self.span} dimensions or more"
            )
        if self.own == self._last:
            return tuple(array.shape[: array.ndim - self.span])
        return tuple(n for axis, n in enumerate(array.shape, -array.ndim) if axis not in self.own)

    def item_shape(self, array: Tensor) -> Shape | None:
        """None if the array has too few dimensions."""
        shape = array.shape
        return tuple(shape[axis] for axis in self.item) if len(shape) >= self.span else None

    def gather(self, array: Tensor) -> Tensor:
        """The array as (batch, channels, *item)."""
        count = math.prod(self.batch_shape(array))
        if self.own != self._last:
            array = array.movedim(self.own, self._last)
        return array.reshape(count, -1, *array.shape[array.ndim - len(self.item) :])

    def scatter(self, batch: Tensor, batch_shape: Shape) -> Tensor:
        """The inverse of `gather`."""
        own_shape = batch.shape[2:] if self.channel is None else batch.shape[1:]
        array = batch.reshape((*batch_shape, *own_shape))
        return array if self.own == self._last else array.movedim(self._last, self.own)


@dataclass(frozen=True)
class Layout:
    """How the caller lays out data, and so gets images back."""

    data: Axes
    image: Axes
    # Of the data that it was made for:
    batch_shape: Shape = ()
    channels: int = 1

    @classmethod
    def plain(cls, data_rank: int, image_rank: int, channel_axis: int | None = None) -> Layout:
        """For items that lie in the last axes, in the operator's order."""
        return cls.of(Axes.last(data_rank), image_rank, channel_axis)

    @classmethod
    def of(cls, axes: Axes, image_rank: int, channel_axis: int | None) -> Layout:
        """`axes` leaves the channels out, and `channel_axis` counts from the end."""
        data_rank, image_channel = len(axes.item), channel_axis
        if channel_axis is not None and data_rank != image_rank:
            leading = channel_axis < -data_rank
            image_channel = channel_axis + data_rank - image_rank if leading else -1
        image = Axes.last(image_rank).with_channels(image_channel)
        return cls(axes.with_channels(channel_axis), image)

    @property
    def values(self) -> Axes:
        """The axes of an array that has one value for all channels, such as a map of the noise."""
        return self.data.without_channels()


def from_the_end(channel_axis: int | None, array: Tensor) -> int | None:
    """A user's `channel_axis` as a negative index."""
    if channel_axis is None:
        return None
    if not -array.ndim <= channel_axis < array.ndim:
        raise InputError(f"channel_axis={channel_axis} is no axis of shape {tuple(array.shape)}")
    return channel_axis % array.ndim - array.ndim
