"""What `info` finds out."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wellposed.arrays import as_tensor
from wellposed.choices.settings import Settings
from wellposed.cli.groups import ScanOptions
from wellposed.cli.scan import open_volume
from wellposed.cli.summary import noise_in_words
from wellposed.instruments import Camera
from wellposed.instruments.camera import mosaic, sky
from wellposed.instruments.scanner import Field
from wellposed.io.image import Image, Optics
from wellposed.io.scan_formats import header_in, instrument_frames
from wellposed.jobs import estimate
from wellposed.jobs.photos import Photos
from wellposed.jobs.slabs import VolumeInSlabs
from wellposed.noise import Noise
from wellposed.operators import gaussian_psf

CPU = torch.device("cpu")
HOUR = 3600  # seconds


def facts(source: Path, given: ScanOptions) -> dict[str, Any]:
    is_scan = given != ScanOptions() or bool(header_in(source))
    is_scan = is_scan or not (source.is_dir() or instrument_frames(source) is None)
    has_angles = source.is_dir() and any(source.glob("angle*"))
    found, costs = _scan(source, given) if is_scan or has_angles else _photos(source)
    return found | {f"estimated_{name}": float(f"{cost:.2g}") for name, cost in costs.items()}


def _photos(source: Path) -> tuple[dict[str, Any], dict[str, float]]:
    work = Photos(
        source,
        source.is_dir(),
        lambda shape, *_: Camera.for_denoising(shape),
        Settings(),
        CPU,
        False,
    )
    image = work.read(work.typical)
    image = image.plane((0,) * len(image.lead))
    y = as_tensor(mosaic.split(image.values)[0] if image.mosaic else image.values, finite=False)
    y = (y.movedim(-1, 0) if image.color else y[None])[None]
    known, spacing = y[0].isfinite().all(0), image.spacing
    found = {
        "kind": ("color" if image.color else "Bayer" if image.mosaic else "gray")
        + (" images" if work.lead else " image"),
        "shape": work.lead + image.values.shape,
        "type": image.values.dtype.name,
        "unit": image.unit or _kind_of_values(image),
        "pixel_size": spacing and f"{spacing.across:g} × {spacing.down:g} {spacing.unit}",
        **_acquisition(image, work.axes),
        "not_finite": int((~known).sum()) or None,
    }
    if known.any():
        noise = Camera.for_denoising(known.shape).calibrate(y, Settings(skips_nan=True)).noise
        typical = 1 if noise.spread is None else float(noise.spread.median())
        found |= {
            "range": f"{float(y[..., known].min()):g} to {float(y[..., known].max()):g}",
            "noise": (noise.level or 0) * typical,
            "noise_model": noise_in_words(noise),
            "background": _background(y[0].where(known, torch.nan).numpy(), noise) or None,
            "notes": " ".join(noise.notes) or None,
        }
    return found, estimate.for_photo(y.numel(), len(work.names))


def _acquisition(image: Image, axes: str | None) -> dict[str, Any]:
    """What a microscope's file states. Lengths are in µm, and a list has each channel's value."""
    optics, spacing = image.optics or Optics(), image.spacing_in("um")
    voxel = [spacing.depth, spacing.down, spacing.across] if spacing and spacing.depth else None
    stated = {
        "axes": axes and f"{axes}{'Z' if optics.axial else 'Y'}X",
        "voxel_size_zyx_um": voxel,
        "interval_seconds": image.interval,
        "numerical_aperture": optics.na,
        "immersion_index": optics.immersion,
        "sample_index": optics.sample,
        "channels": list(optics.names),
        "modes": list(optics.modes),
        "emission_um": list(optics.wavelengths),
        "excitation_um": list(optics.excitations),
        "pinhole_airy_units": list(optics.pinholes),
    }
    return {name: value or None for name, value in stated.items()}


def _kind_of_values(image: Image) -> str:
    if image.curve is None:
        return "not stated: taken as linear"
    return "sRGB code values" if image.srgb else "code values with a tone curve"


def _background(values: np.ndarray, noise: Noise) -> float:
    """The lowest level of a plain sky, as deblurring finds it under a PSF of middling width."""
    found = sky.sky_of(values, noise, gaussian_psf(1.5))
    return float(found.floor.min()) if found is not None and found.emptiness == 1 else 0


def _scan(source: Path, given: ScanOptions) -> tuple[dict[str, Any], dict[str, float]]:
    volume = open_volume(source, given, Settings(), CPU)
    choices = volume.choose(Settings("fbp"))  # which finds the geometry and the noise, and no more
    frames, degrees = volume.file.frames, volume.survey.degrees
    field = Field.from_json(choices["field"])
    geometry = field.geometry
    lengths = {
        name: value
        for name, value in asdict(geometry).items()
        if name not in ("size", "center", "tilt", "center_row")
    }
    in_slabs = isinstance(volume, VolumeInSlabs)
    beam = "parallel" if geometry.source_to_axis is None else "cone" if in_slabs else "fan"
    found = {
        "kind": f"{beam}-beam scan",
        "shape": volume.file.shape,
        "axes": "views, rows, bins",
        "values": "line integrals" if frames.flats is None else "counts",
        "flats": (frames.flats is not None and frames.flats.shape[0]) or None,
        "darks": (frames.darks is not None and frames.darks.shape[0]) or None,
        "angles": f"{len(degrees)} from {degrees.min():g} to {degrees.max():g} degrees",
        "unit": frames.unit or "not stated",
        **lengths,
        "center": volume.window.to_detector(geometry.center or 0),
        "center_error": field.center_error and field.center_error * volume.window.pitch,
        "tilt": geometry.tilt or None,
        "center_row": frames.geometry.get("center_row")
        if given.center_row is None
        else given.center_row,
        "turns_against_the_angles": field.is_reversed or None,
        "wider_than_the_detector": bool(field.overhang) or None,
        "noise": choices["plan"]["noise"],
        "result": (len(volume.names), *geometry.size),
        "ndim": 3 if in_slabs else 2,
    }
    if isinstance(volume, VolumeInSlabs):
        # A solver needs room for the whole sample, where FDK does without.
        scanner = volume.scanner({"field": replace(field, border=field.unsolved).to_json()})
        slabs = volume.slabs(scanner)
        costs = estimate.for_volume(scanner.beam, slabs, scanner.held_values(slabs, Settings()))
        # Binned, the slabs would hardly overlap.
        share = 1.3 * len(scanner.kept) / sum(len(slab.solved) for slab in slabs)
        advice = _advice(costs["ct_seconds"], given.binning, beam, min(share, 1))
        return found | {"advice": advice}, costs
    few = degrees[np.linspace(0, len(degrees) - 1, min(len(degrees), 24)).astype(int)]
    A = geometry.beam(few, volume.survey.bins, field.border)
    costs = estimate.for_scan(A, len(degrees), len(volume.rows))
    return found | {"advice": _advice(costs["ct_seconds"], given.binning, beam)}, costs


def _advice(seconds: float, binning: int, beam: str, share: float = 1) -> str | None:
    """Binning shrinks each slice, and the number of a cone's slices too. Only this `share` of the
    time is then needed for each voxel."""
    if seconds <= HOUR:
        return None
    power = 3 if beam == "cone" else 2
    better = max(binning + 1, math.ceil(binning * (share * seconds / HOUR) ** (1 / power)))
    return f"--binning {better} would take about an hour or less, and --method fbp is far faster"
