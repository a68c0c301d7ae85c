"""The adversarial loss with the source-condition penalty (Mukherjee et al. 2021, equation 3)."""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.arrays import Map, norm, seeded, white_noise
from wellposed.choices.conditions import measure
from wellposed.choices.prior import Prior
from wellposed.distributed import gathered, mean, share
from wellposed.methods.descent import stopped_early
from wellposed.methods.pseudo_inverse import PseudoInverse
from wellposed.methods.variational import Variational
from wellposed.noise.picture import level_of
from wellposed.operators import Operator, Projection
from wellposed.regularizers import Regularizer
from wellposed.training.examples import Examples
from wellposed.training.patches import patch_psnr
from wellposed.training.recipe import Recipe

TUNING_PIXELS = 25_000


def rough_start(A: Operator, images: Sequence[Tensor]) -> Map:
    """A†. As in the paper, FBP is clipped: otherwise a critic learns only to spot negative air."""
    inverse = PseudoInverse(A).adjoint
    if isinstance(A, Projection) and all(image.min() >= 0 for image in images):
        return lambda y: inverse(y).clamp_min(0)
    return inverse


class Adversarial:
    """Teach R to be low on clean images x and high on rough reconstructions z:

        (R(x) − R(z))/(N·d) + λ_gp·(rms ∇R(between) − 1)² + λ_sc·‖w‖/‖w₀‖ + λ_null·rms r

    for N pixels, where d is the rms error of z. The source element w and the defect r split
    ∇R(x) into Aᵀw + r, and w₀ is the source element of unit white noise. Every term is free of
    the image's size and units.
    """

    def __init__(self, regularizer: Regularizer, examples: Examples, recipe: Recipe) -> None:
        self.model, self.examples, self.recipe = regularizer, examples, recipe
        self.settings = examples.settings | {
            "recipe": recipe.describe(),
            "model": regularizer.settings,
        }
        self.inverse = PseudoInverse(examples.A)
        clean, rough = examples.validation
        self.distance = float((rough - clean).square().mean().sqrt())
        # A ridge prior has no biases: its knee must lie among the errors, not at the peak.
        self.stretch = self.distance if regularizer.scale_follows_noise else 1
        probe = white_noise(examples.whole.validation[:1], seeded(0))
        self.amplification = float(norm(self.inverse.source(probe)[0]).sum() / probe.norm())

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.parameter_groups(self.recipe.rate), betas=(0.9, 0.99))

    def _value_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = (x / self.stretch).requires_grad_()
        value = self.model(x)
        return value * self.stretch, torch.autograd.grad(value.sum(), x, create_graph=True)[0]

    def _source(self, g: Tensor) -> tuple[Tensor, Tensor]:
        """Mean ‖w‖ and ‖r‖ for each pixel's root. Patches are tiled into images of A's size."""
        (rows, columns), (height, width) = g.shape[-2:], self.examples.A.image_shape
        down, across = height // rows, width // columns
        tiles = pad(g, (0, 0, 0, 0, 0, 0, 0, -len(g) % (down * across)))
        tiles = tiles.view(-1, down, across, rows, columns).transpose(2, 3)
        canvas = tiles.reshape(-1, 1, down * rows, across * columns)
        canvas = pad(canvas, (0, width - across * columns, 0, height - down * rows))
        root = math.sqrt(g.numel() / len(canvas))
        w, r = self.inverse.source(canvas)
        return _length(w).mean() / root, _length(r).mean() / root

    def loss(self, generator: torch.Generator) -> Tensor:
        recipe, (clean, rough) = self.recipe, self.examples.batch(self.recipe.batch, generator)
        pixels = clean[0].numel()
        mix = torch.rand(len(clean), 1, 1, 1, generator=generator).to(clean)
        count, (clean, rough, mix) = len(clean), map(share, (clean, rough, mix))
        slopes = _length(self._value_and_gradient(clean.lerp(rough, mix))[1]) / math.sqrt(pixels)
        loss = recipe.gradient_penalty * mean((slopes - 1).square())
        if recipe.source_penalty or recipe.null_penalty:
            value, gradient = self._value_and_gradient(clean)
            w, r = self._source(gathered(gradient, count))
            loss = loss + recipe.source_penalty * w / self.amplification + recipe.null_penalty * r
        else:
            value = self.model(clean / self.stretch) * self.stretch
        gap = value - self.model(rough / self.stretch) * self.stretch
        return loss + mean(gap) / (pixels * self.distance)

    def constrain(self) -> None:
        self.model.constrain()

    @torch.no_grad()
    def validate(self) -> float:
        """The best PSNR along a short descent on R from the rough patches: a cheap stand-in."""
        clean, x = self.examples.validation
        scores = []
        for _ in range(8):
            x = x - self.distance / 6 * self.model.gradient(x / self.stretch)
            scores.append(patch_psnr(x, clean))
        return max(scores)

    @torch.no_grad()
    def finish(self, record: dict[str, float]) -> Prior:
        """Set the weight on held-out images, and measure the source condition there."""
        A, examples, R = self.examples.A, self.examples, self.model.requires_grad_(False)
        count = max(1, TUNING_PIXELS // A.image_space.pixels)
        clean, y = examples.whole.validation[:count], examples.validation_data[:count]
        conditions, scale = measure(A, y, level_of(examples.noise)), examples.scale * self.stretch
        nonnegative = A.keeps_sign and bool(examples.whole.validation.min() >= 0)
        start = conditions.noise * math.sqrt(conditions.response) / scale

        @cache
        def score(k: float) -> float:
            method = Variational(
                A, R, start * 2**k, scale=scale, nonnegative=nonnegative, iterations=30
            )
            return patch_psnr(stopped_early(method).solve(y).x, clean)

        best = -1.0
        for step in (1, 0.5):
            while abs(best) < 8 and (k := max((best, best - step, best + step), key=score)) != best:
                best = k
        below, peak, above = map(score, (best - 0.5, best, best + 0.5))
        weight = start * 2 ** (best + (above - below) / (4 * (2 * peak - below - above) + 1e-9))
        w, r = self.inverse.source_ratios(R.gradient(clean / scale))
        record = record | {"validation_psnr": score(best), "source_ratio": w, "defect_ratio": r}
        return Prior(R, weight, scale, conditions, self.settings | record, nonnegative)


def _length(a: Tensor) -> Tensor:
    """Each item's norm, with a finite derivative at zero."""
    return torch.linalg.vector_norm(a.flatten(1), dim=1)
