"""The volume that the options of `ct` and `info` describe."""

from dataclasses import fields, replace
from pathlib import Path

import torch

from wellposed.choices.settings import Settings
from wellposed.cli import parse
from wellposed.cli.groups import ScanOptions
from wellposed.errors import InputError
from wellposed.instruments.scanner import Corrections, Geometry, sinograms
from wellposed.io.scans import check_central, open_scan
from wellposed.jobs.volume import Volume, Window


def open_volume(
    source: Path, given: ScanOptions, settings: Settings, device: torch.device
) -> Volume:
    file, mask = open_scan(source, given.flats, given.darks, given.axis), settings.mask
    frames, (views, rows, bins) = file.frames, file.shape
    if given.angles is not None:
        frames = frames.with_degrees(parse.angles(given.angles, views))
        if parse.is_spread(given.angles):
            frames.check_none_is_missing()
    if frames.degrees is None:
        raise InputError(f"{source} does not hold its angles: give them, as in --angles 0:180")
    if rows > 1:
        sinograms.find_axes(file.shape, frames.degrees.size, is_scan=True)
    elif sinograms.find_axes((views, bins), frames.degrees.size) == sinograms.TRANSPOSED:
        frames, views, bins = replace(frames, data=frames.data[:].T), bins, views
        mask = None if mask is None else mask.T
    file = replace(file, frames=frames)
    chosen = file.rows(parse.selection(given.slices, "--slices"))
    window = Window.of(
        (views, bins),
        parse.selection(given.views, "--views"),
        parse.selection(given.bins, "--bins"),
        given.binning,
    )
    if mask is not None:
        settings = replace(settings, mask=window.crop_mask(mask))
    geometry = Geometry(**{field.name: getattr(given, field.name) for field in fields(Geometry)})
    corrections = Corrections(given.repair, given.air, given.rings)
    volume = Volume(file, chosen, window, geometry, corrections, settings, device)
    if volume.survey.geometry.source_to_axis is not None and not given.stacked_fans:
        check_central(chosen, rows)
    return volume
