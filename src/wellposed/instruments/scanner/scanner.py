import dataclasses
from dataclasses import dataclass, replace
from typing import ClassVar, cast

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor

from wellposed.arrays import seeded
from wellposed.choices.settings import Settings
from wellposed.instruments.camera.survey import noise_in_detail
from wellposed.instruments.generic import Axis, Generic
from wellposed.instruments.model import Model
from wellposed.instruments.scanner import sinograms
from wellposed.instruments.scanner.blocked import Blocked, obstacle
from wellposed.instruments.scanner.calibration import Corrections, calibration
from wellposed.instruments.scanner.geometry import Field, Geometry
from wellposed.instruments.scanner.judge import has_one_sample
from wellposed.instruments.scanner.rows import Rows
from wellposed.instruments.scanner.sampling import sampled_of, typical_slice
from wellposed.layout import Axes, Layout
from wellposed.noise import Noise
from wellposed.noise.gaps import Bridging, bridged
from wellposed.noise.patches import fine_detail_ratio, measured_values, patch_noise
from wellposed.operators import Operator, Projection, Weighted

DARKEST = 0.02  # the share of the open beam down to which rays are weighted by their counts
BLANK = "No value was measured, so the image is blank."
PLAIN_FIELD, NO_CORRECTIONS, NO_ROWS = Field(Geometry()), Corrections(), Rows()


