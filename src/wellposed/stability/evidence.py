"""The data that an audit runs on: simulated, measured in pairs, or measured alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, Map, as_tensor, white_noise
from wellposed.errors import InputError
from wellposed.layout import Axes, Layout, from_the_end
from wellposed.methods.base import Reconstructor, data_batch
from wellposed.noise import NoiseModel
from wellposed.operators import Operator
from wellposed.operators.base import checked_operator


@dataclass(frozen=True)
class Evidence:
    A: Operator | None
    data: Tensor  # items along the first axis
    images: Tensor | None
    numpy: bool
    layout: Layout

    @classmethod
    def gather(
        cls,
        method: Any,
        A: Operator | None,
        images: Array | None,
        data: Array | None,
        channel_axis: int | None,
    ) -> Evidence:
        A = None if A is None else checked_operator(A)
        if data is None and (A is None or images is None):
            raise InputError("an audit needs an operator and images, or measured data=")
        given = data if images is None else images
        numpy = not isinstance(given[0] if isinstance(given, list) and given else given, Tensor)
        x = None if images is None else _stacked(images, "the set of images")
        y = None if data is None else _stacked(data, "the data")
        if isinstance(method, Reconstructor) and channel_axis is None:
            layout, item_ndim = method.layout, method.item_ndim
        else:
            layout = _plain_layout(A, x, y, channel_axis)
            item_ndim = layout.data.span

        # A lone item becomes a set of one.
        if x is not None:
            item_ndim += len(layout.image.own) - len(layout.data.own)
        first = y if x is None else x
        if first is not None and first.ndim <= item_ndim:
            x, y = (None if t is None else t[None] for t in (x, y))

        if y is None:
            assert A is not None and x is not None
            return cls(A, _forward(A, layout, x), x, numpy, layout)
        if A is not None:
            data_batch(A, layout, y)  # refuses data that A does not give
            y = A.as_data(y)
        if x is not None and len(x) != len(y):
            raise InputError(
                f"there are {len(x)} images but {len(y)} measurements: they must pair up"
            )
        return cls(A, y, x, numpy, layout)

    def channels_first(self) -> Evidence:
        """As (items, channels, ...), which is what a network takes, if it has no further axes."""
        own = self.layout
        if self.data.ndim > 1 + len(own.data.own):
            return self
        ranks = len(own.data.item), len(own.image.item)
        data, images = (Axes.last(rank).with_channels(-1 - rank) for rank in ranks)
        return replace(
            self,
            data=own.data.gather(self.data),
            images=None if self.images is None else own.image.gather(self.images),
            layout=Layout(data, images),
        )

    def truth(self, result: Tensor) -> Tensor | None:
        """The images as the method should return them. For an open blur, that may be the frame."""
        if self.images is None:
            return None
        truth, axes = self.images, self.layout.image
        if truth.shape != result.shape and self.A is not None and self.A.has_margin:
            truth = axes.scatter(self.A.frame(axes.gather(truth)), axes.batch_shape(truth))
        if truth.shape != result.shape:
            raise InputError(
                f"the method returned shape {tuple(result.shape)}, but the images have "
                f"{tuple(self.images.shape)}"
            )
        if result.is_complex():
            return truth.to(truth.dtype.to_complex())
        return truth.abs() if truth.is_complex() else truth  # such a method returns magnitudes

    def sampler(self, noise: float | NoiseModel, y: Tensor) -> Callable[[torch.Generator], Tensor]:
        """Draws for y, which is the data in any precision: of the model's noise, or else white."""
        if not isinstance(noise, NoiseModel):
            return partial(white_noise, y)
        axes = self.layout.data
        if len(axes.item) != 2 or y.is_complex():
            raise InputError("a noise model is for real pictures: give the noise as a number")
        pictures = axes.gather(y)
        return lambda generator: axes.scatter(noise.draw(pictures, generator), axes.batch_shape(y))

    def to_data(self, result: Tensor) -> Map | None:
        """A map from the method's images to data: A if it fits them, or else the identity."""
        A, axes = self.A, self.layout.image
        fits = A is not None and axes.item_shape(result) == A.image_shape
        if A is not None and fits and (A.image_space.complex or not result.is_complex()):
            return lambda x: _forward(A, self.layout, x)
        if result.shape == self.data.shape and result.is_complex() == self.data.is_complex():
            return lambda x: x
        return None


def _stacked(items: Array, name: str) -> Tensor:
    if isinstance(items, list | tuple) and items:
        if len({tuple(np.shape(item)) for item in items}) > 1:
            raise InputError(f"{name} has items of different shapes: crop them to one")
        items = torch.stack([as_tensor(item, name) for item in items])
    return as_tensor(items, name).detach()


def _plain_layout(
    A: Operator | None, x: Tensor | None, y: Tensor | None, channel_axis: int | None
) -> Layout:
    """`channel_axis` is an axis of the images, or of the data if there are none."""
    data_rank, image_rank = (2, 2) if A is None else (len(A.data_shape), A.image_space.rank)
    if x is None:
        assert y is not None
        return Layout.plain(data_rank, image_rank, from_the_end(channel_axis, y))
    backward = Layout.plain(image_rank, data_rank, from_the_end(channel_axis, x))
    return Layout(data=backward.image, image=backward.data)


def _forward(A: Operator, layout: Layout, x: Tensor) -> Tensor:
    return layout.data.scatter(A.forward(layout.image.gather(x)), layout.image.batch_shape(x))
