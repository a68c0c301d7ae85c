"""The volume that the options of `ct` and `info` describe."""

from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import torch

from wellposed.choices.settings import Settings
from wellposed.cli import parse
from wellposed.cli.groups import ScanOptions
from wellposed.errors import InputError, positive
from wellposed.instruments.scanner import Corrections, Geometry, sinograms
from wellposed.instruments.scanner.volume_survey import is_solved_as_volume
from wellposed.io.scans import check_central, open_scan
from wellposed.jobs.slabs import VolumeInSlabs
from wellposed.jobs.volume import Volume, survey_of
from wellposed.jobs.window import Window


def open_volume(
    source: Path,
    given: ScanOptions,
    settings: Settings,
    device: torch.device,
    may_stream: bool = True,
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
    if given.row_height is not None:
        width = given.bin_width or frames.geometry.get("bin_width", 1)
        frames = replace(frames, aspect=positive(given.row_height, "the row height") / width)
    file = replace(file, frames=frames)
    selection = parse.selection(given.slices, "--slices")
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
    survey = survey_of(file, window, geometry, corrections)
    is_cone = survey.geometry.source_to_axis is not None and not given.stacked_fans
    is_strided = (selection.step or 1) > 1 and not is_cone and given.ndim is None
    aspect, is_stack = frames.aspect / window.pitch, given.stacked_fans or is_strided
    if is_solved_as_volume(survey, rows, aspect, given.ndim, is_stack, settings):
        return VolumeInSlabs(file, selection, window, survey, settings, device, may_stream)
    chosen = file.rows(selection)
    if is_cone:
        check_central(np.array(chosen) - (rows - 1) / 2)
    return Volume(file, chosen, window, survey, settings, device)