@dataclass(frozen=True)
class Scanner(Generic):
    """Its operator is a parallel or a fan beam. The slices of a volume share their settings."""

    priors: ClassVar[str] = "ct"
    drift: ClassVar[float] = 0.01  # from flat fields that drift, and from phase fringes
    masks_hide_pixels: ClassVar[bool] = False

    field: Field = PLAIN_FIELD
    axes: Axes = sinograms.BATCH
    corrections: Corrections = NO_CORRECTIONS
    rows: Rows = NO_ROWS
    level: float | None = None  # of a volume's noise, if another part of it has shown that
    _latest: dict[float | None, Projection] = dataclasses.field(default_factory=dict)  # by center

    @property
    def beam(self) -> Projection:
        return cast(Projection, self.operator.unweighted)

    @property
    def axis(self) -> Axis:
        return Axis(
            [self.beam.center + shift for shift in self.field.shifts or [0]],
            self.field.center_error,
            self.field.geometry.tilt or 0.0,
        )

    @property
    def likely_cause(self) -> str:
        return (
            "no one sample gives these views, so check that they are aligned, and check --angles "
            "and --center"
        )

    def is_inconsistent(self, A: Operator, y: Tensor, noise: Noise) -> bool:
        beam, corrected = cast(Projection, A.unweighted), replace(noise, weights=None)
        known = noise.measured(A)
        y = corrected.whiten(beam, y.nan_to_num(0, 0, 0))
        values, gaps = sinograms.with_gaps(y[0].mean(0), known, None)
        views, level = ~gaps.all(1) & values.any(1), noise.level or 0
        whole = bridged(values, gaps)[views]
        return not has_one_sample(whole, beam.degrees[views], Geometry.of(beam), level)

    def layout(self, channel_axis: int | None) -> Layout:
        return sinograms.layout(self.axes, channel_axis)

    def operator_of(self, A: Operator, index: int) -> Operator:
        """Under a tilted axis, each slice has its own center. So may the items of a batch."""
        heights = self.rows.heights
        if not self.field.shifts and not (self.field.geometry.tilt and heights is not None):
            return A
        center = self.field.center_at(0 if heights is None else heights[index], index)
        if center not in self._latest:
            geometry = replace(self.field.geometry, center=center)
            beam = geometry.beam(self.beam.degrees, self.beam.bins, self.field.border)
            beam.norm = self.beam.norm  # so that a weight and a gain mean the same in every slice
            self._latest.clear()
            self._latest[center] = beam
        if isinstance(A, Weighted):
            return Weighted.keeping_norm(self._latest[center], A.weights, A.norm)
        return self._latest[center]

    def find_noise(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings, index: int
    ) -> Noise:
        noise, blocked = self.examined(A, y, given, settings, index)
        if blocked is None:
            return noise
        return replace(noise, obstacle=obstacle(A.unweighted, blocked))

    def examined(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings, index: int
    ) -> tuple[Noise, Blocked | None]:
        """One sinogram's noise, and the shadow of what was too dense to measure."""
        beam = cast(Projection, A.unweighted)
        marked = self.rows.gaps_of(index)
        values, gaps = sinograms.with_gaps(y[0].mean(0), given.measured(A), marked)
        no_counts = self.rows.no_counts_of(index, len(values))
        found = calibration(
            values, gaps, beam.degrees, Geometry.of(beam), self.corrections, no_counts
        )
        noise, blocked = replace(given, notes=found.notes), None
        if found.offsets is not None:
            noise = replace(noise, offsets=torch.from_numpy(found.offsets))
        if found.starved.any():
            excess = np.where(gaps, values.max(), values) - found.with_offsets
            blocked = Blocked(found.starved, excess)

        left_out = found.faulty if marked is None else found.faulty | marked
        noise = replace(noise, repaired=int(left_out.sum()))
        if gaps.all():
            return replace(noise, weights=None, fill=Bridging.of(gaps)).noting(BLANK), None
        if noise.repaired and settings.adapts:
            noise = noise.times(torch.from_numpy(~left_out).float().to(y.device))
        elif not settings.adapts and (noise.repaired or noise.weights is not None):
            noise = replace(noise, weights=None, fill=Bridging.of(left_out | gaps))
        if (
            (exposure := self.rows.exposure) is None
            or not settings.adapts
            or noise.level is not None
        ):
            return noise, blocked
        # A line integral's variance is 1/counts. Its own noise would bias a ray's weight.
        counts = uniform_filter(exposure[index] * np.exp(-found.corrected.clip(-1, 20)), (1, 5))
        shares = np.nan_to_num(counts).clip(DARKEST, 1)
        weights = torch.from_numpy(np.sqrt(shares)).float().to(y.device)
        return replace(noise.times(weights), spread=1 / weights), blocked

    def _with_levels(self, model: Model, y: Tensor) -> Model:
        if self.axes != sinograms.VOLUME:
            return super()._with_levels(model, y)
        typical, level = typical_slice(y, sampled_of(y)), self.level
        if level is None:
            one = model.item(typical)
            level = self.with_level(one.operator, y[typical][None], one.noise).level
        noises = (n if n.level is not None else replace(n, level=level) for n in model.noises)
        return replace(model, noises=tuple(noises), typical=typical)

    def noise_level(self, A: Operator, y: Tensor) -> float:
        along_the_detector = patch_noise(measured_values(A, y), rank=1)
        return super().noise_level(A, y) if along_the_detector is None else along_the_detector

    def noise_for_errors(self, A: Operator, y: Tensor, noise: Noise) -> Noise:
        """A detector's bins share noise, and dark ones have more, as a picture's pixels do.

        Few views differ so much that part of their difference passes for noise. The finest detail
        along the detector does not depend on that, and the noise can be no stronger than it.
        """
        seen = noise_in_detail(A, y, noise)
        if seen is noise:
            return noise
        data = y.where(noise.as_measured(A, y), torch.nan)
        drawn = seen.sample(y, seeded(0))
        ratio = fine_detail_ratio(data[0].cpu().numpy(), drawn[0].cpu().numpy())
        return seen.scaled(min(ratio, 1))

    def with_surroundings(self, A: Operator, y: Tensor, x: Tensor) -> tuple[Operator, Tensor]:
        """FBP leaves out the part of a sample that lies beyond the image."""
        if not (border := self.field.unsolved):
            return A, x
        beam = cast(Projection, A.unweighted)
        wide = replace(self.field.geometry, center=beam.center).beam(
            beam.degrees, beam.bins, border
        )
        whole = wide.filtered_backprojection(self.overhang)(y)
        whole[..., border:-border, border:-border] = x
        return wide, whole

    def crop(self, x: Tensor) -> Tensor:
        inside = slice(self.field.border, -self.field.border or None)
        return x[..., inside, inside]
