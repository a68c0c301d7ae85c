import warnings
from collections.abc import Iterable
from pathlib import Path

import torch

from wellposed import progress
from wellposed.arrays import Array, as_tensor
from wellposed.choices.conditions import Conditions
from wellposed.choices.prior import Learned, load_prior
from wellposed.errors import ConvergenceWarning, InputError, positive
from wellposed.operators import Operator
from wellposed.regularizers import Ridge
from wellposed.training.bilevel import Bilevel
from wellposed.training.loop import fit
from wellposed.training.patches import Patches


def train(
    method: str,
    A: Operator,
    images: Iterable[Array],
    *,
    noise: float,
    steps: int = 2000,
    filters: int = 32,
    filter_size: int = 5,
    checkpoint: str | Path | None = None,
    seed: int = 0,
) -> Learned:
    """Learn a prior from clean images, simulating y = Ax + noise on patches of A's image shape.

    `images` is an array (..., rows, columns) or a list of them. The prior then works with any
    operator and size, so a small A (48² for denoising) trains fastest. An existing `checkpoint`
    is resumed, with the same result as an unbroken run.
    """
    if method != "ridge":
        raise InputError(f"the method to train must be ridge, not {method!r}")
    positive(noise, "the training noise")
    arrays = [images] if hasattr(images, "shape") else list(images)
    tensors = [as_tensor(array, "a training image").detach().float() for array in arrays]
    if not tensors or any(tensor.ndim < 2 for tensor in tensors):
        raise InputError("training needs images: an array (..., rows, columns) or a list of them")
    planes = [plane for tensor in tensors for plane in tensor.reshape(-1, *tensor.shape[-2:])]
    ridge = Ridge(filters, filter_size, seed).to(planes[0].device)
    objective = Bilevel(ridge, A, Patches(planes, A.image_shape), noise)
    with progress.shown(), warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore", ConvergenceWarning)  # loose solves are the recipe
        psnr = fit(objective, steps, seed, Path(checkpoint) if checkpoint else None)
    prior = objective.prior({"steps": steps, "seed": seed, "validation_psnr": psnr})
    return Learned(A, prior, prior.conditions)


def load(model: str | Path, A: Operator, *, noise: float | None = None) -> Learned:
    """A model file, or a shipped model by name, as a method for A.

    Its settings suit images in the units of its training (0 to 1 for the shipped ones), and
    `noise` in the data: by default, the training noise relative to ‖A‖. To choose the settings
    from the data instead, pass the model as `method=` to a one-call function.
    """
    prior = load_prior(model)
    noise = prior.conditions.noise * A.norm if noise is None else noise
    positive(noise, "the noise", or_zero=True)
    return Learned(A, prior, Conditions.of(A, noise, prior.conditions.contrast))
