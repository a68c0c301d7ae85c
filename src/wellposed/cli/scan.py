"""The volume that the options of `ct` and `info` describe."""

import logging
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import torch

from wellposed.cli import parse
from wellposed.cli.groups import ScanOptions
from wellposed.errors import InputError
from wellposed.io.scans import check_central, open_scan
from wellposed.jobs.volume import Volume, Window
from wellposed.tasks.choose import Options
from wellposed.tasks.ct import Geometry

log = logging.getLogger("wellposed")


def open_volume(source: Path, given: ScanOptions, options: Options, device: torch.device) -> Volume:
    file, mask = open_scan(source, given.flats, given.darks), options.get("mask")
    frames, (views, rows, bins) = file.frames, file.shape
    if given.angles is not None:
        frames = replace(frames, degrees=parse.angles(given.angles, views))
    if frames.degrees is None:
        raise InputError(f"{source} does not hold its angles: give them, as in --angles 0:180")
    if frames.degrees.size != views:
        if frames.degrees.size != bins or rows > 1:
            raise InputError(
                f"there are {frames.degrees.size} angles, but {source} has {views} views"
            )
        log.info("%s is stored as (bins, views), to judge by the number of angles", source)
        frames, views, bins = replace(frames, data=frames.data[:].T), bins, views
        mask = mask.T if isinstance(mask, np.ndarray) else mask
    file = replace(file, frames=frames)
    chosen = file.rows(parse.selection(given.slices, "--slices"))
    window = Window.of(
        (views, bins),
        parse.selection(given.views, "--views"),
        parse.selection(given.bins, "--bins"),
        given.binning,
    )
    if isinstance(mask, np.ndarray):
        options = options | {"mask": window.crop_mask(mask)}
    geometry = Geometry(**{field.name: getattr(given, field.name) for field in fields(Geometry)})
    volume = Volume(file, chosen, window, geometry, given.rings, options, device)
    if volume.geometry.source_to_axis is not None and not given.stacked_fans:
        check_central(chosen, rows)
    return volume
