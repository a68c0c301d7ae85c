import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from wellposed.choices.conditions import Conditions
from wellposed.choices.methods import Method, method_name

FLAT_NOTE = "Total variation predicted held-out views better than the learned prior, and was used."


@dataclass(frozen=True)
class Plan:
    """Every setting of one item's method, as given or chosen. Tiles and slices share one.

    A setting that the method does not have is None.
    """

    method: Method
    noise: float
    conditions: Conditions | None = None  # that the prior is adapted to
    # A color picture's planes may each have their own prior. `conditions` are then the first's.
    colors: list[list[float]] | None = None  # from channels to planes
    tints: tuple[Conditions, ...] = ()  # of the other planes
    tint_strengths: tuple[float, ...] = ()  # their weights, over what the first's implies
    weight: float | None = None
    scale: float | None = None
    is_flat: bool = False  # whether total variation takes the place of the learned prior
    psf_error: float = 1  # times the noise: what a stack's PSF leaves unexplained
    relief: float = 0  # the power of the scene's flatness, by which the prior yields along edges
    nonnegative: bool = False
    above_floor: bool = False  # whether the image stays above the sky, where one was found
    max_gain: float | None = None  # of one solve: tiles and Bregman steps each have their share
    anchor: complex = 0  # the level that a cap shrinks toward
    ceiling: float | None = None  # on the data term's curvature: see `Tempered`
    haze: float = 0  # that such a data term takes from the data
    tolerance: float | None = None  # None: the regularizer's own
    # The certificate's floor, over the root of the number of values that a channel has.
    floor: float = math.inf
    solver: str = "fast"
    bregman_steps: int = 0
    tiled: bool = False  # whether it is solved in tiles, or in slabs
    filter_weight: float | None = None  # of a Wiener filter, after which the prior only denoises
    start: Plan | None = None  # of the convex solve that a prior which is not convex starts from
    white: float = 1  # the value of white in the data, for a network

    @property
    def notes(self) -> tuple[str, ...]:
        error = f"The PSF errs by {self.psf_error:.2g} times the noise, so the prior is stronger."
        return (FLAT_NOTE,) * self.is_flat + (error,) * (self.psf_error >= 1.5)

    def strengthened(self, factors: Sequence[float] | np.ndarray) -> Plan:
        """With the weight of each plane times its factor. The start of a descent follows."""
        assert self.weight is not None
        first, *others = map(float, factors)
        return replace(
            self,
            weight=self.weight * first,
            tint_strengths=tuple(factor / first for factor in others),
            start=self.start and self.start.strengthened(factors),
        )

    def to_json(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)} | {
            "method": method_name(self.method),
            "anchor": [self.anchor.real, self.anchor.imag],
            "conditions": self.conditions and asdict(self.conditions),
            "tints": [asdict(each) for each in self.tints],
            "start": self.start and self.start.to_json(),
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Plan:
        conditions = values["conditions"] and Conditions(**values["conditions"])
        start = values["start"] and cls.from_json(values["start"])
        real, imaginary = values["anchor"]
        anchor = complex(real, imaginary) if imaginary else real
        tints = tuple(Conditions(**each) for each in values["tints"])
        plan = replace(cls(**values), anchor=anchor, conditions=conditions, start=start)
        return replace(plan, tints=tints, tint_strengths=tuple(plan.tint_strengths))
