"""The report of an audit, of one method or of several side by side."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from wellposed.reports.page import picture, uri, window, write_page
from wellposed.stability.record import Audit, WorstCase

# Plots name methods by letter, so that a name is never read as markup.
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


def write_report(path: Path, audits: Sequence[Audit], limit: float | None = None) -> None:
    """A method fails if a gain above the `limit` was found."""
    labels = [LETTERS[k % 26] * (1 + k // 26) for k in range(len(audits))]
    plots = {
        "tradeoff": _accuracy_against_stability(audits, labels),
        "sizes": _gain_against_size(audits, labels),
        "errors": _error_against_noise(audits, labels),
        "trials": _trials(audits, labels),
    }
    methods = [
        {
            "label": label,
            "audit": audit,
            "pictures": _gallery(audit.worst_case),
            "mood": _mood(audit, limit),
        }
        for label, audit in zip(labels, audits, strict=True)
    ]
    write_page(path, "audit.html", methods=methods, first=audits[0], plots=plots)


def _mood(audit: Audit, limit: float | None) -> str:
    if audit.fails(limit):
        return "bad"
    return "unsure" if audit.gain.proven is None else "good"


def _axes(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.8, 3.7), layout="constrained")
    axis = figure.subplots()
    axis.set(xlabel=xlabel, ylabel=ylabel)
    axis.spines[["top", "right"]].set_visible(False)
    return figure, axis


def _accuracy_against_stability(audits: Sequence[Audit], labels: list[str]) -> str:
    known = audits[0].psnr is not None
    figure, axis = _axes(
        "gain (lower is more stable)", "PSNR, dB (higher is more accurate)" if known else ""
    )
    for k, (audit, label) in enumerate(zip(audits, labels, strict=True)):
        height, gain = -k if audit.psnr is None else audit.psnr, audit.gain
        gains = [max(g, 1e-3) for g in (gain.random, gain.worst, gain.proven) if g is not None]
        axis.plot(gains, [height] * len(gains), color=f"C{k}", linewidth=1)
        for value, marker, fill in zip(gains, "oo<", ("white", f"C{k}", f"C{k}"), strict=False):
            axis.plot(value, height, marker, color=f"C{k}", markerfacecolor=fill)
        axis.annotate(label, (gains[1], height), (0, 7), textcoords="offset points", ha="center")
    axis.axvline(1, color="gray", linestyle=":")
    axis.set_xscale("log")
    axis.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    axis.margins(0.12)
    if not known:
        axis.set_yticks([])
    return uri(figure)


def _gain_against_size(audits: Sequence[Audit], labels: list[str]) -> str:
    figure, axis = _axes("norm of the perturbation, over that of the noise", "worst gain found")
    for k, (audit, label) in enumerate(zip(audits, labels, strict=True)):
        for is_noisy, style in ((False, "o-"), (True, "o--")):
            found = [each for each in audit.sizes if (each.around == "noisy") == is_noisy]
            sizes, gains = [each.size for each in found], [each.gain for each in found]
            axis.semilogx(sizes, gains, style, color=f"C{k}", label=None if is_noisy else label)
    axis.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    axis.set_ylim(bottom=0)
    axis.legend(frameon=False)
    return uri(figure)


def _error_against_noise(audits: Sequence[Audit], labels: list[str]) -> str:
    known = audits[0].psnr is not None
    figure, axis = _axes(
        "noise, standard deviation", "mean error, norm" if known else "mean change, norm"
    )
    for audit, label in zip(audits, labels, strict=True):
        errors = [level.change if level.error is None else level.error for level in audit.levels]
        axis.plot([level.noise for level in audit.levels], errors, "o-", label=label)
    axis.axvline(audits[0].noise, color="gray", linestyle=":")
    axis.set_ylim(bottom=0)
    axis.legend(frameon=False)
    return uri(figure)


def _trials(audits: Sequence[Audit], labels: list[str]) -> str:
    known = audits[0].psnr is not None
    figure, axis = _axes("", "stability constant C" if known else "gain on random noise")
    axis.boxplot(
        [audit.trial_constants or audit.trial_gains for audit in audits], tick_labels=labels
    )
    for k, audit in enumerate(audits):
        worst = audit.worst_stability_constant if known else audit.gain.worst
        axis.plot(k + 1, math.nan if worst is None else worst, "o", color=f"C{k}")
    axis.axhline(1, color="gray", linestyle=":")
    return uri(figure)


def _gallery(case: WorstCase) -> dict[str, str]:
    data, image = window(case.data), window(case.image)
    return {
        "The data": picture(case.data, limits=data),
        "The perturbation": picture(case.perturbation, "signed"),
        "The perturbed data": picture(case.data + case.perturbation, limits=data),
        "The result": picture(case.image, limits=image),
        "What the perturbation changes": picture(case.perturbed_image - case.image, "signed"),
        "The perturbed result": picture(case.perturbed_image, limits=image),
    }
