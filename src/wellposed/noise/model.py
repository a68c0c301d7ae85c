from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wellposed.arrays import checked_finite, white_noise
from wellposed.operators import Operator, Weighted


@dataclass(frozen=True)
class Noise:
    """What one item's data holds besides Ax: y = Ax + offsets + level·spread·(white noise).

    Methods minimize the data term ½‖weights·(Ax − y + offsets)‖². They get it as the operator
    `weighted(A)` and the data `whiten(A, y)`. Tensors have the data's shape, without channels.
    """

    level: float | None = None  # the whitened data's standard deviation; None until it is found
    spread: Tensor | None = None  # each value's own standard deviation, as a multiple of that
    weights: Tensor | None = None  # up to 1, and 0 where nothing was measured
    offsets: Tensor | float | None = None  # such as the stripes of a sinogram
    background: float = 0  # a constant image that is among the offsets, and stays in the result

    @property
    def alters_data(self) -> bool:
        return self.offsets is not None or self.weights is not None

    def times(self, weights: Tensor) -> "Noise":
        """With further weights."""
        if self.weights is not None:
            weights = self.weights * weights.to(self.weights.device)
        return replace(self, weights=weights)

    def with_deviations(self, deviations: Tensor, power: float) -> "Noise":
        """With these standard deviations, and weights that fall as that power of them."""
        weights = (deviations.min() / deviations) ** power
        whitened = (weights * deviations)[(weights > 0) & deviations.isfinite()]
        level = float(whitened.double().square().mean().sqrt())
        noise = self.times(weights.float()) if power else self
        return replace(noise, level=level, spread=(deviations / level).float())

    def above(self, background: float, transmission: float = 1) -> "Noise":
        """On a constant image, of which the operator passes the share `transmission`."""
        return replace(self, background=background, offsets=background * transmission or None)

    def weighted(self, A: Operator) -> Operator:
        return A if self.weights is None else Weighted.keeping_norm(A, self.weights)

    def measured(self, A: Operator) -> Tensor | None:
        """Where the data counts, under these weights and A's own. None if it counts everywhere."""
        if self.weights is None:
            return A.measured_mask
        return A.weigh(self.weights) != 0

    def whiten(self, A: Operator, y: Tensor) -> Tensor:
        """The data of `weighted(A)`. What counts must be finite."""
        y = A.fill_unmeasured(A.as_data(y))
        if self.offsets is not None:
            y = y - A.weigh(torch.as_tensor(self.offsets, dtype=y.dtype, device=y.device))
        if self.weights is not None:
            weights = self.weights.to(y.device, y.dtype.to_real())
            y = torch.where(weights > 0, y, 0) * weights
        return checked_finite(y)

    def sample(self, like: Tensor, generator: torch.Generator) -> Tensor:
        """A fresh draw of the random part, for data like this."""
        assert self.level is not None
        noise = self.level * white_noise(like, generator)
        return (
            noise
            if self.spread is None
            else noise * self.spread.to(like.device).nan_to_num(posinf=0)
        )
