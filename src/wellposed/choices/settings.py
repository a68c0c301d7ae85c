import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from torch import Tensor

from wellposed.arrays import Array, Shape, as_tensor, hidden_values, white_level
from wellposed.choices.methods import Method, adapts, method_name
from wellposed.errors import InputError, positive
from wellposed.layout import Axes, Layout
from wellposed.noise import NoiseModel

SOLVERS = ("fast", "gradient-descent")


@dataclass(frozen=True)
class Settings:
    """What the user gave. None means: choose. `wellposed.reconstruct` explains each one."""

    method: Method = "convex"
    noise: Array | NoiseModel | None = None
    weight: Array | None = None
    scale: Array | None = None
    max_gain: float | None = None
    nonnegative: Array | None = None
    mask: Array | None = None
    channel_axis: int | None = None
    tolerance: float | None = None
    bregman: bool = False
    solver: str = "fast"
    skips_nan: bool = False  # whether values that are not finite count as unmeasured
    deviations: Tensor | None = None  # once `arranged`, a `noise` that is a map has moved here
    white: float | None = None  # the value of white in the data; None: as its type says

    def __post_init__(self) -> None:
        if self.solver not in SOLVERS:
            raise InputError(f"the solver is {' or '.join(SOLVERS)}, not {self.solver!r}")
        if self.solver != "fast" and (self.bregman or self.max_gain is not None):
            raise InputError("Bregman iteration and a maximum gain need the fast solver")
        if self.max_gain is not None and not np.array_equal(self.max_gain, math.inf):
            positive(self.max_gain, "the maximum gain")

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Settings:
        """From the arguments of a function or a command, of which those that are None are open."""
        given = {
            f.name: arguments[f.name] for f in fields(cls) if arguments.get(f.name) is not None
        }
        if isinstance(mask := given.get("mask"), str):
            if mask != "nan":
                raise InputError(f'the mask is an array or "nan", not {mask!r}')
            given |= {"mask": None, "skips_nan": True}
        return cls(**given)

    def to_json(self) -> dict[str, Any]:
        """Plain values, which `among` takes back."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        lists = {name: value.tolist() for name, value in values.items() if hasattr(value, "tolist")}
        return values | lists | {"method": method_name(self.method)}

    @property
    def is_capped(self) -> bool:
        return self.max_gain is not None and self.max_gain < math.inf

    @property
    def adapts(self) -> bool:
        """Whether the method has settings to choose. FBP and networks are fixed maps."""
        return adapts(self.method)

    @property
    def has_gaps(self) -> bool:
        """Whether some values may be unmeasured, and so need not be finite."""
        return self.skips_nan or self.mask is not None

    def arranged(self, data: Array, layout: Layout, item_shape: Shape) -> Settings:
        """For the data as a batch. The mask is then of one item, and the deviations a batch."""
        mask, noise, deviations = self.mask, self.noise, None
        if mask is not None:
            given = as_tensor(mask, "the mask") != 0
            masks = _per_value(given, layout.values, item_shape)
            if masks is None or len(masks) > 1:
                raise InputError(f"the mask has shape {tuple(given.shape)}, the data {item_shape}")
            mask = masks[0]
        if noise is not None and not isinstance(noise, NoiseModel):
            noise = as_tensor(noise, "the noise", finite=False)
            deviations = _per_value(noise, layout.values, item_shape)
        if isinstance(noise, Tensor) and deviations is not None:
            if noise.shape == layout.batch_shape and noise.numel() > 1:
                raise InputError(
                    f"noise of shape {tuple(noise.shape)} could be a map or one for each item: add "
                    "a first axis to a map, or a last axis to the other"
                )
            noise = None
        return replace(
            self,
            mask=mask,
            noise=noise,
            deviations=deviations,
            skips_nan=self.skips_nan or bool(hidden_values(data).any()),
            white=self.white or white_level(data),
        )

    def of_item(self, index: int, count: int) -> Settings:
        """Of arranged settings, which may hold a value for each item, as a result does."""
        own = {
            name: _number(getattr(self, name), name, index, count)
            for name in ("noise", "weight", "scale", "nonnegative")
            if not isinstance(getattr(self, name), NoiseModel)
        }
        for name in ("noise", "weight", "scale"):
            if own.get(name) is not None:
                positive(own[name], f"the {name}", or_zero=name != "scale")
        return replace(self, deviations=self._deviations_of_item(index, count), **own)

    def _deviations_of_item(self, index: int, count: int) -> Tensor | None:
        if self.deviations is None:
            return None
        own = self.deviations[index % len(self.deviations)]
        is_positive = not own.is_complex() and (own > 0).all() and not own.isinf().all()
        if len(self.deviations) not in (1, count) or not is_positive:
            raise InputError("a map of the noise is positive, and has the data's shape")
        return own


def _per_value(array: Tensor, axes: Axes, item_shape: Shape) -> Tensor | None:
    """As (items, *item_shape), if the array is laid out as the data is, or as the operator's."""
    for candidate in (axes, Axes.last(len(item_shape))):
        if candidate.item_shape(array) == item_shape:
            return candidate.gather(array)[:, 0]
    return None


def _number(given: Array | None, name: str, index: int, count: int) -> Any:
    if given is None:
        return None
    values = (given.flatten() if isinstance(given, Tensor) else np.ravel(given)).tolist()
    if len(values) not in (1, count):
        raise InputError(f"{name} takes one value, or one for each of {count} items")
    return values[index % len(values)]
