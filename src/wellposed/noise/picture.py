"""The noise of a detector: its level, its growth with the signal, its spectrum and its colors."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor, same_kind, seeded, white_noise
from wellposed.errors import InputError, positive
from wellposed.layout import Layout, from_the_end
from wellposed.noise.colors import mixed
from wellposed.noise.spectrum import power_at, through_bands
from wellposed.operators import Operator


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """What `find_noise` returns. It serves as `noise` for any picture from the same detector.

    The matrix `colors` takes the channels to planes whose noises are independent. A plane's
    variance follows its signal along straight lines, through the points (`signals`, `variances`).
    Its spectrum is `bands`, at the frequencies 0, 0.05, 0.125, 0.25, 0.375 and 0.5 of each axis.
    """

    colors: Tensor  # (planes, channels), orthogonal
    signals: Tensor  # (planes, points), rising
    variances: Tensor  # (planes, points)
    bands: Tensor  # (planes, down, across), with a mean power of 1

    @property
    def is_even(self) -> bool:
        """Whether the noise is the same at every brightness."""
        return bool((self.variances == self.variances[:, :1]).all())

    @property
    def is_white(self) -> bool:
        return bool((self.bands == 1).all())

    @property
    def level(self) -> float:
        """The standard deviation at a middling brightness."""
        return float(self.variances.median(1).values.mean().sqrt())

    def __str__(self) -> str:
        traits = ["white" if self.is_white else "shared by neighbors"]
        traits += [] if self.is_even else ["varies with the signal"]
        strengths = self.variances.median(1).values
        traits += ["differs between colors"] if strengths.max() > 2 * strengths.min() else []
        return ", ".join(traits)

    def sample(self, clean: Array, *, channel_axis: int | None = None, seed: int = 0) -> Array:
        """A draw of Gaussian noise for these clean pictures, in their shape."""
        x = as_tensor(clean, "the clean picture")
        axes = Layout.plain(2, 2, from_the_end(channel_axis, x)).data
        noise = self.draw(axes.gather(x), seeded(seed))
        return same_kind(axes.scatter(noise, axes.batch_shape(x)), clean)

    def draw(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        """As `sample`, for (batch, channels, rows, columns)."""
        model = self.for_channels(clean.shape[1])
        return model.shaped(white_noise(clean, generator), model.variance(clean).sqrt())

    def shaped(self, white: Tensor, deviations: Tensor) -> Tensor:
        """Turn unit white noise into this, where the planes have these standard deviations."""
        return mixed(self.colors.T, self.correlated(white) * deviations.to(white))

    def correlated(self, white: Tensor) -> Tensor:
        """Each plane, filtered by the root of its spectrum. This map is its own transpose."""
        if self.is_white:
            return white
        rows, columns = white.shape[-2:]
        down, across = torch.fft.fftfreq(rows), torch.fft.rfftfreq(columns)
        power = power_at(through_bands(self.bands), down, across)
        return torch.fft.irfft2(torch.fft.rfft2(white) * power.sqrt().to(white), (rows, columns))

    def variance(self, clean: Tensor) -> Tensor:
        """Of each plane of (batch, channels, ...). Above the last point, it goes on rising."""
        signal = signal_of_planes(self.colors, clean.detach().cpu()).numpy()
        planes = []
        for k, (x, v) in enumerate(zip(self.signals.numpy(), self.variances.numpy(), strict=True)):
            slope = max(0, (v[-1] - v[0]) / (x[-1] - x[0] or np.inf))
            planes.append(np.interp(signal[:, k], x, v) + slope * (signal[:, k] - x[-1]).clip(0))
        return torch.from_numpy(np.stack(planes, 1)).to(clean.device)

    def for_channels(self, count: int) -> NoiseModel:
        """A gray model serves each channel alike, and a color model gray by its brightness."""
        own = len(self.colors)
        if count == own:
            return self
        if own > 1 and count > 1:
            raise InputError(f"the noise was measured on {own} channels, and the data has {count}")
        signals, variances, bands = self.signals[:1], self.variances[:1] / own, self.bands[:1]
        parts = (each.repeat_interleave(count, 0) for each in (signals, variances, bands))
        return NoiseModel(torch.eye(count, dtype=torch.float64), *parts)

    def as_even(self, variances: Tensor) -> NoiseModel:
        """With one variance for each plane, at every brightness."""
        return replace(self, variances=variances[:, None].expand_as(self.signals))

    def rescaled(self, factor: float, offset: float = 0) -> NoiseModel:
        """For the same pictures times `factor`, plus `offset`."""
        signals = self.signals * factor + offset
        return replace(self, signals=signals, variances=self.variances * factor**2)


def drawn(noise: float | NoiseModel, clean: Tensor, generator: torch.Generator) -> Tensor:
    """A draw of a model's noise, or of white noise with this standard deviation."""
    if isinstance(noise, NoiseModel):
        return noise.draw(clean, generator)
    return noise * white_noise(clean, generator)


def checked_noise(
    noise: float | NoiseModel, A: Operator | None, name: str, or_zero: bool = False
) -> float | NoiseModel:
    """What a user gives to simulate A's data with."""
    if not isinstance(noise, NoiseModel):
        return positive(noise, name, or_zero=or_zero)
    if A is not None and (len(A.data_shape) != 2 or A.complex_data):
        raise InputError(f"a noise model is for real pictures, which {A} does not give")
    positive(noise.level, name, or_zero=or_zero)
    return noise


def level_of(noise: float | NoiseModel) -> float:
    return noise.level if isinstance(noise, NoiseModel) else noise


def signal_of_planes(colors: Tensor, x: Tensor) -> Tensor:
    """What each plane's noise grows with: the channels, weighted as their variances add up."""
    return mixed(colors.square(), x)
