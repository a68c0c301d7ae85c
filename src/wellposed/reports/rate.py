"""Bregman distances under their bounds."""

from pathlib import Path

from matplotlib.figure import Figure

from wellposed.stability.rate import Curve
from wellposed.storage import atomic


def write_plot(path: Path, panels: dict[str, dict[str, Curve]]) -> None:
    figure = Figure(figsize=(5 * len(panels), 4), layout="constrained")
    for axis, (title, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for k, (name, curve) in enumerate(curves.items()):
            axis.loglog(
                curve.delta,
                curve.distance,
                "o-",
                color=f"C{k}",
                label=f"{name}: slope {curve.slope:.2f}",
            )
            axis.loglog(curve.delta, curve.bound, "--", color=f"C{k}")
        axis.set(title=f"To {title}", xlabel="δ", ylabel="Bregman distance (dashed: its bound)")
        axis.legend(frameon=False)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=100)
