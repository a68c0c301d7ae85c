import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from wellposed import progress
from wellposed.arrays import Map
from wellposed.chunks import Chunks
from wellposed.errors import InputError
from wellposed.layout import Layout
from wellposed.methods.base import Reconstructor, data_batch, framed
from wellposed.methods.certificate import Certificate
from wellposed.methods.rounding import HEADROOM, rounding
from wellposed.noise import Noise
from wellposed.operators import Operator
from wellposed.solvers import Callback, Solution
from wellposed.solvers.solution import lasting

# Solved at once. On a CPU, larger batches only leave the cache.
CHUNK_PIXELS, DEVICE_CHUNK_PIXELS = 2**18, 2**23


class Frozen(Reconstructor):
    """What a one-call function chose, for data laid out as the caller's was.

    It whitens each item for its noise, solves it with its part, and crops the image. `parts` and
    `noises` each hold one for all items, or one for each item of the layout's batch.
    """

    def __init__(
        self,
        A: Operator,
        layout: Layout,
        parts: Sequence[Reconstructor],
        noises: Sequence[Noise],
        crop: Map,
    ) -> None:
        super().__init__(A)
        self.layout, self.crop = layout, crop
        self.parts, self.noises = list(parts), list(noises)
        self.is_per_item = len(parts) > 1 or len(noises) > 1

    @property
    def item_ndim(self) -> int:
        """Where items have settings of their own, only the whole batch is data for this method."""
        if not self.is_per_item:
            return super().item_ndim
        return len(self.layout.batch_shape) + len(self.layout.data.own)

    def view(self, x: Tensor) -> Tensor:
        return self.crop(x)

    def to_batch(self, y: Tensor) -> Tensor:
        batch = data_batch(self.operator, self.layout, y)
        if batch.shape[1] != self.layout.channels:
            raise InputError(
                f"this method takes {self.layout.channels} channels in axis "
                f"{self.layout.data.channel}, not {batch.shape[1]}: put a batch's axes first"
            )
        chosen, given = self.layout.batch_shape, self.layout.data.batch_shape(y)
        count, repeats_batch = math.prod(chosen), given[len(given) - len(chosen) :] == chosen
        if self.is_per_item and len(batch) != count and not repeats_batch:
            raise InputError(
                f"this method's settings were chosen item by item for a batch of {count}, not "
                f"{len(batch)}: use one of method.parts on other data"
            )
        return batch

    def item(self, index: int) -> tuple[Reconstructor, Noise]:
        return self.parts[index % len(self.parts)], self.noises[index % len(self.noises)]

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        callback = lasting(callback)

        def solve_chunk(chunk: slice) -> Solution:
            part = self.item(chunk.start)[0]
            noises = [self.item(index)[1] for index in range(len(y))[chunk]]
            items = [
                n.whiten(self.operator, v[None]) for n, v in zip(noises, y[chunk], strict=True)
            ]
            guess = None if start is None else _raised(start[chunk], noises, -1)
            watch = callback and (lambda x: callback(_raised(x, noises)))
            with progress.bar(f"item {chunk.start + 1} of {len(y)}") as show:
                show(chunk.start / len(y))
                data = items[0] if len(items) == 1 else torch.cat(items)
                solution = framed(part, part.solve(data, guess, watch, with_slack=with_slack))
            x = _raised(solution.x, noises)
            if solution.slack is not None and any(noise.alters_data for noise in noises):
                # Whitening rounds the data twice, and adding what was set aside rounds the image.
                gain = part.certificate.gain / part.operator.norm if part.certificate else math.inf
                error = (gain * rounding(data, 2)).nan_to_num(0, math.inf) + rounding(x, 2)
                solution = solution.loosened(error).within(HEADROOM * part.allowed_slack)
            if any(noise.padding is not None for noise in noises):
                x = torch.stack(list(map(_with_padding, noises, x, y[chunk], strict=True)))
            return replace(solution, x=x)

        return Solution.joined(list(Chunks(self._chunk_size(y)).map(solve_chunk, len(y))))

    def _chunk_size(self, y: Tensor) -> int:
        if len(self.parts) > 1:
            return 1
        pixels = CHUNK_PIXELS if y.is_cpu else DEVICE_CHUNK_PIXELS
        fitting = pixels // (self.operator.image_space.pixels * y.shape[1])
        return max(fitting, self.parts[0].together)

    @property
    def certificate(self) -> Certificate | None:
        """Of the whole batch that it was made for, and so of each item too."""
        count = math.prod(self.layout.batch_shape)
        return Certificate.joined([self.certificate_of(index) for index in range(count)])

    def certificate_of(self, index: int) -> Certificate | None:
        part, noise = self.item(index)
        if (proof := part.certificate) is None:
            return None
        proof = replace(proof, floor=HEADROOM * proof.floor)
        if noise.padding is not None:  # which passes through unchanged, and unweighted
            gain = max(proof.gain, round(self.operator.norm, 9))
            proof = replace(proof, gain=gain, measured_gain=None)
        elif noise.weights is not None:
            proof = replace(proof, norm="weighted")
        return proof if noise.fill is None else replace(proof, norm="filled")

    def filled(self, y: Tensor) -> Tensor:
        """A batch of data as a certificate in the filled norm measures it: one vector of its
        values after filling, and of its padding."""
        parts = []
        for index, item in enumerate(y.split(1)):
            noise = self.item(index)[1]
            parts.append(noise.whiten(self.operator, item).flatten())
            if noise.padding is not None:
                parts.append(item[..., noise.padding].flatten())
        return torch.cat(parts)


def _with_padding(noise: Noise, x: Tensor, y: Tensor) -> Tensor:
    return x if noise.padding is None else torch.where(noise.padding.to(y.device), y, x)


def _raised(x: Tensor, noises: list[Noise], sign: int = 1) -> Tensor:
    """Each item plus what was set aside of it."""
    if not any(noise.background or noise.obstacle is not None for noise in noises):
        return x
    pairs = zip(x, noises, strict=True)
    return torch.stack([item + sign * noise.set_aside(item) for item, noise in pairs])
