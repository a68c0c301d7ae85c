"""The planes in which the channels of a picture are most nearly independent."""

import torch
from torch import Tensor

MOST_PIXELS = 2**18  # looked at


def principal_colors(picture: Tensor) -> Tensor:
    """An orthogonal matrix that takes (channels, rows, columns) to planes, the busiest first.

    Its rows are the principal axes of the steps between neighbors. For a photo they are brightness
    and two color differences, and for unrelated stains the channels themselves.
    """
    count = len(picture)
    if count == 1:
        return torch.ones(1, 1, dtype=torch.float64)
    rows = picture[:, :: 1 + picture[0].numel() // MOST_PIXELS]
    steps = rows.cpu().double().diff(dim=2).flatten(1).nan_to_num(0, 0, 0)
    sizes = steps.square().sum(0).sqrt()
    if not sizes.any():
        return torch.eye(count, dtype=torch.float64)
    largest = sizes[sizes > 0].quantile(0.9)  # so that no hot pixel turns the axes
    steps = steps / sizes.clamp_min(largest)
    axes = torch.linalg.eigh(steps @ steps.T).eigenvectors.T.flip(0)
    leading = axes.gather(1, axes.abs().argmax(1, keepdim=True))
    return axes * leading.sign()


def mixed(matrix: Tensor, x: Tensor) -> Tensor:
    """The matrix times the channels of each pixel of (batch, channels, ...)."""
    return (matrix.to(x) @ x.flatten(2)).unflatten(2, x.shape[2:])
