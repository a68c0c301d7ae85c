"""What the detector and the beam did to one sinogram."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation

from wellposed.instruments.scanner.air import find_air
from wellposed.instruments.scanner.faults import find_faults
from wellposed.instruments.scanner.geometry import Geometry
from wellposed.instruments.scanner.overhang import unwrapped
from wellposed.instruments.scanner.rings import find_stripes
from wellposed.noise.gaps import bridged
from wellposed.noise.robust import deviation

FAULT_NOTES = (
    "Zingers were left out: lone values that the neighboring views do not confirm.",
    "Faulty columns of the detector were left out.",
    "Rays that were all but blocked were left out, so what blocked them is denser than it shows.",
)


@dataclass(frozen=True)
class Corrections:
    """Which flaws to look for. `wellposed.ct` explains each one."""

    repair: bool = False
    air: bool = False
    rings: bool = False
    of_cone: bool = False  # whether the sinogram is a row of one, which no one slice explains


class Calibration(NamedTuple):
    corrected: np.ndarray  # the sinogram without its offsets, and with its gaps bridged
    offsets: np.ndarray | None
    faulty: np.ndarray  # what counts as unmeasured, besides the gaps that were known
    starved: np.ndarray  # of those
    notes: tuple[str, ...]

    @property
    def with_offsets(self) -> np.ndarray:
        return self.corrected if self.offsets is None else self.corrected + self.offsets


def calibration(
    sinogram: np.ndarray,
    gaps: np.ndarray,
    degrees: np.ndarray,
    geometry: Geometry,
    corrections: Corrections,
    no_counts: np.ndarray | None,
) -> Calibration:
    """Stripes are told from the sample by way of the center, and without one they stay.

    If the values came from raw counts, `no_counts` says which of the gaps had none.
    """
    whole, degrees = bridged(sinogram, gaps), unwrapped(degrees)
    faulty, starved = np.zeros((2, *gaps.shape), bool)
    views, bins = np.flatnonzero(~gaps.all(1)), np.flatnonzero(~gaps.all(0))
    if not len(views):
        return Calibration(whole, None, faulty, starved, ())
    notes, span = [], slice(bins[0], bins[-1] + 1)  # what lies outside was never measured
    if corrections.repair:
        order = views[np.argsort(degrees[views], kind="stable")]
        empty = None if no_counts is None else no_counts[order, span]
        faults = find_faults(whole[order, span], degrees[order], empty)
        faulty[order, span] = faults.spikes | faults.columns | faults.starved
        starved[order, span] = faults.starved
        if starved.any():  # the rays beside a shadow graze the metal
            faulty |= binary_dilation(starved, np.ones((1, 5)))
        whole = bridged(whole, gaps | faulty) if faulty.any() else whole
        notes += [note for note, found in zip(FAULT_NOTES, faults, strict=True) if found.any()]

    seen, offsets = whole[views, span], np.zeros_like(whole)
    if corrections.rings and geometry.center is not None:
        fan_degrees = geometry.fan_degrees(gaps.shape[1])[span]
        center = geometry.center - span.start
        stripes = find_stripes(seen, degrees[views], center, fan_degrees, not corrections.of_cone)
        if stripes is not None:
            seen, offsets[views, span] = seen - stripes, stripes
            notes.append("Stripes, which would become rings, were removed.")
    usual_stripe = deviation(offsets[views[0], span])
    air = find_air(seen, degrees[views], usual_stripe) if corrections.air else None
    if air is not None and not air.is_zero:
        offsets[views, span] += air.across(seen.shape[1])
        notes.append("Air did not read zero, so its level was taken from each view.")
    if not offsets.any():
        return Calibration(whole, None, faulty, starved, tuple(notes))
    return Calibration(whole - offsets, offsets, faulty, starved, tuple(notes))
