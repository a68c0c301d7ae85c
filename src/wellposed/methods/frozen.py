from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from wellposed import progress
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor, data_batch
from wellposed.methods.certificate import Certificate
from wellposed.methods.sensor import Sensor
from wellposed.operators import Operator
from wellposed.solvers import Solution

# Solved at once. On a CPU, larger batches only leave the cache.
CHUNK_PIXELS, DEVICE_CHUNK_PIXELS = 2**18, 2**23


class Frozen(Reconstructor):
    """What a one-call function chose, for data laid out as the caller's was.

    `parts` and `sensors` each hold one for all items, or one for each. `volume` data is
    (views, slices, bins). `border` pixels all round are solved for, and not returned.
    """

    def __init__(
        self,
        A: Operator,
        parts: Sequence[Reconstructor],
        sensors: Sequence[Sensor],
        channel_axis: int | None = None,
        volume: bool = False,
        border: int = 0,
    ) -> None:
        super().__init__(A)
        self.parts, self.sensors, self.channel_axis = list(parts), list(sensors), channel_axis
        self.volume, self.border = volume, border

    def view(self, x: Tensor) -> Tensor:
        inside = slice(self.border, -self.border or None)
        return self.parts[0].view(x)[..., inside, inside]

    def to_batch(self, y: Tensor) -> Tensor:
        y = y.movedim(-3, -2) if self.volume else y
        return data_batch(self.operator, y, self.channel_axis, finite=False)

    def from_batch(self, x: Tensor, y: Tensor) -> Tensor:
        if self.channel_axis is None:
            return super().from_batch(x, y.movedim(-3, -2) if self.volume else y)
        rank = len(self.operator.data_shape)
        x = super().from_batch(x, y.movedim(self.channel_axis, -rank - 1))
        leading = self.channel_axis % y.ndim < y.ndim - rank
        return x.movedim(y.ndim - rank - 1, self.channel_axis if leading or rank == 2 else -1)

    def item(self, index: int) -> tuple[Reconstructor, Sensor]:
        return self.parts[index % len(self.parts)], self.sensors[index % len(self.sensors)]

    def _pieces(self, y: Tensor, slack: bool) -> Iterator[tuple[Solution, Tensor]]:
        """Solve in chunks, and halve them whenever the device runs out of memory."""
        if (chosen := max(len(self.parts), len(self.sensors))) > 1 and len(y) != chosen:
            raise InputError(
                f"this method's settings were chosen item by item for a batch of "
                f"{chosen}, not {len(y)}: use one of method.parts on other data"
            )
        rows, columns = self.operator.image_shape
        fitting = (CHUNK_PIXELS if y.is_cpu else DEVICE_CHUNK_PIXELS) // (
            rows * columns * y.shape[1]
        )
        size, done = 1 if len(self.parts) > 1 else max(fitting, self.parts[0].together), 0
        while done < len(y):
            items = range(done, min(done + size, len(y)))
            with progress.bar(f"item {done + 1} of {len(y)}") as show:
                show(done / len(y))
                try:
                    piece = self._piece(y, items, slack)
                except torch.OutOfMemoryError:
                    if (size := len(items) // 2) == 0:
                        raise
                    continue
            yield piece
            done = items.stop

    def _piece(self, y: Tensor, items: range, slack: bool) -> tuple[Solution, Tensor]:
        part, sensors = self.item(items[0])[0], [self.item(index)[1] for index in items]
        data = _joined(
            [sensor(y[i][None], self.operator) for i, sensor in zip(items, sensors, strict=True)]
        )
        solution, bound = (
            part.solve_with_slack(data) if slack else (part.solve(data), torch.zeros(0))
        )
        if any(backgrounds := [sensor.background for sensor in sensors]):
            solution = replace(
                solution, x=solution.x + solution.x.new_tensor(backgrounds).view(-1, 1, 1, 1)
            )
        return solution, bound

    def solve(self, y: Tensor) -> Solution:
        return Solution.joined([solution for solution, _ in self._pieces(y, slack=False)])

    def solve_with_slack(self, y: Tensor) -> tuple[Solution, Tensor]:
        solutions, slacks = zip(*self._pieces(y, slack=True), strict=True)
        return Solution.joined(solutions), torch.cat(slacks)

    @property
    def certificate(self) -> Certificate | None:
        weakest = Certificate.weakest([part.certificate for part in self.parts])
        if weakest and any(sensor.weights is not None for sensor in self.sensors):
            return replace(weakest, norm="weighted")
        return weakest


def _joined(items: list[Tensor]) -> Tensor:
    return items[0] if len(items) == 1 else torch.cat(items)
