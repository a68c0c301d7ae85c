"""The planes in which the channels of a picture are most nearly independent."""

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from wellposed.noise.patches import patch_noise

MOST_PIXELS = 2**18  # looked at
UNEQUAL, ALIKE = 2.6, 1.5  # ratios of noise: of all channels, and of two that then stay together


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
    axes = torch.linalg.eigh(steps @ steps.T * _likeness(picture)).eigenvectors.T.flip(0)
    leading = axes.gather(1, axes.abs().argmax(1, keepdim=True))
    return axes * leading.sign()


def _likeness(picture: Tensor) -> Tensor:
    """For each pair of channels, whether they may share a plane. If their noise is very unequal,
    the one would spoil the other."""
    levels = np.array([patch_noise(each[None].cpu().numpy(), 2) or 0 for each in picture])
    if not levels.any() or levels.max() < UNEQUAL * levels[levels > 0].min():
        return torch.ones(())
    order = np.argsort(levels)
    kinds = np.cumsum([0, *(levels[order[1:]] > ALIKE * levels[order[:-1]])])[np.argsort(order)]
    return torch.from_numpy(kinds == kinds[:, None])


def families(colors: Tensor) -> list[Tensor]:
    """The indices of the planes that are mixed from the same channels."""
    channels = (colors.abs() > 1e-9).double()
    count, labels = connected_components((channels @ channels.T).numpy())
    return [torch.from_numpy(np.flatnonzero(labels == k)) for k in range(count)]


def mixed(matrix: Tensor, x: Tensor) -> Tensor:
    """The matrix times the channels of each pixel of (batch, channels, ...)."""
    return (matrix.to(x) @ x.flatten(2)).unflatten(2, x.shape[2:])
