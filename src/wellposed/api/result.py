from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any

import numpy as np
import torch

from wellposed.arrays import Array
from wellposed.choices.plan import Plan
from wellposed.instruments import Model
from wellposed.layout import Layout
from wellposed.methods.certificate import Certificate
from wellposed.methods.frozen import Frozen
from wellposed.noise import Noise
from wellposed.operators import Operator
from wellposed.solvers import Solution


@dataclass(frozen=True)
class Result:
    """An image, and every setting that made it, as given or chosen.

    Settings that were chosen for each item of a batch are arrays of the batch's shape. A setting
    that the method does not have is None. Where the noise varies over the data, `noise` is a
    map of it. Where the sky varies, `background` is its lowest level.
    """

    image: Array
    converged: bool
    iterations: int
    noise: float | np.ndarray
    weight: float | np.ndarray | None
    scale: float | np.ndarray | None
    nonnegative: bool | np.ndarray
    background: float | np.ndarray
    center: float | None
    psf: np.ndarray | None  # as it was used
    notes: tuple[str, ...]  # sentences that say what was found and corrected
    operator: Operator
    method: Frozen  # every choice frozen: method(y) is `image`
    certificate: Certificate | None
    model: Model = field(repr=False)
    plans: list[Plan] = field(repr=False)

    @classmethod
    def of(
        cls,
        image: Array,
        layout: Layout,
        model: Model,
        plans: list[Plan],
        method: Frozen,
        solution: Solution,
    ) -> "Result":
        def collect(values: list[Any]) -> Any:
            if len(plans) == 1 or values[0] is None:
                return values[0]
            return np.reshape(values, layout.batch_shape)

        noise = collect([plan.noise for plan in plans])
        if model.noise_varies:
            noise = _noise_map(model, layout)
        assert solution.slack is not None
        certificate = method.certificate
        return cls(
            image=image,
            converged=bool(solution.converged.all()),
            iterations=int(solution.iterations.max()),
            noise=noise,
            weight=collect([plan.weight for plan in plans]),
            scale=collect([plan.scale for plan in plans]),
            nonnegative=collect([plan.nonnegative for plan in plans]),
            background=collect([_background(*pair) for pair in zip(model.noises, cycle(plans))]),
            psf=model.instrument.psf,
            notes=_notes(model),
            center=model.instrument.center,
            operator=model.operator,
            method=method,
            certificate=certificate and replace(certificate, slack=float(solution.slack.norm())),
            model=model,
            plans=plans,
        )


def _background(noise: Noise, plan: Plan) -> float:
    if noise.sky is None or not plan.above_floor:
        return noise.background
    lowest = float(noise.sky.floor.min())
    return noise.background + (max(lowest, 0) if plan.nonnegative else lowest)


def _notes(model: Model) -> tuple[str, ...]:
    own = [
        f"Item {index}: {note}" if len(model.noises) > 1 else note
        for index, noise in enumerate(model.noises)
        for note in noise.notes
    ]
    return (*model.instrument.notes, *own)


def _noise_map(model: Model, layout: Layout) -> np.ndarray:
    even = torch.ones(model.operator.data_shape, device="cpu")
    maps = [(n.level or 0) * (even if n.spread is None else n.spread.cpu()) for n in model.noises]
    return layout.values.scatter(torch.stack(maps)[:, None], layout.batch_shape).numpy()
