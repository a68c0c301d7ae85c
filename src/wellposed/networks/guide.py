"""A small blind network that reads the noise of a picture. It only chooses settings."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad, pixel_shuffle, pixel_unshuffle

from wellposed.noise.fit import BLOCK
from wellposed.noise.spectrum import KNOTS

PLANES = 3  # a gray picture has two more planes of zeros
STRIDE = 16  # the sides of a picture are multiples of this
FAINTEST_BAND = (
    0.03  # of the mean power. It is added to each band, so that the empty ones matter little.
)
TINY = 1e-24


class Reading(NamedTuple):
    """Of pictures (batch, planes, rows, columns)."""

    noise: Tensor  # the best guess at each value's noise
    log_odds: Tensor  # (batch, rows, columns): that a pixel holds something else than the scene
    # For each plane and block:
    log_variance: Tensor
    log_doubt: Tensor  # of the expected error of `log_variance`
    log_bands: Tensor  # (batch, planes, knots, knots, ...): the spectrum, over the variance


class Guide(nn.Module):
    """A U-Net without biases, which sees only local differences.

    So its reading follows the picture's units and ignores its offset, and a bright star does not
    disturb it far away.
    """

    def __init__(self, widths: tuple[int, ...] = (32, 64, 96, 96)) -> None:
        super().__init__()
        self.settings = {"widths": list(widths)}
        steps = list(pairwise(widths))
        self.entries = nn.ModuleList(_convolution(4 * PLANES, width, 3) for width in widths)
        self.encoders = nn.ModuleList(_Residual(width) for width in widths)
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, 2, bias=False) for a, b in steps)
        self.ups = nn.ModuleList(_convolution(b, 4 * a, 1) for a, b in steps)
        self.decoders = nn.ModuleList(_Residual(width) for width in widths[:-1])
        self.exit = _convolution(widths[0], 4 * PLANES, 3)
        self.judge = _two_layers(widths[0], 32, 4)
        described = PLANES * (2 + len(KNOTS) ** 2)
        self.describer = _two_layers(widths[0] + widths[2] + PLANES, 128, described)
        with torch.no_grad():
            self.exit.weight.mul_(0.1)

    def forward(self, planes: Tensor) -> Reading:
        return self.read(*self.features(planes))

    def read(self, finest: Tensor, of_blocks: Tensor) -> Reading:
        noise = pixel_shuffle(self.exit(finest), 2)
        log_odds = pixel_shuffle(self.judge(_direction(finest)), 2)[:, 0] * 3 - 7

        # The variance is that of the guessed noise, and more where the scene hides some of it.
        features = torch.cat([avg_pool2d(finest.abs(), BLOCK // 2), of_blocks], 1)
        energy = features.square().mean(1, keepdim=True) + TINY
        guessed = avg_pool2d(noise.detach().square(), BLOCK) + 1e-4 * energy.detach()
        evidence = torch.cat([_direction(features), (guessed / energy).log() / 3], 1)
        described = self.describer(evidence).unflatten(1, (PLANES, -1))
        log_variance = guessed.log() + described[:, :, 0]
        log_bands = described[:, :, 2:].unflatten(2, (len(KNOTS), len(KNOTS)))
        return Reading(noise, log_odds, log_variance, described[:, :, 1], log_bands)

    def features(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """At a half and at an eighth of the size."""
        levels: list[Tensor] = []
        for level, (entry, encoder) in enumerate(zip(self.entries, self.encoders, strict=True)):
            detail = planes - avg_pool2d(pad(planes, (2, 2, 2, 2), "replicate"), 5, 1)
            x = entry(pixel_unshuffle(detail, 2).contiguous(memory_format=torch.channels_last))
            levels.append(encoder(x + self.downs[level - 1](levels[-1]) if level else x))
            planes = avg_pool2d(planes, 2) / 2
        for level in reversed(range(len(self.decoders))):
            coarser = pixel_shuffle(self.ups[level](levels[level + 1]), 2)
            levels[level] = self.decoders[level](levels[level] + coarser)
        return levels[0], levels[2]


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width, width, 3), _convolution(width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu_())


def _convolution(inputs: int, outputs: int, size: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, hidden, 1), nn.LeakyReLU(0.1), nn.Conv2d(hidden, outputs, 1)
    )


def _direction(features: Tensor) -> Tensor:
    """Each pixel's features without their size, so that the picture's units do not matter."""
    return features * (features.square().mean(1, keepdim=True) + TINY).rsqrt()
