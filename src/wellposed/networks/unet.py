"""A U-Net (Ronneberger et al. 2015) in the form that Evangelista et al. 2023 use."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, pad

from wellposed import distributed


class _BatchNorm(nn.BatchNorm2d):
    """Over the items of all processes. PyTorch's own SyncBatchNorm is for GPUs only."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or distributed.count() == 1:
            return super().forward(x)
        z = x.float()
        count = distributed.total(z.new_tensor(z[:, 0].numel()))
        mean = distributed.total(z.sum((0, 2, 3))) / count
        z = z - mean[:, None, None]
        variance = distributed.total(z.square().sum((0, 2, 3))) / count
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        self.get_buffer("num_batches_tracked").add_(1)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)
        factor = self.weight * (variance + self.eps).rsqrt()
        return (z * factor[:, None, None] + self.bias[:, None, None]).to(x.dtype)


def _block(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (before, after):
        layers += [nn.Conv2d(channels, after, 3, padding=1), _BatchNorm(after), nn.ReLU(True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """One level for each of `widths`. Any image size works.

    If `residual`, it corrects its input (Jin et al. 2017). Otherwise it ends in a ReLU. The
    stability paper's is `UNet((64, 128, 256, 512, 1024), residual=False)`: its transposed
    convolutions have stride 1, so they are plain ones.
    """

    def __init__(self, widths: Sequence[int] = (64, 128, 256, 512), residual: bool = True) -> None:
        super().__init__()
        self.settings, self.residual = {"widths": list(widths), "residual": residual}, residual
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise([1, *widths]))
        upward = list(pairwise(reversed(widths)))
        self.narrow = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in upward)
        self.up = nn.ModuleList(_block(2 * width, width) for _, width in upward)
        self.head = nn.Conv2d(widths[0], 1, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.constant_(self.head.bias, 0 if residual else 0.5)  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[-2:]
        step = 2 ** len(self.up)
        z = pad(x, (0, -columns % step, 0, -rows % step), mode="replicate")
        # Pixel values need more bits than mixed precision has, on the way in and on the way out.
        first, *rest = self.down[0].children()
        with torch.autocast(x.device.type, enabled=False):
            z = first(z).contiguous(memory_format=torch.channels_last)
        skipped = [z := nn.Sequential(*rest)(z)]
        for block in self.down[1:]:
            skipped.append(z := block(max_pool2d(z, 2)))
        for narrow, block, skip in zip(self.narrow, self.up, skipped[-2::-1], strict=True):
            z = block(torch.cat([interpolate(narrow(z), scale_factor=2), skip], 1))
        with torch.autocast(x.device.type, enabled=False):
            z = self.head(z.to(x.dtype))[..., :rows, :columns]
        return x + z if self.residual else z.relu()
