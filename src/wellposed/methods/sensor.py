"""What stands between a detector's values and an operator's data."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wellposed.arrays import as_tensor
from wellposed.operators import Operator, Weighted
from wellposed.operators.weighted import Whitened


@dataclass(frozen=True)
class Sensor:
    """The fixed map y -> weights·(y − background − stripes), for one item."""

    background: float = 0  # comes back in the image
    stripes: Tensor | None = None  # offsets in a sinogram
    weights: Tensor | None = None  # up to 1, and 0 where nothing was measured
    noise: float | None = None  # of the weighted data, if that is known
    spread: Tensor | None = None  # each value's own noise, as a multiple of that

    @property
    def plain(self) -> bool:
        return not self.background and self.stripes is None and self.weights is None

    def times(self, weights: Tensor) -> "Sensor":
        return replace(self, weights=weights if self.weights is None else self.weights * weights)

    def with_noise(self, deviations: Tensor, power: float) -> "Sensor":
        """Weights that fall as that power of each value's standard deviation."""
        weights = (deviations.min() / deviations) ** power
        noise = float((weights * deviations)[weights > 0].double().square().mean().sqrt())
        return replace(
            self.times(weights.float()), noise=noise, spread=(deviations / noise).float()
        )

    def operator(self, A: Operator) -> Operator:
        return A if self.weights is None else Whitened(A, self.weights)

    def __call__(self, y: Tensor, A: Operator) -> Tensor:
        """Data for `self.operator(A)`."""
        if self.background or self.stripes is not None:
            y = y - (self.background if self.stripes is None else self.stripes.to(y))
            y = A.weigh(y) if isinstance(A, Weighted) else y
        if self.weights is not None:
            weights = self.weights.to(y.device, y.dtype.to_real())
            y = torch.where(weights > 0, y, 0) * weights
        return as_tensor(y)
