from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np


@dataclass(frozen=True)
class Rows:
    """What a scan's file says of each slice's row on the detector. None where it says nothing."""

    heights: np.ndarray | None = None  # from the detector's middle row, in bins
    exposure: np.ndarray | None = None  # of raw counts: the open beam (rows, bins), up to 1
    unmeasured: np.ndarray | None = None  # (views, rows, bins)
    needs_air: bool = False  # whether the open beam is to be read beside the sample

    def __getitem__(self, rows: slice) -> Rows:
        return Rows(
            None if self.heights is None else self.heights[rows],
            None if self.exposure is None else self.exposure[rows],
            None if self.unmeasured is None else self.unmeasured[:, rows],
            self.needs_air,
        )

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        """Of parts of one file."""
        if len(parts) == 1:
            return parts[0]
        first, unmeasured = parts[0], None
        heights = [cast(np.ndarray, part.heights) for part in parts]
        exposures = [part.exposure for part in parts if part.exposure is not None]
        if marked := [part.unmeasured for part in parts if part.unmeasured is not None]:
            views, _, bins = marked[0].shape
            each = (
                np.zeros((views, len(own), bins), bool)
                if part.unmeasured is None
                else part.unmeasured
                for part, own in zip(parts, heights, strict=True)
            )
            unmeasured = np.concatenate(list(each), 1)
        exposure = np.concatenate(exposures) if exposures else None
        return cls(np.concatenate(heights), exposure, unmeasured, first.needs_air)

    def binned(self, group: int) -> Rows:
        """With so many neighbors as one row."""
        if group == 1:
            return self

        def means(values: np.ndarray, axis: int) -> np.ndarray:
            return np.add.reduceat(values, range(0, values.shape[axis], group), axis, "f4") / group

        return Rows(
            None if self.heights is None else means(self.heights, 0),
            None if self.exposure is None else means(self.exposure, 0),
            None if self.unmeasured is None else means(self.unmeasured, 1) > 0.5,
            self.needs_air,
        )

    def heights_of(self, count: int) -> np.ndarray:
        """Sinograms that form no volume are all at the same height."""
        return np.zeros(count) if self.heights is None else self.heights

    def no_counts_of(self, row: int, views: int) -> np.ndarray | None:
        """None if the values did not come from raw counts."""
        if self.exposure is None:
            return None
        gaps = self.gaps_of(row)
        is_lit = self.exposure[row] > 0.2 * np.nanmedian(self.exposure[row])
        return np.zeros((views, len(is_lit)), bool) if gaps is None else gaps & is_lit

    def gaps_of(self, row: int) -> np.ndarray | None:
        return None if self.unmeasured is None else self.unmeasured[:, row]
