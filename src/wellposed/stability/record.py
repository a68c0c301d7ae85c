"""What an audit found. docs/audit.md defines each figure."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from wellposed.arrays import Array
from wellposed.methods.certificate import Certificate, round_up
from wellposed.provenance import Provenance
from wellposed.stability.limits import TradeOff


@dataclass(frozen=True)
class Gain:
    """‖A‖·‖Δimage‖/‖Δdata‖. The true worst gain is at least `worst`, and at most `proven`."""

    random: float
    worst: float
    proven: float | None


@dataclass(frozen=True)
class Sized:
    """The worst gain found among the perturbations of one size."""

    around: str  # the data that they were added to: "clean", "noisy" or "measured"
    size: float  # their norm, over that of the noise
    gain: float


@dataclass(frozen=True)
class WorstCase:
    """`method(data)` is `image`, and `method(data + perturbation)` is `perturbed_image`.

    Each is a batch of one item, of the kind that the method takes.
    """

    index: int
    value: float
    data: Array
    perturbation: Array
    image: Array
    perturbed_image: Array


@dataclass(frozen=True)
class Level:
    """Random noise of one standard deviation. Errors are norms, averaged over the images."""

    noise: float
    change: float  # from the method's own result on the unperturbed data
    error: float | None  # from the truth
    stability_constant: float | None


@dataclass(frozen=True, repr=False)
class Audit:
    name: str
    count: int  # of items
    noise: float
    budget: float  # ε, the largest norm of a perturbation: that of typical noise
    operator_norm: float | None
    gain: Gain
    worst_case: WorstCase
    sizes: list[Sized]
    trial_gains: list[float]
    levels: list[Level]
    certificate: Certificate | None
    certificate_violated: bool
    gradients: bool
    random: bool
    batch_dependent: bool
    calls: int
    notes: list[str]
    provenance: Provenance
    # These need the true images:
    psnr: float | None = None  # mean, with the noise
    accuracy: float | None = None  # 1/η
    trial_constants: list[float] | None = None
    stability_worst_case: WorstCase | None = None
    # These need the operator too:
    trade_off: TradeOff | None = None
    threshold: float | None = None
    share_below_threshold: float | None = None

    @property
    def lipschitz(self) -> float:
        """The local Lipschitz constant found: the worst gain in the data's own units."""
        return self.gain.worst / (self.operator_norm or 1)

    @property
    def stability_constant(self) -> float | None:
        """The paper's C, from random noise: the largest over the images and the trials."""
        return max(self.trial_constants) if self.trial_constants else None

    @property
    def worst_stability_constant(self) -> float | None:
        return None if self.stability_worst_case is None else self.stability_worst_case.value

    @property
    def stability_radius(self) -> float | None:
        """The norm of random noise at which C reaches 1. Infinite if no tested level gets there."""
        before = None
        for level in self.levels[1:]:
            if level.stability_constant is None:
                return None
            if level.stability_constant >= 1:
                low, constant = before or (0, 0)
                share = (1 - constant) / (level.stability_constant - constant)
                return (low + share * (level.noise - low)) * self.budget / self.noise
            before = level.noise, level.stability_constant
        return math.inf

    @property
    def verdict(self) -> str:
        worst, proven = self.gain.worst, self.gain.proven
        if self.certificate_violated:
            return f"Its certificate is false: a gain of {worst:.4g} was found."
        found = "No amplification was found" if worst <= 1.005 else f"Amplifies noise {worst:.3g}×"
        if worst > max(1.005, 2 * self.gain.random):
            found += f", where random noise shows only {self.gain.random:.2g}×"
        if proven is None:
            return f"{found}. Nothing is proved, so it may be worse."
        if self.floor is None:
            return (
                f"{found}. Proved to be at most {round_up(proven)}× in exact arithmetic: no floor "
                "is set."
            )
        return (
            f"{found}. Proved to be at most {round_up(proven)}×, once a floor of "
            f"{round_up(self.floor, 2)} times the noise is added to the change."
        )

    @property
    def floor(self) -> float | None:
        """The certificate's, over the norm of the noise. None if there is no finite one."""
        if self.certificate is None or math.inf in (self.certificate.floor, self.certificate.gain):
            return None
        return self.certificate.floor / self.budget

    def fails(self, limit: float | None = None) -> bool:
        """Whether its certificate is false, or a gain above the limit was found."""
        return self.certificate_violated or (limit is not None and self.gain.worst > limit)

    def __repr__(self) -> str:
        return described([self])

    def summary(self) -> dict[str, Any]:
        """Everything but the arrays, as plain values."""
        derived = [
            "lipschitz",
            "stability_constant",
            "worst_stability_constant",
            "stability_radius",
            "floor",
        ]
        names = [field.name for field in fields(self) if not field.name.endswith("worst_case")]
        values = {name: getattr(self, name) for name in [*names, *derived, "verdict"]}
        for name in ("gain", "trade_off", "provenance"):
            values[name] = values[name] and asdict(values[name])
        for name in ("levels", "sizes"):
            values[name] = list(map(asdict, values[name]))
        values["certificate"] = self.certificate and self.certificate.summary()
        return values | {"worst_index": self.worst_case.index}

    def save(self, path: str | Path) -> None:
        """Write the report: one HTML file that needs nothing else."""
        from wellposed.reports.audit import write_report

        write_report(Path(path), [self])


def described(audits: Sequence[Audit]) -> str:
    """A table of the figures, one of the gains by size, and the verdicts."""
    rows = [
        ["method", "PSNR dB", "accuracy", "C", "gain: random", "worst found", "proved", "floor"]
    ]
    for a in audits:
        figures = (a.psnr, a.accuracy, a.stability_constant, a.gain.random, a.gain.worst)
        proved = "none" if a.gain.proven is None else round_up(a.gain.proven)
        floor = "-" if a.floor is None else round_up(a.floor, 2)
        rows.append([a.name, *map(_cell, figures), proved, floor])
    shares = sorted({each.size for a in audits for each in a.sizes})
    by_size = [["worst gain at", *(f"{share:g} × noise" for share in shares)]]
    for a in audits:
        for around in dict.fromkeys(each.around for each in a.sizes):
            gains = {each.size: each.gain for each in a.sizes if each.around == around}
            by_size.append([f"{a.name}, {around} data", *(_cell(gains.get(s)) for s in shares)])
    verdicts = "\n".join(f"{a.name}: {a.verdict}" for a in audits)
    return "\n\n".join([_aligned(rows), _aligned(by_size), verdicts])


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:#.4g}"


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        lines.append("  ".join([first.ljust(widths[0]), *cells]))
    return "\n".join(lines)
