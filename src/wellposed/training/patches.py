"""Random patches of clean images, with some images held out for validation."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from wellposed import scores
from wellposed.arrays import Shape, seeded
from wellposed.errors import InputError
from wellposed.noise import NoiseModel
from wellposed.noise.picture import drawn
from wellposed.operators import Operator

VALIDATION_PIXELS = 400_000


class Patches:
    """Every 16th image, from the first, is held out. A lone image gives up its top quarter.

    An image is (rows, columns), or a stack (layers, rows, columns) whose layers are cut alike.
    Patches are flipped and turned at random, unless they must stay `upright`.
    """

    def __init__(
        self, images: Sequence[Tensor], shape: Shape, hold_out: bool = True, upright: bool = False
    ) -> None:
        self.shape, self.upright = shape, upright
        for image in images:
            if image.shape[-2] < shape[0] or image.shape[-1] < shape[1]:
                raise InputError(
                    f"a training image has shape {tuple(image.shape)}: each must be at least as "
                    f"large as the patches that are cut from it, {shape}"
                )
        self.images = images
        self.training = images = [image.reshape(-1, *image.shape[-2:]) for image in images]
        if not hold_out:
            return
        if len(images) == 1:
            cut = max(shape[0], images[0].shape[1] // 4)
            if images[0].shape[1] - cut < shape[0]:
                raise InputError("training needs two images or more: one is held out to validate")
            images = [images[0][:, :cut], images[0][:, cut:]]
        self.training = [image for index, image in enumerate(images) if index % 16]
        self.held_out = held_out = images[::16]
        pixels = min(VALIDATION_PIXELS, sum(image.numel() for image in held_out))
        self.validation = self._draw(held_out, pixels, seeded(0))

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.images)

    def batch(self, pixels: int, generator: torch.Generator) -> Tensor:
        """About that many pixels of training patches, (batch, layers, rows, columns)."""
        return self._draw(self.training, pixels, generator)

    def _draw(self, images: Sequence[Tensor], pixels: int, generator: torch.Generator) -> Tensor:
        def below(limit: int) -> int:
            return int(torch.randint(limit, (), generator=generator))

        rows, columns = self.shape
        patches = []
        for _ in range(max(1, round(pixels / (rows * columns)))):
            for _ in range(5):  # flat patches, such as the air around a patient, teach little
                image = images[below(len(images))]
                top, left = below(image.shape[1] - rows + 1), below(image.shape[2] - columns + 1)
                patch = image[:, top : top + rows, left : left + columns]
                if patch[0].std() > 0.1 * image[0, ::4, ::4].std():
                    break
            if patch.shape != image.shape and not self.upright:  # a digit keeps its way up
                patch = patch.flip([axis for axis in (1, 2) if below(2)])
                patch = patch.mT if rows == columns and below(2) else patch
            patches.append(patch)
        return torch.stack(patches)


def fingerprint(tensors: Sequence[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def simulate(
    A: Operator, x: Tensor, noise: float | NoiseModel, generator: torch.Generator
) -> Tensor:
    y = A.forward(x)
    return y + drawn(noise, y, generator)


def patch_psnr(x: Tensor, clean: Tensor) -> float:
    """Over all patches together, with their range as the peak."""
    return scores.psnr(float((x - clean).square().mean()), float(clean.max() - clean.min()) or 1)
