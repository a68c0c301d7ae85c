"""What is proved of a reconstructor. The theorems are in docs/guarantees.md."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from decimal import ROUND_CEILING, Context
from typing import Any

from wellposed.errors import positive

NORMS = ("plain", "weighted", "filled")


@dataclass(frozen=True)
class Certificate:
    """For two data arrays y and y′ of the method's own shape whose solves converge, the computed
    images obey

        ‖A‖·‖x − x′‖ ≤ gain·(‖y − y′‖ + floor).

    The `floor` is a norm in the data's units, and covers the solver's error and rounding. Where it
    is infinite, the gain is proved only of the exact images. `gain` is infinite where only
    `measured_gain` is proved, which bounds ‖A(x − x′)‖/‖y − y′‖ for exact images. `slack` bounds
    how far one result's image is from the exact one; it is None without a result.

    If `norm` is "weighted", each change of the data counts times its weight, which is at most 1.
    The bound then holds in the plain norm too. If it is "filled", y and y′ are the data after
    their missing and faulty pixels were filled in from the pixels around them.

    The last four fields put the bound into the data's units. They are None without a result.
    """

    gain: float
    reason: str
    assumptions: tuple[str, ...] = ()
    measured_gain: float | None = None
    slack: float | None = None
    norm: str = "plain"
    floor: float = 0
    operator_norm: float | None = None
    data_size: int | None = None  # how many values the data has
    image_size: int | None = None
    noise: float | None = None  # its root mean square

    @staticmethod
    def weakest(certificates: Sequence[Certificate | None]) -> Certificate | None:
        """What holds of each of several methods."""
        proved = [c for c in certificates if c]
        if len(proved) < len(certificates):
            return None
        measured = [c.measured_gain for c in proved if c.measured_gain is not None]
        return replace(
            max(proved, key=lambda c: c.gain),
            measured_gain=max(measured) if len(measured) == len(proved) else None,
            floor=max(c.floor for c in proved),
            norm=max((c.norm for c in proved), key=NORMS.index),
        )

    @staticmethod
    def joined(certificates: Sequence[Certificate | None]) -> Certificate | None:
        """What holds of several items as one array, given each one's certificate."""
        if (weakest := Certificate.weakest(certificates)) is None:
            return None

        def total(name: str, add: Callable[[list[Any]], Any]) -> Any:
            values = [getattr(c, name) for c in certificates]
            return None if None in values else add(values)

        return replace(
            weakest,
            floor=total("floor", lambda floors: math.hypot(*floors)),
            slack=total("slack", lambda slacks: math.hypot(*slacks)),
            operator_norm=total("operator_norm", min),
            data_size=total("data_size", sum),
            image_size=total("image_size", sum),
            noise=total("noise", lambda levels: math.hypot(*levels) / math.sqrt(len(levels))),
        )

    def __str__(self) -> str:
        """What is proved, in at most two lines."""
        if not math.isfinite(self.gain):
            return "No bound on the image's change is proved: set a maximum gain to get one."
        if not (self.operator_norm and self.data_size and self.image_size):
            return f"Proved for these settings: {self.claim}."
        factor = self.gain / self.operator_norm * math.sqrt(self.data_size / self.image_size)
        floor, noise = self.floor / math.sqrt(self.data_size), self.noise or 0
        data = "the filled-in data" if self.norm == "filled" else "the data"
        return (
            f"Proved for these settings: if {data} changes by as much as its noise ({noise:.3g}), "
            f"the image moves by at most {round_up(factor * (noise + floor), 3)}, both as root "
            "mean squares.\nFor any change that it can solve for, the limit is "
            f"{round_up(factor, 3)} × (the change + {round_up(floor, 3)}): a gain of "
            f"{round_up(self.gain)}, and a floor that covers the solver's error and rounding."
        )

    def summary(self) -> dict[str, Any]:
        """The fields and the `details`, as plain values."""
        return asdict(self) | {"details": self.details}

    @property
    def claim(self) -> str:
        """The gain with its floor, as a clause."""
        gain = f"the gain is at most {round_up(self.gain)}"
        if self.floor == math.inf:
            return f"{gain} in exact arithmetic, with no floor set for the computed images"
        return f"{gain}, once a floor of {round_up(self.floor)} is added to the change's norm"

    @property
    def details(self) -> list[str]:
        """The theorem in full, sentence by sentence."""
        lines = []
        if math.isfinite(self.gain):
            lines.append(
                "Theorem: for any two data arrays y and y′ whose solves converge, the computed "
                "images x and x′ obey ‖A‖·‖x − x′‖ ≤ gain·(‖y − y′‖ + floor). Here ‖·‖ is the "
                f"Euclidean norm, A maps an image to its data, and {self.claim}."
            )
        if self.measured_gain is not None:
            lines.append(
                "In exact arithmetic, the measured part of the image, Ax, moves by at most "
                f"{round_up(self.measured_gain)} times the change of the data."
            )
        if self.norm == "weighted":
            lines.append(
                "Norm: data is measured with each value times its weight, which is 1 for the "
                "least noisy and 0 for the unmeasured. The bound holds in the plain norm too."
            )
        if self.norm == "filled":
            lines.append(
                "Norm: data is measured after its missing and faulty pixels were filled in, so a "
                "change beside such a pixel counts there again."
            )
        lines.append(f"Why: {self.reason}.")
        assumptions = (*self.assumptions, "float64, in which the bounds are checked, is exact")
        lines.append(f"Assumes: {'; '.join(assumptions)}.")
        if self.slack is not None and math.isfinite(self.slack):
            lines.append(f"This image is within {round_up(self.slack)} of the exact one, in norm.")
        return lines


def checked_floor(floor: float) -> float:
    return floor if floor == math.inf else positive(floor, "the floor")


def allowed_slack(gain: float, floor: float, operator_norm: float) -> float:
    """The distance from the exact image within which each solve must end."""
    return math.inf if math.inf in (gain, floor) else gain * floor / (2 * operator_norm)


def round_up(bound: float, digits: int = 4) -> str:
    """An upper bound as text that is still one, to nine digits."""
    if not math.isfinite(bound):
        return "∞"
    return f"{float(Context(digits, ROUND_CEILING).create_decimal(f'{bound:.9g}')):.{digits}g}"
