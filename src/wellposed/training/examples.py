"""Clean images beside their rough reconstructions: what critics and networks learn from."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wellposed.arrays import Shape, magnitude, seeded
from wellposed.methods.pseudo_inverse import PseudoInverse
from wellposed.operators import Operator, Projection
from wellposed.training.patches import Patches, simulate

POOL_PIXELS = 2**24  # simulated once, and then cut into patches


class Examples:
    """Patches of clean images and of A†y, divided by `scale`, the clean images' peak.

    Simulated data gives pairs. With `measured` data, the two are drawn apart.
    """

    def __init__(
        self,
        A: Operator,
        images: Sequence[Tensor],
        noise: float,
        patch: Shape,
        draws: int,
        measured: Tensor | None,
        for_critic: bool,
    ) -> None:
        """`draws` is how many patches training will take, which bounds the simulation."""
        self.A, self.noise, self.inverse = A, noise, PseudoInverse(A)
        self.whole = Patches(images, A.image_shape)
        self.scale = float(magnitude(self.whole.validation).max())
        self.settings = {"operator": A.describe(), "noise": noise, "images": self.whole.fingerprint}
        self.settings["patch"] = list(patch)
        generator = seeded(0)
        self.validation_data = simulate(A, self.whole.validation, noise, generator)

        # As in the paper, FBP is clipped. Otherwise a critic learns only to spot negative air.
        clip = for_critic and isinstance(A, Projection) and self.whole.validation.min() >= 0

        def rough(y: Tensor) -> Tensor:
            x = torch.cat([self.inverse.adjoint(chunk) for chunk in y.split(8)]) / self.scale
            return x.clamp_min(0) if clip else x

        self.unpaired = None
        clean = self.whole.batch(min(POOL_PIXELS, draws * patch[0] * patch[1]), generator)
        if measured is None:
            stacks = torch.cat([clean / self.scale, rough(simulate(A, clean, noise, generator))], 1)
        else:
            stacks = clean / self.scale
            self.unpaired = Patches(list(rough(measured)), patch, hold_out=False)
            self.settings["measured"] = self.unpaired.fingerprint
        self.pool = Patches(list(stacks), patch, hold_out=False)
        held_out = torch.cat([self.whole.validation / self.scale, rough(self.validation_data)], 1)
        self.validation = (
            Patches(list(held_out), patch, hold_out=False).batch(60_000, generator).chunk(2, 1)
        )

    def batch(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Clean patches and rough ones, each (count, 1, rows, columns)."""
        pixels = count * self.pool.shape[0] * self.pool.shape[1]
        patches = self.pool.batch(pixels, generator)
        rough = patches[:, 1:] if self.unpaired is None else self.unpaired.batch(pixels, generator)
        return patches[:, :1], rough
