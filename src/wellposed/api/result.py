from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.api.verdict import Verdict, overall
from wellposed.arrays import Array, as_tensor
from wellposed.choices.plan import Plan
from wellposed.errors import InputError
from wellposed.instruments import Model
from wellposed.io.scans import Scan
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
    misfit: float | np.ndarray  # the residual's root mean square over the noise
    fits: bool  # False if the result does not explain the data, and is not to be trusted
    verdict: str  # the same in a sentence, with the likely cause
    noise: float | np.ndarray
    weight: float | np.ndarray | None
    scale: float | np.ndarray | None
    nonnegative: bool | np.ndarray
    background: float | np.ndarray
    center: float | np.ndarray | None  # in the detector's middle row
    center_error: float | None  # the standard error of a center that was found
    tilt: float | None
    repaired: int  # values that were left out as faulty
    psf: np.ndarray | None  # as it was used
    notes: tuple[str, ...]  # sentences that say what was found and corrected
    operator: Operator
    method: Frozen  # every choice frozen: method(y) is `image`
    certificate: Certificate | None  # None also if the solve did not converge
    model: Model = field(repr=False)
    plans: list[Plan] = field(repr=False)
    verdicts: list[Verdict] = field(repr=False)  # of each item
    certificates: list[Certificate | None] = field(repr=False)  # of each item
    uncropped: Tensor = field(repr=False)  # the images as (batch, channels, ...)

    def batch_of(self, data: Array | Scan) -> Tensor:
        """The data that this came from, as (batch, channels, ...)."""
        array = as_tensor(data.projections if isinstance(data, Scan) else data, finite=False)
        batch = self.method.to_batch(array.detach()).to(self.uncropped.device)
        if len(batch) != len(self.uncropped):
            raise InputError(f"the result is of {len(self.uncropped)} items, the data {len(batch)}")
        return batch

    @classmethod
    def of(
        cls,
        image: Array,
        layout: Layout,
        model: Model,
        plans: list[Plan],
        method: Frozen,
        solution: Solution,
        verdicts: list[Verdict],
    ) -> Result:
        def collect(values: list[Any]) -> Any:
            if len(values) == 1 or values[0] is None:
                return values[0]
            return np.reshape(values, layout.batch_shape)

        noise = collect([plan.noise for plan in plans])
        if model.noise_varies:
            noise = _noise_map(model, layout)
        worst = overall(verdicts)
        certificates = [_certificate(method, model, solution, k) for k in range(len(solution.x))]
        return cls(
            image=image,
            converged=bool(solution.converged.all()),
            iterations=int(solution.iterations.max()),
            misfit=collect([each.misfit for each in verdicts]),
            fits=worst.fits,
            verdict=worst.sentence,
            noise=noise,
            weight=collect([plan.weight for plan in plans]),
            scale=collect([plan.scale for plan in plans]),
            nonnegative=collect([plan.nonnegative for plan in plans]),
            background=collect(
                [_background(*pair) for pair in zip(model.noises, plans, strict=False)]
            ),
            psf=model.instrument.psf,
            notes=(
                *model.instrument.notes,
                *gathered([noise.notes for noise in model.noises]),
                *gathered([plan.notes for plan in plans]),
            ),
            center=collect(model.instrument.axis.centers),
            center_error=model.instrument.axis.error,
            tilt=model.instrument.axis.tilt,
            repaired=sum(noise.repaired for noise in model.noises),
            operator=model.operator,
            method=method,
            certificate=Certificate.joined(certificates),
            model=model,
            plans=plans,
            verdicts=verdicts,
            certificates=certificates,
            uncropped=solution.x,
        )


def _certificate(
    method: Frozen, model: Model, solution: Solution, index: int
) -> Certificate | None:
    """One item's, with what puts it into the units of its data."""
    if (proof := method.certificate_of(index)) is None or not solution.converged[index]:
        return None
    assert solution.slack is not None
    item = model.item(index)
    return replace(
        proof,
        slack=float(solution.slack[index]),
        operator_norm=item.operator.norm,
        data_size=solution.x.shape[1] * item.operator.value_count,
        image_size=method.view(solution.x[index]).numel(),
        noise=item.noise.level or 0,
    )


def _background(noise: Noise, plan: Plan) -> float:
    if noise.sky is None or not plan.above_floor:
        return noise.background
    lowest = float(noise.sky.floor.min())
    return noise.background + (max(lowest, 0) if plan.nonnegative else lowest)


def gathered(notes: Sequence[Sequence[str]]) -> list[str]:
    """The notes of several images, each said once, with the images that it holds for."""
    holders: dict[str, list[int]] = {}
    for number, own in enumerate(notes, 1):
        for note in own:
            holders.setdefault(note, []).append(number)

    def place(numbers: list[int]) -> str:
        if len(numbers) == len(notes):
            return ""
        which = f"Image {numbers[0]}" if len(numbers) == 1 else f"In {len(numbers)}"
        return f"{which} of {len(notes)}: "

    return [place(numbers) + note for note, numbers in holders.items()]


def _noise_map(model: Model, layout: Layout) -> np.ndarray:
    even = torch.ones(model.operator.data_shape, device="cpu")
    maps = [(n.level or 0) * (even if n.spread is None else n.spread.cpu()) for n in model.noises]
    return layout.values.scatter(torch.stack(maps)[:, None], layout.batch_shape).numpy()
