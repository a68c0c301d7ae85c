from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from wellposed import progress
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor, data_batch
from wellposed.methods.certificate import Certificate
from wellposed.operators import Operator, Weighted
from wellposed.solvers import Solution

CHUNK_PIXELS = 2**18  # solved at once: larger batches only leave the cache


def less(y: Tensor, background: float, A: Operator) -> Tensor:
    """The data without its background, still zero where nothing was measured."""
    if not background:
        return y
    return A.weigh(y - background) if isinstance(A, Weighted) else y - background


class Frozen(Reconstructor):
    """What a one-call function chose, for data laid out as the caller's was.

    `parts` holds one method for all items, or one for each. The image keeps the `background`,
    and is non-negative above it. `volume` data is (views, slices, bins).
    """

    def __init__(
        self,
        parts: Sequence[Reconstructor],
        channel_axis: int | None = None,
        background: float = 0,
        volume: bool = False,
    ) -> None:
        super().__init__(parts[0].operator)
        self.parts, self.channel_axis = list(parts), channel_axis
        self.background, self.volume = background, volume

    def view(self, x: Tensor) -> Tensor:
        return self.parts[0].view(x)

    def to_batch(self, y: Tensor) -> Tensor:
        return data_batch(self.operator, y.movedim(-3, -2) if self.volume else y, self.channel_axis)

    def from_batch(self, x: Tensor, y: Tensor) -> Tensor:
        if self.channel_axis is None:
            return super().from_batch(x, y.movedim(-3, -2) if self.volume else y)
        rank = len(self.operator.data_shape)
        x = super().from_batch(x, y.movedim(self.channel_axis, -rank - 1))
        leading = self.channel_axis % y.ndim < y.ndim - rank
        return x.movedim(y.ndim - rank - 1, self.channel_axis if leading or rank == 2 else -1)

    def pieces(self, y: Tensor) -> Iterator[tuple[Reconstructor, Tensor]]:
        """Each method with its share of the batch, less the background."""
        if len(self.parts) > 1 and len(y) != len(self.parts):
            raise InputError(
                f"this method's settings were chosen item by item for a batch of "
                f"{len(self.parts)}, not {len(y)}: use one of method.parts on other data"
            )
        rows, columns = self.operator.image_shape
        size = 1 if len(self.parts) > 1 else max(1, CHUNK_PIXELS // (rows * columns * y.shape[1]))
        chunks = y.split(size)
        for index, chunk in enumerate(chunks):
            with progress.bar(f"part {index + 1} of {len(chunks)}") as show:
                show(index / len(chunks))
                yield (
                    self.parts[index % len(self.parts)],
                    less(chunk, self.background, self.operator),
                )

    def solve(self, y: Tensor) -> Solution:
        return self._joined([part.solve(chunk) for part, chunk in self.pieces(y)])

    def solve_with_slack(self, y: Tensor) -> tuple[Solution, Tensor]:
        solutions, slacks = zip(
            *(part.solve_with_slack(c) for part, c in self.pieces(y)), strict=True
        )
        return self._joined(solutions), torch.cat(slacks)

    def _joined(self, solutions: Sequence[Solution]) -> Solution:
        solution = Solution.joined(solutions)
        return replace(solution, x=solution.x + self.background)

    @property
    def certificate(self) -> Certificate | None:
        """The weakest of the parts'."""
        proved = [c for part in self.parts if (c := part.certificate)]
        if len(proved) < len(self.parts):
            return None
        measured = [c.measured_gain for c in proved if c.measured_gain is not None]
        weakest = max(proved, key=lambda c: c.gain)
        return replace(
            weakest, measured_gain=max(measured) if len(measured) == len(proved) else None
        )
