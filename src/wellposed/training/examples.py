"""Targets beside rough reconstructions: what critics and networks learn from."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from wellposed import progress
from wellposed.arrays import Map, Shape, magnitude, seeded
from wellposed.errors import InputError
from wellposed.noise.picture import NoiseModel, level_of
from wellposed.operators import Operator
from wellposed.training.patches import Patches, fingerprint, simulate

POOL_PIXELS = 2**24  # computed once, and then cut into patches
CHUNK_PIXELS = 2**18


class Examples:
    """Patches of targets and of front(y), divided by `scale`: by default, the targets' peak.

    The targets are the clean images, or what a `teacher` makes of y. The data y is simulated
    unless it is `measured`: then a teacher needs no images, and a critic draws the two apart.
    """

    def __init__(
        self,
        A: Operator,
        images: Sequence[Tensor],
        noise: float | NoiseModel,
        front: Map,
        patch: Shape,
        draws: int,
        *,
        measured: Tensor | None = None,
        teacher: Map | None = None,
        scale: float | None = None,
    ) -> None:
        """`draws` is how many patches training will take, which bounds the simulation."""
        self.A, self.noise, self.patch, generator = A, noise, patch, seeded(0)
        self.settings = {"operator": A.describe(), "noise": level_of(noise), "patch": list(patch)}
        self.settings["measured"] = None if measured is None else fingerprint([measured])
        if teacher is not None and measured is not None:
            if len(measured) < 2:
                raise InputError("training needs two measurements or more: one is held out")
            y = measured[torch.arange(len(measured)) % 16 > 0]
            self.validation_data = measured[::16][:8]
            self.validation_images = _mapped(teacher, self.validation_data)
        else:
            self.whole = Patches(images, A.image_shape)
            self.settings["images"] = self.whole.fingerprint
            self.validation_images = self.whole.validation
            self.validation_data = simulate(A, self.whole.validation, noise, generator)
            targets = self.whole.batch(min(POOL_PIXELS, draws * patch[0] * patch[1]), generator)
            y = simulate(A, targets, noise, generator) if measured is None else measured
        self.peak = float(magnitude(self.validation_images).max())
        self.scale = scale or self.peak
        self.rough = lambda y: _mapped(front, y / self.scale)
        self.inputs = self.rough(y)
        self.targets = (targets if teacher is None else _mapped(teacher, y)) / self.scale
        if A.has_margin and self.targets.shape[-2:] != self.inputs.shape[-2:]:
            self.targets = A.frame(self.targets)
        self.paired = measured is None or teacher is not None
        # A network must see a lopsided blur the right way up.
        self.pools = []
        if not self.paired:
            self.pools = [self._cut(self.targets), self._cut(self.inputs)]
        elif self.inputs.shape == self.targets.shape and patch != A.image_shape:
            self.pools = [self._cut(self.targets, self.inputs)]

    def _cut(self, *layers: Tensor) -> Patches:
        shape = tuple(map(min, self.patch, layers[0].shape[-2:], strict=True))
        return Patches(list(torch.cat(layers, 1)), shape, hold_out=False, upright=True)

    @cached_property
    def validation(self) -> tuple[Tensor, ...]:
        """Held-out patches, as `batch` gives them."""
        held_out = self._cut(self.validation_images / self.scale, self.rough(self.validation_data))
        return held_out.batch(60_000, seeded(1)).chunk(2, 1)

    def batch(self, count: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        """Targets and inputs, each (count, 1, ...)."""
        if not self.pools:
            chosen = torch.randint(len(self.inputs), (count,), generator=generator)
            return self.targets[chosen], self.inputs[chosen]
        drawn = [
            pool.batch(count * pool.shape[0] * pool.shape[1], generator) for pool in self.pools
        ]
        return torch.cat(drawn, 1).chunk(2, 1)


@torch.no_grad()
def _mapped(function: Map, y: Tensor) -> Tensor:
    chunks, results = y.split(max(1, CHUNK_PIXELS // y[0].numel())), []
    with progress.bar("preparing") as show:
        for chunk in chunks:
            results.append(function(chunk))
            show(len(results) / len(chunks))
    return torch.cat(results)
