from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.arrays import Map, checked_finite, in_float64, white_noise
from wellposed.noise.picture import NoiseModel
from wellposed.noise.spectrum import total_power
from wellposed.operators import Operator, Weighted
from wellposed.operators.base import Window
from wellposed.spaces import cut

# Where the noise is fainter than this share of its usual size, the prior fades no further.
FAINTEST_SHADING = 0.15
REACH = 8  # pixels, over which neighbors may share noise


class Guess(NamedTuple):
    """The guide's guess at a picture's scene, by which a denoiser's settings are chosen."""

    excerpts: Tensor
    trust: float  # from 0, where the user's noise contradicts the guide's, to 1
    # (1, 1, rows, columns): 1 where the scene is flat, and less along its edges.
    flatness: Tensor | None = None


class Sky(NamedTuple):
    floor: Tensor  # (1, channels, rows, columns), that the scene lies above
    emptiness: float  # 1 if much of the picture surely holds nothing else


@dataclass(frozen=True)
class Noise:
    """What one item's data holds besides Ax: y = Ax + offsets + level·spread·(white noise).

    Methods minimize the data term ½‖weights·(Ax − y + offsets)‖². They get it as the operator
    `weighted(A)` and the data `whiten(A, y)`. Tensors have the data's shape, without channels.

    A picture's noise is not weighted away, which would lose light. Its prior follows it instead.
    """

    level: float | None = None  # the whitened data's standard deviation; None until it is found
    is_given: bool = False  # whether the user stated it
    spread: Tensor | None = None  # each value's own standard deviation, as a multiple of that
    weights: Tensor | None = None  # up to 1, and 0 where nothing was measured
    offsets: Tensor | float | None = None  # such as the stripes of a sinogram
    background: float = 0  # a constant image that is among the offsets, and stays in the result
    fill: Map | None = None  # replaces missing and unexplained values by way of the others
    obstacle: Tensor | None = None  # an image of what blocked the beam, which the result gets too
    repaired: int = 0  # values that were left out as faulty
    notes: tuple[str, ...] = ()  # sentences that say what was found and corrected

    # Of a picture:
    model: NoiseModel | None = None  # its colors and spectra, if it is not simply white
    plane_levels: tuple[float, ...] = ()  # the standard deviation in each of the model's planes
    shading: Tensor | None = None  # (1, planes or 1, ...): each value's, as a multiple of that
    prior_shading: Tensor | None = None  # of a volume: what its prior follows in place of that
    padding: Tensor | None = None  # where the result keeps the data's values
    unfitted: Noise | None = None  # if it was refitted under a PSF: what it was before that
    measured_share: float = 1  # of the values around a measured one, if the others are filled in
    guess: Guess | None = None
    sky: Sky | None = None

    @property
    def alters_data(self) -> bool:
        changes = (self.offsets, self.weights, self.fill, self.padding, self.obstacle)
        return any(change is not None for change in changes)

    @property
    def shapes_method(self) -> bool:
        """Whether the item's method holds maps of its own."""
        return any(
            each is not None for each in (self.weights, self.shading, self.prior_shading, self.sky)
        )

    @property
    def spectrum(self) -> Tensor | None:
        """The bands of all planes together, if the noise is not white."""
        if not self.level or self.model is None or self.model.is_white:
            return None
        shares = torch.tensor(self.plane_levels, dtype=torch.float64).square()
        return torch.tensordot(shares / shares.sum(), self.model.bands, 1)

    def set_aside(self, like: Tensor) -> Tensor | float:
        """The part of the image that its method does not solve for."""
        return self.background + (0 if self.obstacle is None else self.obstacle.to(like))

    def noting(self, sentence: str) -> Noise:
        return replace(self, notes=(*self.notes, sentence))

    def with_model(self, model: NoiseModel) -> Noise:
        """With the model's colors and spectra, and its level at a middling brightness."""
        levels = model.variances.median(1).values.sqrt()
        return replace(self, level=model.level, model=model, plane_levels=tuple(levels.tolist()))

    def following(self, model: NoiseModel, clean: Tensor) -> Noise:
        """With the model's noise on a picture that is near `clean`, (1, channels, ...)."""
        if model.is_even:
            return self.with_model(model)
        local = model.variance(clean)
        variances = local.mean((0, 2, 3))
        return replace(
            self,
            level=float(variances.mean().sqrt()),
            spread=(local.mean((0, 1)) / variances.mean()).sqrt().float(),
            model=model,
            plane_levels=tuple(variances.sqrt().tolist()),
            shading=_shading(local),
        )

    def with_powers(self, powers: Tensor) -> Noise:
        """With these bands of mean power in the model's planes, (planes, knots, knots)."""
        assert self.model is not None
        is_white = (powers == powers[:, :1, :1]).all(2).all(1)
        variances = torch.where(is_white, powers[:, 0, 0], total_power(powers))
        bands = (powers / variances[:, None, None]).nan_to_num(1)
        factors = variances / torch.tensor(self.plane_levels, dtype=torch.float64).square()
        scaled = self.model.variances * factors.nan_to_num(0, 0)[:, None]
        return replace(
            self,
            level=float(variances.mean().sqrt()),
            model=replace(self.model, variances=scaled, bands=bands),
            plane_levels=tuple(variances.sqrt().tolist()),
        )

    def scaled(self, factor: float) -> Noise:
        """With a random part that is so many times as strong."""
        assert self.level is not None and self.model is not None
        return replace(
            self,
            level=factor * self.level,
            model=replace(self.model, variances=factor**2 * self.model.variances),
            plane_levels=tuple(factor * level for level in self.plane_levels),
        )

    def shaded(self) -> Noise:
        """With a prior that follows `spread`."""
        assert self.spread is not None
        return replace(self, shading=_shading(in_float64(self.spread[None, None]).square()))

    def times(self, weights: Tensor) -> Noise:
        """With further weights."""
        if self.weights is not None:
            weights = self.weights * weights.to(self.weights.device)
        return replace(self, weights=weights)

    def with_deviations(self, deviations: Tensor, power: float) -> Noise:
        """With these standard deviations, and weights that fall as that power of them."""
        weights = (deviations.min() / deviations) ** power
        whitened = (weights * deviations)[(weights > 0) & deviations.isfinite()]
        level = float(in_float64(whitened).square().mean().sqrt())
        noise = self.times(weights.float()) if power else self
        if not power and deviations.isinf().any():
            noise = self.times(deviations.isfinite().float())
        return replace(noise, level=level, spread=(deviations / level).float())

    def above(self, background: float, transmission: float = 1) -> Noise:
        """On a constant image, of which the operator passes the share `transmission`."""
        return replace(self, background=background, offsets=background * transmission or None)

    def weighted(self, A: Operator) -> Operator:
        return A if self.weights is None else Weighted.keeping_norm(A, self.weights)

    def measured(self, A: Operator) -> Tensor | None:
        """Where the data counts, under these weights and A's own. None if it counts everywhere."""
        if self.weights is None:
            return A.measured_mask
        return A.weigh(self.weights) != 0

    def as_measured(self, A: Operator, y: Tensor) -> Tensor:
        """Where data (1, channels, ...) counts as it is: not left out, filled in or padding."""
        counts = torch.ones(A.data_shape, dtype=torch.bool, device=y.device)
        if (measured := self.measured(A)) is not None:
            counts &= measured.to(y.device)
        if self.fill is not None:
            counts &= (self.fill(y) == y)[0].all(0)
        return counts if self.padding is None else counts & ~self.padding.to(y.device)

    def whiten(self, A: Operator, y: Tensor) -> Tensor:
        """The data of `weighted(A)`. What counts must be finite."""
        y = A.as_data(y)
        y = A.fill_unmeasured(y if self.fill is None else self.fill(y))
        if self.offsets is not None:
            y = y - A.weigh(torch.as_tensor(self.offsets, dtype=y.dtype, device=y.device))
        if self.weights is not None:
            weights = self.weights.to(y.device, y.dtype.to_real())
            y = torch.where(weights > 0, y, 0) * weights
        return checked_finite(y)

    def sample(self, like: Tensor, generator: torch.Generator) -> Tensor:
        """A fresh draw of the random part, for data like this."""
        assert self.level is not None
        white = white_noise(like, generator)
        if self.model is not None:
            return self.model.shaped(white, self._deviations(like.ndim - 2))
        if self.spread is None:
            return self.level * white
        return self.level * white * self.spread.to(like.device).nan_to_num(posinf=0)

    def variance_of(self, w: Tensor, window: Window) -> Tensor:
        """Of ⟨w, noise⟩ in each channel, for weights (1, 1, ...) on this window of the data."""
        assert self.level is not None
        if self.model is None:
            spread = 1 if self.spread is None else cut(self.spread, window).nan_to_num(posinf=0)
            return (self.level * w.abs() * torch.as_tensor(spread).to(w.device)).square().sum()
        deviations = self._deviations(len(window), window)
        padded = pad(w * deviations.to(w), [REACH] * 4)
        in_planes = self.model.correlated(padded)[0].square().flatten(1).sum(1)
        return self.model.colors.to(in_planes).square().T @ in_planes

    def _deviations(self, rank: int, window: Window = ()) -> Tensor:
        """In each of the model's planes."""
        levels = torch.tensor(self.plane_levels).view(-1, *[1] * rank)
        relative = self.spread if self.shading is None else self.shading
        return levels if relative is None else levels * cut(relative, window).cpu()


def _shading(variance: Tensor) -> Tensor:
    """Each standard deviation over the root mean square of its plane."""
    variance = variance.nan_to_num(posinf=float("nan"))
    ratio = variance / variance.nanmean((2, 3), keepdim=True)
    return ratio.nan_to_num(1).sqrt().clamp_min(FAINTEST_SHADING).float()
