"""Train a network by the mean squared error: against clean images, or against a teacher."""

import torch
from torch import Tensor

from wellposed.arrays import white_noise
from wellposed.distributed import mean, share
from wellposed.errors import InputError
from wellposed.methods.network import Network
from wellposed.networks.unet import UNet
from wellposed.noise.picture import level_of
from wellposed.training.examples import Examples
from wellposed.training.patches import patch_psnr, simulate
from wellposed.training.recipe import Recipe
from wellposed.training.steepness import steepness


class Supervised:
    """A network learns from patches of its input, unless it applies A and needs whole images.

    `injected` noise is added to that input, after any stabilizer.
    """

    def __init__(
        self, method: Network, examples: Examples, recipe: Recipe, injected: float
    ) -> None:
        self.model, self.examples, self.recipe = method.network, examples, recipe
        self.injected = injected / examples.scale
        self.settings = examples.settings | {
            "noise": level_of(examples.noise) or injected,
            "recipe": recipe.describe(),
            "model": getattr(self.model, "settings", type(self.model).__name__),
        }
        self.method = Network(examples.A, self.model, examples.scale, self.settings, method.front)
        self.device = examples.targets.device
        self.mixed = isinstance(self.model, UNet) and has_bfloat16(self.device)
        modules = self.model.modules()
        self.norms = [m for m in modules if getattr(m, "num_batches_tracked", None) is not None]
        self.settles_at = self._batches_seen() + (1 - recipe.settled) * recipe.steps
        if isinstance(self.model, UNet):
            self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _batches_seen(self) -> int:
        return int(self.norms[0].get_buffer("num_batches_tracked")) if self.norms else 0

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.parameters(), self.recipe.rate, (0.9, 0.99), fused=True)

    def loss(self, generator: torch.Generator) -> Tensor:
        self.model.train()
        if self.recipe.settled and self._batches_seen() >= self.settles_at:
            # A network leans on the statistics of small batches, which it will not have in use.
            for norm in self.norms:
                norm.eval()
        examples, count, rim = self.examples, self.recipe.batch, self.recipe.rim
        penalty: Tensor | float = 0
        if self.method.applies_operator:
            rows, columns = examples.A.image_shape
            target = examples.whole.batch(count * rows * columns, generator)
            x = self.method.solve(share(simulate(examples.A, target, examples.noise, generator))).x
            error = (x - share(target)) / examples.scale
        else:
            target, z = examples.batch(count, generator)
            z = z + self.injected * white_noise(z, generator) if self.injected else z
            target, z = share(target), share(z)
            with torch.autocast(self.device.type, torch.bfloat16, self.mixed):
                x = self.model(z if z.is_complex() else z.to(next(self.model.parameters()).dtype))
            if x.shape != target.shape:
                raise InputError(f"the network gives {tuple(x.shape)}, not {tuple(target.shape)}")
            error = x - target
            if self.recipe.gain_penalty:
                penalty = self.recipe.gain_penalty * self._steepness(target, z, generator)
        if rim and min(error.shape[-2:]) > 4 * rim:  # a patch's edge depends on what was cut off
            error = error[..., rim:-rim, rim:-rim]
        return mean(error.square()) + penalty

    def _steepness(self, target: Tensor, z: Tensor, generator: torch.Generator) -> Tensor:
        """Of the network as it will be used, at inputs from the clean one to the noisy one."""
        self.model.eval()
        shares = torch.rand(len(z), 1, 1, 1, generator=generator).to(z)
        y = target.lerp(z, shares).to(next(self.model.parameters()).dtype)
        noise = level_of(self.examples.noise) / self.examples.scale
        return mean(steepness(self.model, y, noise, generator))

    def constrain(self) -> None:
        pass

    @torch.no_grad()
    def validate(self) -> float:
        self.model.eval()
        x = self.method.solve(self.examples.validation_data).x
        return patch_psnr(self.method.view(x), self.method.view(self.examples.validation_images))

    def finish(self, record: dict[str, float]) -> Network:
        network, front = self.model.eval().requires_grad_(False), self.method.front
        training = self.settings | record | {"peak": self.examples.peak}
        return Network(self.examples.A, network, self.examples.scale, training, front)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
