from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from wellposed.noise import Noise
from wellposed.operators import Operator

if TYPE_CHECKING:
    from wellposed.instruments.generic import Generic


@dataclass(frozen=True)
class Model:
    """What was measured: for each item of a batch, y = operator(x) + its noise."""

    instrument: "Generic"
    operator: Operator  # the instrument's, under any mask that all items share
    noises: tuple[Noise, ...]
    typical: int | None = None  # of a volume's slices, the one whose settings they all get

    def item(self, index: int) -> "Model":
        return replace(self, noises=(self.noises[index],), typical=None)

    @property
    def noise_varies(self) -> bool:
        """Whether some item's noise differs from value to value."""
        return any(noise.spread is not None for noise in self.noises)

    @property
    def noise(self) -> Noise:
        """Of a model of one item."""
        (noise,) = self.noises
        return noise

    @cached_property
    def weighted_operator(self) -> Operator:
        """Of a model of one item: the operator that its method gets."""
        return self.noise.weighted(self.operator)
