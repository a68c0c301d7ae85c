"""Random patches of clean images, with some images held out for validation."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from wellposed.arrays import Shape, seeded
from wellposed.errors import InputError

VALIDATION_PIXELS = 400_000


class Patches:
    """Every 16th image, from the first, is held out. A lone image gives up its top quarter."""

    def __init__(self, images: Sequence[Tensor], shape: Shape) -> None:
        self.shape = shape
        digest = hashlib.sha256()
        for image in images:
            if image.ndim != 2 or image.shape[0] < shape[0] or image.shape[1] < shape[1]:
                raise InputError(
                    f"a training image has shape {tuple(image.shape)}: each must be 2-D and at "
                    f"least as large as the operator's image, {shape}"
                )
            digest.update(image.cpu().contiguous().numpy().data)
        self.fingerprint = digest.hexdigest()[:16]
        if len(images) == 1:
            cut = max(shape[0], len(images[0]) // 4)
            if len(images[0]) - cut < shape[0]:
                raise InputError("training needs two images or more: one is held out to validate")
            images = [images[0][:cut], images[0][cut:]]
        self.training = [image for index, image in enumerate(images) if index % 16]
        held_out = images[::16]
        pixels = min(VALIDATION_PIXELS, sum(image.numel() for image in held_out))
        self.validation = self._draw(held_out, pixels, seeded(0))

    def batch(self, pixels: int, generator: torch.Generator) -> Tensor:
        """About that many pixels of training patches, (batch, 1, rows, columns)."""
        return self._draw(self.training, pixels, generator)

    def _draw(self, images: Sequence[Tensor], pixels: int, generator: torch.Generator) -> Tensor:
        def below(limit: int) -> int:
            return int(torch.randint(limit, (), generator=generator))

        rows, columns = self.shape
        patches = []
        for _ in range(max(1, round(pixels / (rows * columns)))):
            for _ in range(5):  # flat patches, such as the air around a patient, teach little
                image = images[below(len(images))]
                top, left = below(image.shape[0] - rows + 1), below(image.shape[1] - columns + 1)
                patch = image[top : top + rows, left : left + columns]
                if patch.std() > 0.1 * image[::4, ::4].std():
                    break
            patch = patch.flip([axis for axis in (0, 1) if below(2)])
            patches.append(patch.T if rows == columns and below(2) else patch)
        return torch.stack(patches)[:, None]
