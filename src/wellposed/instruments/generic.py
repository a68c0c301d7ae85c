import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from wellposed.arrays import Shape, magnitude, seeded, white_noise
from wellposed.choices.settings import Settings
from wellposed.errors import InputError
from wellposed.instruments.base import Instrument
from wellposed.instruments.model import Model
from wellposed.instruments.smooth_fits import check_real_image, residual_noise
from wellposed.layout import Layout
from wellposed.memory import check_solvable
from wellposed.methods.tiled import LARGEST_WHOLE, needs_tiles
from wellposed.noise import Noise, NoiseModel
from wellposed.noise.patches import patch_noise
from wellposed.operators import Operator, Weighted
from wellposed.operators.base import Window
from wellposed.spaces import middle


class Axis(NamedTuple):
    """Where a scanner's rotation axis projects to, as a result holds it."""

    centers: list[float | None]  # one for all items, or one for each
    error: float | None
    tilt: float | None


@dataclass(frozen=True)
class Generic(Instrument):
    """An instrument of which only the operator is known.

    A subclass overrides what it knows better: `find_noise`, `noise_level`, `crop` and the class
    attributes.
    """

    priors: ClassVar[str] = "photo"  # `convex` is the shipped model "ridge-" + this
    weighting: ClassVar[float] = 1  # the power of 1/noise that weights follow
    drift: ClassVar[float] = 0  # the share of the data's peak by which its zero may be off
    masks_hide_pixels: ClassVar[bool] = True  # whether unmeasured values leave holes in the image

    operator: Operator
    frame: bool = False  # whether only the frame of an open blur's scene is wanted
    overhang: int = 0  # bins by which a sample reaches beyond each end of a scanner's detector
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # what was corrected for all items
    doubts: tuple[str, ...] = field(default=(), kw_only=True)  # why no result can fit the data

    def layout(self, channel_axis: int | None) -> Layout:
        A = self.operator
        return Layout.plain(len(A.data_shape), A.image_space.rank, channel_axis)

    def calibrate(self, y: Tensor, settings: Settings) -> Model:
        A = self.masked(settings).operator
        if y.shape[2:] != A.data_shape:
            raise InputError(
                f"an item of the data has shape {tuple(y.shape[2:])}, but the operator gives "
                f"{A.data_shape}"
            )
        if y.is_cpu:  # a GPU says by itself when it is full
            self.check_memory(A, y, settings)
        y, noises = A.fill_unmeasured(A.as_data(y.detach())), []
        operators = tuple(self.operator_of(A, index) for index in range(len(y)))
        for index, item in enumerate(y.split(1)):
            own = settings.of_item(index, len(y))
            given = self.given_noise(item, own)
            whitened = given.whiten(A, item)  # which refuses what is not finite
            if own.adapts and A.complex_data and not A.image_space.complex:
                check_real_image(given.weighted(A), whitened)
            noises.append(self.find_noise(operators[index], item, given, own, index))
        return self._with_levels(Model(self, A, tuple(noises), operators=operators), y)

    def check_memory(self, A: Operator, y: Tensor, settings: Settings) -> None:
        """For one item's solve, and for all results."""
        values = A.image_space.unknowns * y.shape[1]
        solved = min(values, LARGEST_WHOLE) if needs_tiles(A, y.shape[1]) else values
        remedy = "take fewer or smaller images at once"
        check_solvable(solved, values * len(y), settings.adapts, remedy)

    def operator_of(self, A: Operator, index: int) -> Operator:
        """The operator of one item, where the batch as a whole has A."""
        return A

    def masked(self, settings: Settings) -> Self:
        """This instrument, with the user's mask as a part of its operator."""
        if settings.mask is None:
            return self
        return replace(self, operator=Weighted(self.operator, settings.mask))

    def given_noise(self, y: Tensor, settings: Settings) -> Noise:
        """What the user says of one item's noise."""
        noise = Noise(is_given=settings.noise is not None or settings.deviations is not None)
        if settings.skips_nan and not (known := y[0].isfinite().all(0)).all():
            noise = noise.times(known.float())
        if isinstance(settings.noise, NoiseModel):
            space = self.operator.image_space
            if not self.operator.is_local or space.complex or space.rank == 1:
                raise InputError("a noise model is for real pictures: give the noise as a number")
            return noise.with_model(settings.noise.for_channels(y.shape[1]))
        if settings.deviations is None:
            return replace(noise, level=settings.noise)
        deviations = settings.deviations.to(y.device)
        if settings.adapts:
            return noise.with_deviations(deviations, self.weighting)
        return replace(noise.with_deviations(deviations, 0), weights=noise.weights)  # a fixed map

    def find_noise(
        self, A: Operator, y: Tensor, given: Noise, settings: Settings, index: int
    ) -> Noise:
        """Add what the instrument did to item `index`, whose data is y. Its level may stay open."""
        return given

    def _with_levels(self, model: Model, y: Tensor) -> Model:
        pairs = zip(y.split(1), model.noises, strict=True)
        noises = tuple(self.with_level(model.operator, item, noise) for item, noise in pairs)
        return replace(model, noises=noises)

    def with_level(self, A: Operator, y: Tensor, noise: Noise) -> Noise:
        if noise.level is not None:
            return noise
        return replace(noise, level=self.noise_level(noise.weighted(A), noise.whiten(A, y)))

    def noise_level(self, A: Operator, y: Tensor) -> float:
        """The standard deviation of the noise in one item of whitened data."""
        # A smooth fit takes sharp edges for noise, unless the data measures them more than once.
        return min(residual_noise(A, y), 1.2 * _backprojected_noise(A, y))

    def noise_for_errors(self, A: Operator, y: Tensor, noise: Noise) -> Noise:
        """One item's noise in more detail than its method needs, if error bars need more."""
        return noise

    def with_surroundings(self, A: Operator, y: Tensor, x: Tensor) -> tuple[Operator, Tensor]:
        """The operator of all that the data y sees, and the image x within that."""
        return A, A.scene(x)

    def crop(self, x: Tensor) -> Tensor:
        """The part of the solved images that the user gets."""
        return x

    def window_of(self, shown: Shape, within: Shape) -> Window:
        """Where the user's image lies in the one of `with_surroundings`."""
        return middle(within, shown)

    def is_inconsistent(self, A: Operator, y: Tensor, noise: Noise) -> bool:
        """Whether a quick check shows that no image at all explains one item's data."""
        return False

    @property
    def likely_cause(self) -> str:
        """Of a result that does not fit its data, with what to try."""
        return "the operator, the noise or non-negativity may be wrong, so check each"

    @property
    def psf(self) -> np.ndarray | None:
        """A camera's point spread function."""
        return None

    @property
    def axis(self) -> Axis:
        return Axis([None], None, None)


def _backprojected_noise(A: Operator, y: Tensor) -> float:
    """The quietest detail of Aᵀy against that of unit noise. The image can only add to it."""
    size, rank = float(magnitude(y)), min(A.image_space.rank, 2)
    found, unit = (
        patch_noise(A.adjoint(data[0]).cpu().numpy(), rank)
        for data in (y / size, white_noise(y, seeded(0)))
    )
    return size * found / unit if found and unit else math.inf
