"""From the data and the user's options to one fixed method."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from torch import Tensor

from wellposed.arrays import Array
from wellposed.choices.conditions import Conditions, measure, measurements
from wellposed.choices.methods import Request, bregman_steps, builder, takes_weights, with_bregman
from wellposed.choices.noise import allows_nonnegative, estimate_noise
from wellposed.choices.prior import Learned
from wellposed.errors import InputError, positive
from wellposed.methods.base import Reconstructor
from wellposed.methods.descent import GradientDescent
from wellposed.methods.network import Network
from wellposed.methods.tiled import Tiled
from wellposed.operators import Blur, Operator, Weighted
from wellposed.operators.weighted import unweighted
from wellposed.operators.windows import is_photo


class Options(TypedDict, total=False):
    """What all four one-call functions take. Whatever is left out, or None, is chosen."""

    method: str | Path | Learned | Network  # a method's name ("convex"), or a model or its file
    noise: Array  # standard deviation in the data's units: one, or one for each value
    weight: float | None
    scale: float | None  # the intensity step that a learned prior takes for noise
    max_gain: float | None
    nonnegative: bool | None
    mask: Array  # of one item's data: non-zero where it was measured; or "nan"
    channel_axis: int | None
    tolerance: float | None
    bregman: bool  # add the residual back until it is as small as the noise
    solver: str  # "fast", or the paper's "gradient-descent"


@dataclass(frozen=True)
class Study:
    """All that is learned from the data. Slices, tiles and processes share one."""

    noise: float
    conditions: Conditions | None  # None if the method does not depend on them
    allows_nonnegative: bool
    anchor: float
    steps: int = 0  # of Bregman iteration

    @classmethod
    def of(cls, A: Operator, y: Tensor, options: Options, frame: bool = False) -> "Study":
        """For one item of data, (1, channels, *data_shape)."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        build, y, given = builder(options.get("method", "convex")), y.detach(), options.get("noise")
        noise = (
            estimate_noise(A, y) if given is None else positive(given, "the noise", or_zero=True)
        )
        # What a cap shrinks in a photo should go gray, not black.
        count = float(A.weights.sum()) if isinstance(A, Weighted) else measurements(A)
        anchor = float(y.sum()) / (count * y.shape[1] * A.norm) if is_photo(A) else 0
        adapts = takes_weights(options.get("method", "convex"))
        conditions = measure(A, y, noise) if adapts else None
        study = cls(noise, conditions, allows_nonnegative(A, y, noise), anchor)
        if not options.get("bregman"):
            return study
        if Tiled.needed(A, y.shape[1]):
            raise InputError("Bregman iteration is limited to 8 million values: crop the image")
        values = measurements(A) * y.shape[1] / (1 + A.complex_data)
        request = study._request(A, options, frame)
        return replace(study, steps=bregman_steps(build, request, y, noise * values**0.5))

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def described(cls, values: dict[str, Any]) -> "Study":
        conditions: Any = values["conditions"] and Conditions(**values["conditions"])
        return replace(cls(**values), conditions=conditions)

    def _request(self, A: Operator, options: Options, frame: bool) -> Request:
        if (scale := options.get("scale")) is not None:
            positive(scale, "the scale")
        return Request(
            A,
            self.conditions,
            self.allows_nonnegative,
            options.get("weight"),
            scale,
            options.get("max_gain"),
            options.get("nonnegative"),
            options.get("tolerance"),
            self.anchor,
            frame,
        )

    def method(
        self,
        A: Operator,
        options: Options,
        frame: bool = False,
        overhang: int = 0,
        channels: int = 1,
    ) -> Reconstructor:
        request = replace(self._request(A, options, frame), overhang=overhang)
        wants_scene = A.data_shape != A.image_shape and not frame
        if wants_scene or self.conditions is None or not Tiled.needed(A, channels):
            return self._built(request, options)

        least_gain = 2.1 if isinstance(unweighted(A), Blur) else 2
        if request.max_gain is not None and request.max_gain < least_gain:
            return self._built(request, options)  # half of that gain would dim the image

        def tile(B: Operator) -> Reconstructor:
            each = request.max_gain and request.max_gain / 2 * B.norm / A.norm
            return self._built(replace(request, A=B, max_gain=each, frame=True), options)

        return Tiled(A, tile)

    def _built(self, request: Request, options: Options) -> Reconstructor:
        build, solver = builder(options.get("method", "convex")), options.get("solver", "fast")
        if solver not in ("fast", "gradient-descent"):
            raise InputError(f"the solver is fast or gradient-descent, not {solver!r}")
        if solver == "fast":
            return with_bregman(build, request, self.steps) if self.steps else build(request)
        if self.steps or request.max_gain is not None:
            raise InputError("Bregman iteration and a maximum gain need the fast solver")
        return GradientDescent(build(replace(request, iterated=True)))


def choose(A: Operator, y: Tensor, options: Options, frame: bool = False) -> Reconstructor:
    """The method for one item of data, (1, channels, *data_shape)."""
    return Study.of(A, y, options, frame).method(A, options, frame, channels=y.shape[1])
