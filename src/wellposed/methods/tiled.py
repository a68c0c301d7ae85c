"""Large photos, solved tile by tile in bounded memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
import torch
from torch import Tensor

from wellposed import progress
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.operators import Blur, Operator
from wellposed.operators.weighted import unweighted
from wellposed.operators.windows import Window, is_photo, windows_of
from wellposed.solvers import Solution

LARGEST_WHOLE = 2**23  # values in one item
TILE = 768  # pixels along a side, unless the PSF needs more


class Tiled(Reconstructor):
    """Overlapping tiles, each with an open boundary, blended. It returns the frame.

    A pixel of the data lies in at most four tiles, so the gain doubles.
    """

    TILES_IN_OVERLAPS = 6  # the least width of a tile

    def __init__(self, A: Operator, build: Callable[[Operator], Reconstructor]) -> None:
        super().__init__(A)
        blur = unweighted(A)
        self.overlap = 48 + (2 * max(blur.psf.shape) if isinstance(blur, Blur) else 0)
        self.windows: list[Window] = list(product(*(self._spans(n) for n in A.data_shape)))  # type: ignore[arg-type]
        operators = windows_of(A, self.windows)
        built = {operator: build(operator) for operator in dict.fromkeys(operators)}
        self.parts = [built[operator] for operator in operators]

    @staticmethod
    def needed(A: Operator, channels: int) -> bool:
        return is_photo(A) and channels * math.prod(A.data_shape) > LARGEST_WHOLE

    def _spans(self, length: int) -> list[slice]:
        step = max(TILE, self.TILES_IN_OVERLAPS * self.overlap) - self.overlap
        count = max(1, math.ceil((length - self.overlap) / step))
        size = math.ceil((length + (count - 1) * self.overlap) / count)
        return [
            slice(k, k + size) for k in np.linspace(0, length - size, count).round().astype(int)
        ]

    def _ramp(self, span: slice, length: int) -> Tensor:
        """Zero over the outer quarter of an overlap, where the tile's own edge is felt."""
        at, far = torch.arange(span.start, span.stop), 2 * self.overlap
        inside = torch.minimum(
            at - (span.start or -far), span.stop + far * (span.stop == length) - 1 - at
        )
        return (2 * inside / self.overlap - 0.5).clamp(0, 1)

    def view(self, x: Tensor) -> Tensor:
        blur = unweighted(self.operator)
        return blur.frame(x) if isinstance(blur, Blur) else x

    def _tiles(self, y: Tensor, slack: bool) -> Iterator[tuple[Solution, Tensor]]:
        with progress.bar("tiles") as show:
            for done, (part, window) in enumerate(zip(self.parts, self.windows, strict=True)):
                show(done / len(self.parts))
                data = y[..., *window].contiguous()
                solution, bound = (
                    part.solve_with_slack(data)
                    if slack
                    else (part.solve(data), torch.zeros(len(y)))
                )
                yield replace(solution, x=part.view(solution.x)), bound

    def _blend(self, y: Tensor, slack: bool) -> tuple[Solution, Tensor]:
        A, records, squares = self.operator, [], torch.zeros(len(y), dtype=torch.float64)
        x, total = torch.zeros_like(y), y.new_zeros(A.data_shape)
        for window, (tile, bound) in zip(self.windows, self._tiles(y, slack), strict=True):
            share = torch.outer(*map(self._ramp, window, A.data_shape)).to(y)
            x[..., *window] += share * tile.x
            total[window] += share
            records.append((tile.iterations, tile.residual, tile.converged))
            squares += bound.square()
        iterations, residual, converged = map(torch.stack, zip(*records, strict=True))
        blur = unweighted(A)
        x = blur.scene(x.div_(total)) if isinstance(blur, Blur) else x.div_(total)
        return Solution(x, iterations.amax(0), residual.amax(0), converged.all(0)), squares.sqrt()

    def solve(self, y: Tensor) -> Solution:
        return self._blend(y, slack=False)[0]

    def solve_with_slack(self, y: Tensor) -> tuple[Solution, Tensor]:
        return self._blend(y, slack=True)

    @cached_property
    def certificate(self) -> Certificate | None:
        tile = Certificate.weakest([part.certificate for part in self.parts])
        return tile and replace(
            tile,
            gain=2 * tile.gain * self.operator.norm / self.parts[0].operator.norm,
            measured_gain=None,
            reason=f"overlapping tiles at most double the gain of one, where {tile.reason}",
        )
