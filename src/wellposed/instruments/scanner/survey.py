import logging
import math
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.base import Instrument
from wellposed.instruments.model import Model
from wellposed.instruments.sampling import typical_slice
from wellposed.instruments.scanner import sinograms
from wellposed.instruments.scanner.center import find_center
from wellposed.instruments.scanner.geometry import Field, Geometry
from wellposed.instruments.scanner.overhang import cut_off, is_full_turn, overhang
from wellposed.instruments.scanner.scanner import Scanner
from wellposed.layout import Axes, Layout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey(Instrument):
    """A scanner whose geometry is partly still to be found from the data."""

    degrees: np.ndarray
    bins: int
    geometry: Geometry
    axes: Axes
    rings: bool
    exposure: np.ndarray | None = None

    def layout(self, channel_axis: int | None) -> Layout:
        return sinograms.layout(self.axes, channel_axis)

    def calibrate(self, y: Tensor, settings: Settings) -> Model:
        return self.scanner(self.locate(y, settings)).calibrate(y, settings)

    def scanner(self, field: Field) -> Scanner:
        if field.overhang:
            log.info("the sample is wider than the detector, so its overall level is an estimate")
        A = field.geometry.beam(self.degrees, self.bins, field.border)
        return Scanner(
            A,
            border=field.border,
            overhang=field.overhang,
            axes=self.axes,
            rings=self.rings,
            exposure=self.exposure,
        )

    def locate(self, y: Tensor, settings: Settings) -> Field:
        """Find the axis and the sample in the sinogram that shows the most."""
        sinogram = self._typical_sinogram(y, settings)
        sinograms.check_orientation(sinogram)
        sinograms.check_logarithm(sinogram)
        geometry, center = self.geometry, self.geometry.center
        if center is None:
            center = find_center(sinogram, self.degrees, fan=geometry.source_to_axis is not None)
        elif not 0 <= center <= self.bins - 1:
            raise InputError(f"the center, {center}, is not on the detector's {self.bins} bins")

        # In a full turn, the long side of the detector sees what the short side misses.
        ends, sides = cut_off(sinogram), np.array([center + 0.5, self.bins - 0.5 - center])
        one_sided = is_full_turn(self.degrees) and ends.any() and sides.min() < 0.9 * sides.max()
        width = 2 * sides.max() if one_sided else self.bins
        geometry = replace(geometry, center=center).spanning(width)
        thickness = ends[sides.argmax()] if one_sided else ends.max()
        beyond = math.ceil(overhang(thickness) * sides.max())
        if not settings.adapts:
            return Field(geometry, 0, beyond)
        if not beyond:
            sinograms.check_coverage(geometry.beam(self.degrees, self.bins), sinogram)
            return Field(geometry)

        radius = (sides.max() + beyond) * geometry.spacing
        radius = min(radius, 0.65 * (geometry.source_to_axis or math.inf))
        border = math.ceil(radius / (geometry.pixel_size or 1) - min(geometry.size) / 2)
        return Field(geometry, max(0, border), beyond)

    def _typical_sinogram(self, y: Tensor, settings: Settings) -> np.ndarray:
        slices = y.detach().flatten(0, 1)
        sinogram, known = slices[typical_slice(slices)].cpu(), settings.mask
        if settings.skips_nan:
            known = sinogram.isfinite() if known is None else sinogram.isfinite() & known.cpu()
        return sinograms.filled(sinogram, known)
