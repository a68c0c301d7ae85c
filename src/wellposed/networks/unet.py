"""A U-Net (Ronneberger et al. 2015) that corrects its input, as in Jin et al. 2017."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, pad


def _block(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (before, after):
        layers += [nn.Conv2d(channels, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """One level for each of `widths`. Any image size works."""

    def __init__(self, widths: Sequence[int] = (64, 128, 256, 512)) -> None:
        super().__init__()
        self.settings = {"widths": list(widths)}
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise([1, *widths]))
        upward = list(pairwise(reversed(widths)))
        self.narrow = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in upward)
        self.up = nn.ModuleList(_block(2 * width, width) for _, width in upward)
        self.head = nn.Conv2d(widths[0], 1, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[-2:]
        step = 2 ** len(self.up)
        z = pad(x, (0, -columns % step, 0, -rows % step), mode="replicate")
        skipped = [z := self.down[0](z.contiguous(memory_format=torch.channels_last))]
        for block in self.down[1:]:
            skipped.append(z := block(max_pool2d(z, 2)))
        for narrow, block, skip in zip(self.narrow, self.up, skipped[-2::-1], strict=True):
            z = block(torch.cat([interpolate(narrow(z), scale_factor=2), skip], 1))
        return x + self.head(z)[..., :rows, :columns]
