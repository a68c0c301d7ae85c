"""Opposite views of parallel rays are mirror images about the center."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

from wellposed.instruments.scanner.overhang import is_full_turn

TAPER = 6  # bins
FEWEST_VIEWS, MOST_VIEWS = 16, 192  # in half a turn
WIDEST_GAP = 10  # degrees


def mirrored(row: np.ndarray, center: float) -> np.ndarray:
    """It is zero where the mirror image lies beyond the detector."""
    places = np.arange(len(row))
    return np.interp(2 * center - places, places, row, 0, 0)


def as_parallel(
    sinogram: np.ndarray, degrees: np.ndarray, fan_degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From views in the order of their angles: views of parallel rays, and their angles."""
    if not fan_degrees.any():
        return sinogram, degrees
    period = 360 if is_full_turn(degrees) else None
    first, last = degrees[0] - fan_degrees.min(), degrees[-1] - fan_degrees.max()
    whole = degrees if period else degrees[(degrees >= first) & (degrees <= last)]
    columns = zip(sinogram.T, fan_degrees, strict=True)
    rays = [np.interp(whole + gamma, degrees, column, period=period) for column, gamma in columns]
    return np.transpose(rays).astype(sinogram.dtype), whole


def half_turns(views: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """(up to 2, views, bins), at even steps, up to the first gap."""
    if len(degrees) < FEWEST_VIEWS:
        return views[None][:0]
    step = max(float(np.median(np.diff(degrees))), 180 / MOST_VIEWS)
    count = max(1, round(180 / step))
    whole = min(2, int((np.ptp(degrees) + 1.5 * step) / 180)) if count >= FEWEST_VIEWS else 0
    gaps = np.flatnonzero(np.diff(degrees) > max(WIDEST_GAP, 3 * step))
    whole = min(whole, int((degrees[gaps[0]] - degrees[0] + step) / 180)) if len(gaps) else whole
    wanted = degrees[0] + 180 / count * np.arange(whole * count)
    positions = np.interp(wanted, degrees, np.arange(len(degrees)))
    before = positions.astype(int).clip(0, len(views) - 2)
    share = (positions - before)[:, None].astype(views.dtype)
    even = (1 - share) * views[before] + share * views[before + 1]
    return even.reshape(whole, count, views.shape[1])


@dataclass(frozen=True)
class Mirror:
    """The part of a detector that lies on both sides of the center."""

    bins: int
    center: float

    @cached_property
    def window(self) -> np.ndarray:
        reach = min(self.center, self.bins - 1 - self.center) + 1
        inside = (reach - np.abs(np.arange(self.bins) - self.center)) / TAPER
        return np.sin(np.pi / 2 * inside.clip(0, 1), dtype=np.float32) ** 2

    @property
    def is_whole(self) -> np.ndarray:
        """For each bin, whether the window leaves it all but untouched."""
        return self.window > 0.9

    @cached_property
    def length(self) -> int:
        return 2 * next_fast_len(self.bins * 5 // 8, real=True)

    @cached_property
    def turn(self) -> np.ndarray:
        return np.exp(2j * np.pi * rfftfreq(self.length) * self.center).astype(np.complex64)

    def spectrum(self, rows: np.ndarray) -> np.ndarray:
        """Its real part is that of the even part of the rows, and its imaginary part of the odd."""
        return rfft(rows * self.window, self.length) * self.turn

    def matches(self, odd: np.ndarray) -> np.ndarray:
        """For each bin, the inner product of this spectrum with that of the bin's odd part."""
        return irfft(1j * odd * self.turn.conj())[..., : self.bins] * self.length / 2
