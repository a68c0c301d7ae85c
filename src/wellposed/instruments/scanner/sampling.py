"""Which slices of a volume stand for them all, to judge by a glimpse of a few whole views."""

import numpy as np
from torch import Tensor

from wellposed.instruments.sampling import busiest
from wellposed.instruments.scanner.center import relief

SAMPLED_SLICES = 9  # the axis is found in these, and the settings in the most detailed one
GLIMPSED_VIEWS = 5
FAINTEST = 0.1  # of the strongest slice. A fainter one may hold only the detector's flaws.


def glimpsed_views(count: int) -> slice:
    return slice(None, None, -(-count // GLIMPSED_VIEWS))


def sampled_slices(glimpse: np.ndarray) -> slice:
    """Of (slices, views, bins): a few that are spread over the sample, among them its widest."""
    count, _, bins = glimpse.shape
    if count <= SAMPLED_SLICES:
        return slice(None)
    glimpse, width = np.nan_to_num(glimpse, posinf=0, neginf=0), max(3, bins // 30)
    reliefs = np.array([relief(views) for views in glimpse])
    showing = np.flatnonzero(reliefs >= FAINTEST * reliefs.max())
    ends = np.median([glimpse[showing, :, :width], glimpse[showing, :, -width:]], axis=3)
    widest, first, last = showing[ends.max(0).mean(1).argmax()], showing[0], showing[-1]
    step = -(-(last + 1 - first) // SAMPLED_SLICES)
    return slice(int(first + (widest - first) % step), int(last + 1), int(step))


def sampled_of(slices: Tensor) -> range:
    """Of sinograms (slices, channels, views, bins)."""
    glimpse = slices[:, :, glimpsed_views(slices.shape[2])].detach().real.mean(1)
    return range(len(slices))[sampled_slices(glimpse.cpu().numpy())]


def typical_slice(slices: Tensor, sampled: range) -> int:
    """The index of the `sampled` slice that shows the most."""
    return sampled[busiest(slices[k].detach() for k in sampled)]
