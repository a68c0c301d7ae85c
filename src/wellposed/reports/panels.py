"""A grid of captioned gray images."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from wellposed.io.marks import SOFTWARE
from wellposed.storage import atomic

# A caption, an image, and the values shown as black and white (None: its own range).
Cell = tuple[str, np.ndarray, tuple[float, float] | None]


def write_panels(path: Path, rows: list[list[Cell]]) -> None:
    columns = max(map(len, rows))
    figure = Figure(figsize=(3 * columns, 3.25 * len(rows)), layout="constrained")
    for row, axes in zip(rows, figure.subplots(len(rows), columns, squeeze=False), strict=True):
        for (caption, image, window), axis in zip(row, axes, strict=True):
            low, high = window or (None, None)
            axis.imshow(image, cmap="gray", vmin=low, vmax=high, aspect="auto")
            axis.set_box_aspect(1)
            axis.set_title(caption)
            axis.set_axis_off()
    with atomic(path) as partial:
        figure.savefig(partial, dpi=100, metadata={"Software": SOFTWARE})
