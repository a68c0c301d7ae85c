"""What is proved of a reconstructor. The theorems are in docs/guarantees.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context


@dataclass(frozen=True)
class Certificate:
    """For any two data arrays y and y′, with computed images x and x′:

        ‖x − x′‖ ≤ gain·‖y − y′‖/‖A‖ + slack + slack′.

    `gain` is infinite where only `measured_gain` is proved, which bounds ‖A(x − x′)‖/‖y − y′‖
    for exact minimizers. `slack` bounds how far one computed image is from the exact one, in the
    image's units; it is None until the certificate comes with a result.

    If `norm` is "weighted", each change of the data counts times its weight, which is at most 1.
    The bound on the gain then holds in the plain norm too. If it is "filled", y and y′ are the data
    after their missing and faulty pixels were filled in from the pixels around them.
    """

    gain: float
    reason: str
    assumptions: tuple[str, ...] = ()
    measured_gain: float | None = None
    slack: float | None = None
    norm: str = "plain"

    @staticmethod
    def weakest(certificates: Sequence[Certificate | None]) -> Certificate | None:
        proved = [c for c in certificates if c]
        if len(proved) < len(certificates):
            return None
        measured = [c.measured_gain for c in proved if c.measured_gain is not None]
        weakest = max(proved, key=lambda c: c.gain)
        return replace(
            weakest, measured_gain=max(measured) if len(measured) == len(proved) else None
        )

    def __str__(self) -> str:
        lines = []
        if math.isfinite(self.gain):
            lines.append(
                f"Proved: gain ≤ {round_up(self.gain)}. No change of the data, of any size or "
                f"pattern, moves the image by more than {round_up(self.gain)} times its norm "
                "over ‖A‖."
            )
        else:
            lines.append("No bound on the gain is proved: set a maximum gain to get one.")
        if self.measured_gain is not None:
            lines.append(
                "Proved: the measured part of the image, Ax, moves by at most "
                f"{round_up(self.measured_gain)} times the change of the data."
            )
        if self.norm == "weighted":
            lines.append(
                "Norm: data is measured with each value times its weight, which is 1 for the "
                "least noisy and 0 for the unmeasured. The gain holds in the plain norm too."
            )
        if self.norm == "filled":
            lines.append(
                "Norm: data is measured after its missing and faulty pixels were filled in, so a "
                "change beside such a pixel counts there again."
            )
        lines.append(f"Why: {self.reason}.")
        lines.append(f"Assumes: {'; '.join((*self.assumptions, 'exact arithmetic'))}.")
        if self.slack is None:
            lines.append("Slack: an iterative solver adds its distance from the exact image.")
        elif self.slack == 0:
            lines.append("Slack: none; the image is exact.")
        elif math.isfinite(self.slack):
            lines.append(
                f"Slack: the computed image is proved within {round_up(self.slack)} (in norm) of "
                "the exact one. Each image adds its slack to the bound; a lower tolerance "
                "shrinks it."
            )
        return "\n".join(lines)


def round_up(bound: float, digits: int = 4) -> str:
    """An upper bound as text that is still one, to nine digits."""
    if not math.isfinite(bound):
        return "∞"
    return f"{float(Context(digits, ROUND_CEILING).create_decimal(f'{bound:.9g}')):.{digits}g}"
