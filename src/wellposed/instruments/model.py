from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from wellposed.noise import Noise
from wellposed.operators import Operator

if TYPE_CHECKING:
    from wellposed.instruments.generic import Generic


@dataclass(frozen=True)
class Model:
    """What was measured: for each item of a batch, y = operator(x) + its noise."""

    instrument: Generic
    operator: Operator  # the instrument's, under any mask that all items share
    noises: tuple[Noise, ...]
    typical: int | None = None  # of a volume's slices, the one whose settings they all get
    operators: tuple[Operator, ...] = ()  # of each item, as they may differ a little from that one

    def item(self, index: int) -> Model:
        A = self.operators[index] if self.operators else self.operator
        return Model(self.instrument, A, (self.noises[index],))

    @property
    def shares_operator(self) -> bool:
        """Whether all items have the same one."""
        return len({id(A.unweighted) for A in self.operators}) <= 1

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
