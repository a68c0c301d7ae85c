"""Scans of discs, from their exact chords."""

import h5py
import numpy as np

BINS, HALF_TURN = 96, np.arange(0, 180, 1.5)
# x, y, radius and attenuation
SAMPLE = ((1, 2, 33, 0.03), (12, 11, 7, 0.02), (-13, -4, 9, -0.018), (6, -17, 3, 0.03))


def truth(discs=SAMPLE, size=BINS):
    x = (np.arange(3 * size) - (3 * size - 1) / 2) / 3
    fine = sum(mu * (np.hypot(x - a, -x[:, None] - b) < r) for a, b, r, mu in discs)
    return fine.reshape(size, 3, size, 3).mean((1, 3))


def integrals(degrees=HALF_TURN, center=(BINS - 1) / 2, discs=SAMPLE, source=np.inf):
    """The detector passes through the axis. With a `source` at some distance, the beam is a fan."""
    u = np.arange(BINS) - center + np.array([-1, 0, 1])[:, None, None] / 3
    slant = np.arctan(u / source)
    normal, offset = np.deg2rad(degrees)[:, None] - slant, u * np.cos(slant)
    total = 0
    for a, b, r, mu in discs:
        miss = offset - a * np.cos(normal) - b * np.sin(normal)
        total = total + 2 * mu * np.sqrt(np.maximum(r**2 - miss**2, 0))
    return total.mean(0)


def counted(line_integrals, beam=8000, seed=0):
    return np.random.default_rng(seed).poisson(beam * np.exp(-line_integrals)).astype(float)


def noisy(line_integrals, beam=8000):
    return -np.log(counted(line_integrals, beam) / beam)


def saved(path, counts, flats=8000, degrees=HALF_TURN):
    """A Data Exchange file, of one row or of several."""
    counts = counts.reshape(len(counts), -1, counts.shape[-1])
    with h5py.File(path, "w") as file:
        file["exchange/data"], file["exchange/theta"] = counts, degrees
        file["exchange/data_white"] = np.broadcast_to(flats, (5, *counts.shape[1:]))
    return path


def decibels(image, expected, where=...):
    error = (np.squeeze(image) - expected)[where]
    return 20 * np.log10(np.ptp(expected) / np.sqrt(np.mean(error**2)))
