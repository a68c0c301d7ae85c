"""Large pictures, solved tile by tile in bounded memory."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
import torch
from torch import Tensor

from wellposed import distributed, progress
from wellposed.methods.base import Reconstructor, framed
from wellposed.methods.certificate import Certificate, round_up
from wellposed.methods.kept import is_keeping, kept
from wellposed.methods.rounding import HEADROOM, rounding
from wellposed.operators import Operator
from wellposed.operators.base import Window
from wellposed.solvers import Callback, Solution
from wellposed.solvers.solution import lasting
from wellposed.spaces import cut, outer

LARGEST_WHOLE = 2**23  # values in one item
# By rank, in pixels. Both grow if the PSF needs it.
TILE = {1: 2**19, 2: 768, 3: 192}
OVERLAP = {1: 48, 2: 48, 3: 24}
OVERLAPS_IN_A_TILE = 6  # at least


def needs_tiles(A: Operator, channels: int) -> bool:
    return A.is_local and channels * math.prod(A.data_shape) > LARGEST_WHOLE


class Tiling:
    """Overlapping windows that cover a local operator's data, and their operators."""

    def __init__(self, A: Operator) -> None:
        self.A, self.rank = A, A.image_space.rank
        reaches = A.margin_limit or [A.psf_width] * self.rank
        self.overlaps = [OVERLAP[self.rank] + 2 * min(n, A.psf_width) for n in reaches]
        spans = map(_spans, A.data_shape, self._sides(), self.overlaps, strict=True)
        self.windows: list[Window] = list(product(*spans))
        self.operators = A.windows(self.windows)

    @property
    def gain_factor(self) -> float:
        """The whole's gain over a tile's. A pixel lies in at most two tiles along each axis."""
        return 2 ** (self.rank / 2)

    @property
    def norm_ratio(self) -> float:
        """The whole operator's norm over a tile's, by which their gains are measured."""
        return self.A.norm / self.operators[0].norm

    def _sides(self) -> list[int]:
        """The longest. A PSF that is as deep as the stack wants blocks that are too."""
        if not self.A.margin_limit or self.rank != 3:
            return [max(TILE[self.rank], OVERLAPS_IN_A_TILE * n) for n in self.overlaps]
        depth = min(self.A.data_shape[0], TILE[3])
        across = math.isqrt(2 * LARGEST_WHOLE // depth)
        return [
            max(side, 4 * n) for side, n in zip((depth, across, across), self.overlaps, strict=True)
        ]

    def share(self, window: Window) -> Tensor:
        """How much each pixel of a tile counts in the blend."""
        return outer(list(map(_ramp, window, self.A.data_shape, self.overlaps, strict=True)))


def _spans(length: int, side: int, overlap: int) -> list[slice]:
    count = max(1, math.ceil((length - overlap) / (side - overlap)))
    size = math.ceil((length + (count - 1) * overlap) / count)
    starts = np.linspace(0, length - size, count).round().astype(int)
    return [slice(start, start + size) for start in starts]


def _ramp(span: slice, length: int, overlap: int) -> Tensor:
    """Zero over the outer quarter of an overlap, where the tile's own edge is felt."""
    # At the image's edge, there is no other tile to fade into.
    first = span.start if span.start > 0 else -2 * overlap
    last = span.stop - 1 if span.stop < length else length + 2 * overlap
    places = torch.arange(span.start, span.stop)
    inside = torch.minimum(places - first, last - places)
    return (2 * inside / overlap - 0.5).clamp(0, 1)


class Tiled(Reconstructor):
    """Each tile is solved with an open boundary by the method that `build` makes, and blended.

    `build` takes a tile's operator and its window. Tiles with one operator share one method,
    unless it `depends_on_window`.
    """

    frame = True

    def __init__(
        self,
        A: Operator,
        build: Callable[[Operator, Window], Reconstructor],
        depends_on_window: bool = False,
    ) -> None:
        super().__init__(A)
        self.tiling, self.parts = Tiling(A), []
        built: dict[Operator, Reconstructor] = {}
        for operator, window in zip(self.tiling.operators, self.tiling.windows, strict=True):
            if depends_on_window or operator not in built:
                built[operator] = build(operator, window)
            self.parts.append(built[operator])

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        callback = lasting(callback)

        def solve_tile(index: int) -> Solution:
            part, window = self.parts[index], self.tiling.windows[index]
            data = cut(y, window).contiguous()
            guess = None if start is None else cut(self.view(start), window)

            def solve() -> Solution:
                return framed(part, part.solve(data, guess, callback, with_slack=with_slack))

            own = part.as_variational()
            return kept(solve, data, (index, own and (own.weight, own.scale, own.floor)))

        if is_keeping() and distributed.count() > 1:
            with progress.bar("tiles") as show:
                for index in range(distributed.rank(), len(self.parts), distributed.count()):
                    show(index / len(self.parts))
                    solve_tile(index)
            distributed.wait()

        x, total = torch.zeros_like(y), y.new_zeros(self.operator.data_shape)
        explained = torch.zeros_like(y) if self.operator.margin_limit else None
        records = []  # without their own images, which would fill the memory
        with progress.bar("tiles") as show:
            for index, window in enumerate(self.tiling.windows):
                show(index / len(self.parts))
                tile, share = solve_tile(index), self.tiling.share(window).to(y)
                cut(x, window).add_(share * tile.x)
                if explained is not None and tile.explained is not None:
                    cut(explained, window).add_(share * tile.explained)
                total[window] += share
                records.append(replace(tile, x=x, explained=None))
        blend = Solution.of_parts(x.div_(total), records)
        if explained is not None:
            blend = replace(blend, explained=explained.div_(total))
        if blend.slack is None:
            return blend
        # A share is rounded, multiplied, added twice for each tile of a pixel, and divided by.
        return blend.loosened(rounding(x, 4 + 2 * 2**self.tiling.rank)).within(self.allowed_slack)

    @cached_property
    def certificate(self) -> Certificate | None:
        tile = Certificate.joined([part.certificate for part in self.parts])
        factor = self.tiling.gain_factor
        return tile and replace(
            tile,
            gain=factor * tile.gain * self.tiling.norm_ratio,
            floor=HEADROOM * tile.floor / factor,
            measured_gain=None,
            reason=f"overlapping tiles multiply the gain of one by at most {round_up(factor)}, "
            f"where {tile.reason}",
        )
