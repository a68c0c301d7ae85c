"""Scans: from an instrument's file to line integrals and angles."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import check_size, reading

log = logging.getLogger(__name__)

SCAN_SUFFIXES = (".h5", ".hdf5", ".hdf")
ALL = slice(None)


@dataclass(frozen=True)
class Scan:
    """Line integrals (views, rows, bins), and how many values had to be repaired."""

    projections: np.ndarray
    degrees: np.ndarray | None
    repaired: int = 0


def read_scan(path: str | Path, *, slices: slice = ALL) -> Scan:
    """Read the detector rows `slices` of a Data Exchange file, correcting flats and darks.

    A file with no flats is taken to hold line integrals already.
    """
    import h5py

    path = Path(path)
    with reading(path), h5py.File(path, "r") as file:
        if "exchange/data" not in file or file["exchange/data"].ndim != 3:
            raise InputError(f"{path} is not a Data Exchange scan: it has no 3-D exchange/data")
        group = file["exchange"]
        views, rows, bins = group["data"].shape
        chosen = range(rows)[slices]
        if not chosen or chosen.step < 0:
            raise InputError(f"{path} has {rows} slices, and none is selected")
        check_size(path, (views, len(chosen), bins))

        def frames(name: str) -> np.ndarray | None:
            if name not in group or group[name].size == 0:
                return None
            if group[name].shape[-2:] != (rows, bins):
                raise InputError(f"{path}: {name} is {group[name].shape}, not (…, {rows}, {bins})")
            selected = group[name][..., chosen.start : chosen.stop : chosen.step, :]
            return np.asarray(selected, np.float32).reshape(-1, len(chosen), bins)

        data, flats, darks = frames("data"), frames("data_white"), frames("data_dark")
        degrees = _degrees(group["theta"]) if "theta" in group else None
        if flats is None and group["data"].dtype.kind in "iu":
            raise InputError(f"{path} holds counts but no flat fields (exchange/data_white)")
    assert data is not None
    if flats is None:
        log.info("%s has no flat fields, so its values are taken as line integrals", path)
        return Scan(data, degrees)
    projections, repaired = line_integrals(data, flats, darks)
    return Scan(projections, degrees, repaired)


def _degrees(theta: Any) -> np.ndarray:
    units = str(np.asarray(theta.attrs.get("units", "degrees")).astype(str))
    angles = np.asarray(theta, np.float64).ravel()
    return np.rad2deg(angles) if "rad" in units.lower() else angles


def line_integrals(
    counts: np.ndarray, flats: np.ndarray, darks: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """−log((counts − dark)/(flat − dark)) from stacks of frames, and the number of repairs.

    Values with no logarithm (dead pixels, counts at the dark level) are interpolated along bins.
    """
    dark = 0 if darks is None else darks.mean(0, dtype=np.float32)
    signal, beam = counts - dark, flats.mean(0, dtype=np.float32) - dark
    with np.errstate(all="ignore"):
        integrals = -np.log(signal / beam, dtype=np.float32)
    bad = ~(np.isfinite(integrals) & (beam > 0))
    if bad.mean() > 0.5:
        raise InputError("most counts or flats are at or below the dark level: are they swapped?")
    bins = np.arange(counts.shape[-1])
    for line in zip(*np.nonzero(bad.any(-1)), strict=True):
        good = ~bad[line]
        integrals[line] = np.interp(bins, bins[good], integrals[line][good]) if good.any() else 0
    if repaired := int(bad.sum()):
        log.info("repaired %d values that were at or below the dark level, or not finite", repaired)
    return integrals, repaired
