"""The non-convex critic of the adversarial regularizer (Lunz, Öktem and Schönlieb 2018)."""

from itertools import pairwise

from torch import Tensor, nn

from wellposed.errors import InputError
from wellposed.regularizers.base import Regularizer, planes


class Critic(Regularizer):
    """Six 5×5 convolutions, the last four with stride 2, then pooling and two dense layers.

    With `size`, the head is the paper's, and takes images of that width only. Without it, the
    dense layers act at each place and are averaged, so any size works. The value is multiplied
    by the number of pixels, which makes weights independent of the size.

    It is trained only between rough and clean images, and its minimizers lie far from both. So, as
    in the paper, it gets a short descent.
    """

    rank, descent = 2, (1, 40)

    def __init__(self, width: int = 16, size: int | None = 512) -> None:
        super().__init__()
        self.settings, self.size = {"width": width, "size": size}, size
        widths = [1, *(width * k for k in (1, 2, 2, 4, 4, 8))]
        layers: list[nn.Module] = []
        for depth, (before, after) in enumerate(pairwise(widths)):
            stride = 1 if depth < 2 else 2
            layers += [nn.Conv2d(before, after, 5, stride, 2), nn.LeakyReLU(0.2)]
            nn.init.kaiming_normal_(layers[-2].weight, 0.2)  # type: ignore[arg-type]
        side = 1
        if size is not None:
            side = -(-size // 16)
            layers.append(nn.AvgPool2d(window := min(16, side), stride=1))
            side -= window - 1
        layers += [nn.Conv2d(widths[-1], 32 * width, side), nn.LeakyReLU(0.2)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(32 * width, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = images.shape[-2:]
        if self.size is not None and (rows, columns) != (self.size, self.size):
            raise InputError(f"this critic takes images of {self.size}², not {rows}×{columns}")
        scores = self.layers(planes(images).to(next(self.parameters())))
        return scores.mean((1, 2, 3)).view(len(images), -1).sum(1).to(images) * rows * columns

    @property
    def probe_size(self) -> int:
        return self.size or 64
