"""The figures of a stability experiment: three plots above a gallery."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from wellposed.storage import atomic


def write_figure(
    path: Path, methods: dict[str, dict[str, Any]], noise: float, gallery: dict[str, np.ndarray]
) -> None:
    figure = Figure(figsize=(13, 9.5), layout="constrained")
    plots, pictures = figure.subfigures(2, height_ratios=(3, 4), squeeze=False).flat
    scatter, curves, boxes = plots.subplots(1, 3)
    for name, row in methods.items():
        scatter.plot(row["accuracy"], row["constants"][0], "o", label=name)
        curves.semilogy(*np.transpose(row["errors"]), ".-")
    boxes.boxplot([row["trials"] for row in methods.values()], tick_labels=list(methods))
    for axis in (scatter, boxes):
        axis.axhline(1, color="gray", linestyle=":")
        axis.set_yscale("symlog", linthresh=1)
        axis.set_ylabel(f"stability constant C at δ = {noise}")
    scatter.set(xlabel="accuracy 1/η", title="Stable below the line")
    scatter.legend(frameon=False)
    curves.set(xlabel="δ", ylabel="mean error", title="Error against noise")
    boxes.set_title("Over the trials")
    boxes.tick_params("x", labelrotation=30)
    axes = pictures.subplots(2, (len(gallery) + 1) // 2).ravel()
    for axis in axes:
        axis.set_axis_off()
    for axis, (name, image) in zip(axes, gallery.items(), strict=False):
        axis.imshow(image, cmap="gray", vmin=0, vmax=1)
        axis.set_title(name)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=80)
