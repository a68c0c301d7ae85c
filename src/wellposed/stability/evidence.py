"""The data that an audit runs on: simulated, measured in pairs, or measured alone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, Map, as_tensor, leading_shape
from wellposed.errors import InputError
from wellposed.operators import Blur, Operator
from wellposed.operators.weighted import unweighted


@dataclass(frozen=True)
class Evidence:
    A: Operator | None
    data: Tensor  # items along the first axis
    images: Tensor | None
    simulated: bool
    numpy: bool
    channel_axis: int | None

    @classmethod
    def gather(
        cls, A: Operator | None, images: Array | None, data: Array | None, channel_axis: int | None
    ) -> "Evidence":
        if A is not None and not isinstance(A, Operator):
            raise InputError("A must be an operator: pass images and data by name")
        if data is None and (A is None or images is None):
            raise InputError("an audit needs an operator and images, or measured data=")
        given = data if images is None else images
        numpy = not isinstance(given[0] if isinstance(given, list) and given else given, Tensor)
        x = None if images is None else _stacked(images, "the set of images")
        y = None if data is None else _stacked(data, "the data")
        color = channel_axis is not None
        if x is not None:
            single = x.ndim <= 2 + color
        else:
            assert y is not None
            single = y.ndim <= (2 if A is None else len(A.data_shape)) + color
        if single:
            x, y = (None if t is None else t[None] for t in (x, y))
            channel_axis = (
                channel_axis if channel_axis is None or channel_axis < 0 else channel_axis + 1
            )
        if y is None:
            assert A is not None and x is not None
            return cls(A, _forward(A, x, channel_axis), x, True, numpy, channel_axis)
        if A is not None and not color:
            leading_shape(y, A.data_shape, "the data")
        if x is not None and len(x) != len(y):
            raise InputError(
                f"there are {len(x)} images but {len(y)} measurements: they must pair up"
            )
        return cls(A, y, x, False, numpy, channel_axis)

    def truth(self, result: Tensor) -> Tensor | None:
        """The images as the method should return them. For an open blur, that may be the frame."""
        if self.images is None:
            return None
        truth, blur = self.images, self.A and unweighted(self.A)
        if truth.shape != result.shape and isinstance(blur, Blur):
            truth = _over_planes(blur.frame, truth, self.channel_axis)
        if truth.shape != result.shape:
            raise InputError(
                f"the method returned shape {tuple(result.shape)}, but the images have "
                f"{tuple(self.images.shape)}"
            )
        return truth

    def to_data(self, result: Tensor) -> Map | None:
        """A map from the method's images to data: A if it fits them, or else the identity."""
        planes = result if self.channel_axis is None else result.movedim(self.channel_axis, 1)
        A = self.A
        if A is not None and planes.shape[-2:] == A.image_shape and not result.is_complex():
            return lambda x: _forward(A, x, self.channel_axis)
        if result.shape == self.data.shape and result.is_complex() == self.data.is_complex():
            return lambda x: x
        return None


def _stacked(items: Array, name: str) -> Tensor:
    if isinstance(items, list | tuple) and items:
        if len({tuple(np.shape(item)) for item in items}) > 1:
            raise InputError(f"{name} has items of different shapes: crop them to one")
        items = torch.stack([as_tensor(item, name) for item in items])
    return as_tensor(items, name).detach()


def _over_planes(function: Map, x: Tensor, channel_axis: int | None) -> Tensor:
    if channel_axis is None:
        return function(x)
    return function(x.movedim(channel_axis, 1)).movedim(1, channel_axis)


def _forward(A: Operator, x: Tensor, channel_axis: int | None) -> Tensor:
    return _over_planes(A.forward, x, channel_axis)
