"""Train a network on pairs of data and clean images, by the mean squared error."""

import torch
from torch import Tensor

from wellposed.methods.network import Network
from wellposed.networks.primal_dual import LearnedPrimalDual
from wellposed.training.examples import Examples
from wellposed.training.patches import psnr, simulate
from wellposed.training.recipe import Recipe


class Supervised:
    """A U-Net learns from patches of A†y. Learned primal-dual applies A, so needs whole images."""

    def __init__(self, network: torch.nn.Module, examples: Examples, recipe: Recipe) -> None:
        self.model, self.examples, self.recipe = network, examples, recipe
        self.settings = examples.settings | {"recipe": recipe.describe(), "model": network.settings}
        self.method = Network(examples.A, network, examples.scale, self.settings)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.parameters(), self.recipe.rate, betas=(0.9, 0.99))

    def loss(self, generator: torch.Generator) -> Tensor:
        self.model.train()
        examples, count = self.examples, self.recipe.batch
        if not isinstance(self.model, LearnedPrimalDual):
            clean, rough = examples.batch(count, generator)
            return (self.model(rough) - clean).square().mean()
        rows, columns = examples.A.image_shape
        clean = examples.whole.batch(count * rows * columns, generator)
        x = self.method.solve(simulate(examples.A, clean, examples.noise, generator)).x
        return ((x - clean) / examples.scale).square().mean()

    def constrain(self) -> None:
        pass

    @torch.no_grad()
    def validate(self) -> float:
        self.model.eval()
        return psnr(
            self.method.solve(self.examples.validation_data).x, self.examples.whole.validation
        )

    def finish(self, record: dict[str, float]) -> Network:
        network = self.model.eval().requires_grad_(False)
        return Network(self.examples.A, network, self.examples.scale, self.settings | record)
