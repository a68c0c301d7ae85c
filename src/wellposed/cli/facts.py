"""What `info` finds out."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wellposed.arrays import as_tensor
from wellposed.cli.groups import ScanOptions
from wellposed.cli.scan import open_volume
from wellposed.io.scans import instrument_frames
from wellposed.jobs import estimate
from wellposed.jobs.photos import Photos
from wellposed.methods.sensor import Sensor
from wellposed.operators import Identity
from wellposed.tasks.ct import Geometry
from wellposed.tasks.photos import Photo, denoise

CPU = torch.device("cpu")


def facts(source: Path, given: ScanOptions) -> dict[str, Any]:
    is_scan = given != ScanOptions() or (source.is_file() and instrument_frames(source))
    has_angles = source.is_dir() and any(source.glob("angle*"))
    found, costs = _scan(source, given) if is_scan or has_angles else _photos(source)
    return found | {f"estimated_{name}": float(f"{cost:.2g}") for name, cost in costs.items()}


def _photos(source: Path) -> tuple[dict[str, Any], dict[str, float]]:
    work = Photos(source, source.is_dir(), denoise, {}, CPU, False)
    image = work.read(work.typical)
    image = image.plane((0,) * len(image.lead))
    y = as_tensor(image.values, finite=False)
    y = (y.movedim(-1, 0) if image.color else y[None])[None]
    known, spacing = y[0].isfinite().all(0), image.spacing
    found = {
        "kind": ("color" if image.color else "gray") + (" images" if work.lead else " image"),
        "shape": work.lead + image.values.shape,
        "type": image.values.dtype.name,
        "unit": image.unit or ("sRGB code values" if image.srgb else "not stated: taken as linear"),
        "pixel_size": spacing and f"{spacing.across:g} × {spacing.down:g} {spacing.unit}",
        "not_finite": int((~known).sum()) or None,
    }
    if known.any():
        sensor = Sensor() if known.all() else Sensor(weights=known.float())
        sensor = Photo(Identity(known.shape), {}).sense(0, y, sensor)
        found |= {
            "range": f"{float(y[..., known].min()):g} to {float(y[..., known].max()):g}",
            "noise": (sensor.noise or 0)
            * (1 if sensor.spread is None else float(sensor.spread.median())),
            "noise_model": "white" if sensor.spread is None else "grows with the signal",
            "background": sensor.background or None,
        }
    return found, estimate.for_photo(y.numel(), len(work.names))


def _scan(source: Path, given: ScanOptions) -> tuple[dict[str, Any], dict[str, float]]:
    volume = open_volume(source, given, {"method": "fbp", "mask": None}, CPU)
    choices, frames, degrees = volume.choose(), volume.file.frames, volume.degrees
    geometry = Geometry(**choices["field"]["geometry"])
    lengths = {
        name: value for name, value in asdict(geometry).items() if name not in ("size", "center")
    }
    found = {
        "kind": f"{'parallel' if geometry.source_to_axis is None else 'fan'}-beam scan",
        "shape": volume.file.shape,
        "axes": "views, rows, bins",
        "values": "line integrals" if frames.flats is None else "counts",
        "flats": (frames.flats is not None and frames.flats.shape[0]) or None,
        "darks": (frames.darks is not None and frames.darks.shape[0]) or None,
        "angles": f"{len(degrees)} from {degrees.min():g} to {degrees.max():g} degrees",
        "unit": frames.unit or "not stated",
        **lengths,
        "center": volume.window.to_detector(geometry.center or 0),
        "wider_than_the_detector": bool(choices["field"]["overhang"]) or None,
        "noise": choices["study"]["noise"],
        "result": (len(volume.rows), *geometry.size),
    }
    few = degrees[np.linspace(0, len(degrees) - 1, min(len(degrees), 24)).astype(int)]
    A = geometry.beam(few, len(volume.window.bins) // given.binning, choices["field"]["border"])
    return found, estimate.for_scan(A, len(degrees), len(volume.rows))
