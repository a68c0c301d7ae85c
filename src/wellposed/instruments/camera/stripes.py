"""A detector's faulty columns and rows. Their pixels are judged together, along the line."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WIDTHS = (1, 2)  # pixels. A wider band is a part of the scene, or padding.
SHORTEST = 24  # pixels
LEAST_VOTES = 0.8  # the share of a stripe's pixels that lie beyond both neighbors
FAINTEST = 3  # steps between the pixels beside it, for a stripe that crosses the whole picture
SAMPLED_ROWS = 64  # in which stripes are first looked for
MOST_SHARE = 0.03  # of the columns. More stripes are the ruling of a page, unless they are stuck.


def stripes(values: np.ndarray, psf: np.ndarray) -> np.ndarray:
    """Thin, straight lines that run to the picture's edge, and that are too sharp to have come
    through the optics. Both are (channels, rows, columns). What is NaN lies beyond the edge."""
    found = np.zeros(values.shape, bool)
    for plane, marks in zip(values, found, strict=True):
        marks |= _columns(plane, _least_spill(psf.sum(0)))
        marks |= _columns(plane.T, _least_spill(psf.sum(1))).T
    return found


def _least_spill(line: np.ndarray) -> float:
    """The mean of a line's two neighbors, as a share of its own light."""
    line = np.pad(line, 1)
    bright = np.flatnonzero(line > 0.2 * line.max())
    return float(np.min((line[bright - 1] + line[bright + 1]) / (2 * line[bright])))


def _columns(plane: np.ndarray, spill: float) -> np.ndarray:
    found, stuck = np.zeros((2, *plane.shape), bool)
    for width in WIDTHS:
        windows = sliding_window_view(plane, width + 4, axis=1)
        # Few windows hold a stripe, so only those that stand out in a sample are followed.
        leaning = _votes(windows[:: 1 + len(plane) // SAMPLED_ROWS]).mean(0)
        for left in np.flatnonzero(np.abs(leaning) > 0.3):
            known = np.flatnonzero(np.isfinite(windows[:, left]).all(1))
            votes = _votes(windows[known, left]) * np.sign(leaning[left]) > 0
            for way in (np.s_[:], np.s_[::-1]):
                run = known[way][: 1 + np.cumsum(votes[way] - LEAST_VOTES).argmax()]
                share = len(run) / len(known)
                if len(run) >= SHORTEST and _is_fault(windows[run, left], share, spill**width):
                    found[run, left + 2 : left + 2 + width] = True
                    stuck[run, left + 2 : left + 2 + width] |= _is_stuck(windows[run, left])
    is_ruled = np.count_nonzero((found & ~stuck).any(0)) > 4 + MOST_SHARE * plane.shape[1]
    return stuck if is_ruled else found


def _is_stuck(windows: np.ndarray) -> bool:
    """Whether a line holds one value, while the pixels beside it have noise."""
    changes = np.diff(windows, axis=0) != 0
    return bool(not changes[:, 2:-2].any() and changes[:, [1, -2]].mean() > 0.7)


def _votes(windows: np.ndarray) -> np.ndarray:
    """1 where a window's middle is above both its neighbors, −1 where below, and otherwise 0."""
    middle, beside = windows[..., 2:-2], windows[..., [1, -2]]
    return 1.0 * (middle.min(-1) > beside.max(-1)) - (middle.max(-1) < beside.min(-1))


def _is_fault(windows: np.ndarray, share: float, spill: float) -> bool:
    """Of a line across this share of the picture. Scenes hold short lines, which must be stronger.

    Light spills onto its neighbors, and a sharpened photo darkens them. A fault does neither.
    """
    windows = windows.astype(float)
    ground = windows[:, [0, -1]].mean(1)
    height = np.median(windows[:, 2:-2].mean(1) - ground)
    spilled = np.median(windows[:, [1, -2]].mean(1) - ground)
    step = np.median(np.abs(windows[:, [0, -1]] - windows[:, [1, -2]]))
    return bool(abs(height) * share**3 > FAINTEST * step and abs(spilled / height) < 0.6 * spill)
