"""A few numbers that say how hard a problem is. Every weight rule is a function of them."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from scipy.fft import dctn, idctn
from torch import Tensor

from wellposed.arrays import dot, magnitude, product
from wellposed.methods.objective import best_constant
from wellposed.methods.variational import Variational
from wellposed.noise.gaps import Bridging
from wellposed.noise.model import Sky
from wellposed.noise.spectrum import KNOTS, power_at
from wellposed.operators import Blur, Operator, VolumeBeam
from wellposed.regularizers import SquaredDifferences
from wellposed.regularizers.differences import (
    differences,
    differences_adjoint,
    differences_spectrum,
)
from wellposed.spaces import corner, cut, spread_spans

# Bounds on noise/contrast. What is left unmeasured harms an image as noise does.
CLEANEST, CLEANEST_IF_UNDERSAMPLED = 0.002, 0.03
NOISIEST = 30
CEILING = 48  # times the response: the most curvature that a blurred volume's data term gets
USUAL_DENSITY = 0.75
MOST_FREQUENCIES = {1: 256, 2: 256, 3: 40}  # by rank: along each axis, in the averages
BRIDGED = 0.2  # a Wiener weight, which a stack gets as far as its gaps are many and scattered
STACK_WINDOW = 80  # voxels along a side, under a volume's blur
WINDOW = {1: 2**14, 2: 128, 3: 32}  # by rank: the side of the windows of a large picture


@dataclass(frozen=True)
class Conditions:
    """The problem as a Wiener filter sees it, for an image whose differences are Gaussian."""

    noise: float  # standard deviation, over ‖A‖
    contrast: float  # standard deviation of the image's differences
    response: float  # AᵀA/‖A‖², averaged over the frequencies that let noise through
    resolved: float  # the share of the pixels' freedom that the data determines
    sampling: float  # measurements for each pixel, up to 1
    tilt: float = 1  # AᵀA at coarse detail, over `response`
    density: float = USUAL_DENSITY  # mean over root mean square of edge strength: low if sparse
    texture: float = 1  # fine detail against coarse, over what the model expects: low if smooth
    # The noise's spectrum over `noise`², row by row (see `noise.spectrum`). Empty if it is white.
    bands: tuple[float, ...] = ()
    evenness: float = 1  # the geometric mean of the noise's size over its root mean square
    is_tint: bool = False  # whether the image is a color picture's second plane, or a later one

    def __post_init__(self) -> None:
        object.__setattr__(self, "bands", tuple(self.bands))  # JSON has only lists

    @property
    def spectrum(self) -> Tensor:
        """`bands` as (knots, knots)."""
        return torch.tensor(self.bands or [1.0] * len(KNOTS) ** 2).view(len(KNOTS), -1)

    @property
    def spectrum_in_image(self) -> Tensor:
        """As a prior's filters should follow it. Under a blur, they also fill in what is lost."""
        return self.spectrum**self.response

    @classmethod
    def of(cls, A: Operator, noise: float, contrast: float) -> Conditions:
        # A volume's margins can hold most of its voxels, and make its frame no harder.
        unknowns = math.prod(A.data_shape) if is_stack(A) else A.image_space.unknowns
        sampling = min(1.0, A.measurement_count / unknowns)
        noise = max(
            noise / A.norm, (CLEANEST + CLEANEST_IF_UNDERSAMPLED * (1 - sampling)) * contrast
        )
        contrast = max(contrast, noise / NOISIEST)
        h, roughness = _spectra(A)
        prior = (noise / contrast) ** 2 * roughness
        passed = h / (h + prior + 1e-30)
        noisy = passed / (h + prior + 1e-30)
        response = float((noisy * h).sum() / noisy.sum())
        resolved = min(float(passed.mean()), sampling)
        coarse = roughness / (1 + 10 * roughness) ** 4 + 1e-30
        tilt = float((coarse * h).sum() / coarse.sum()) / response + 1e-6
        tilt = min(tilt, CEILING) if is_stack(A) else tilt
        return cls(noise, contrast, response, resolved, sampling, tilt)

    def for_volume(self, beam: VolumeBeam) -> Conditions:
        """From those of one row. Several rows may share a slice, and average their noise."""
        return replace(self, noise=self.noise * math.sqrt(beam.row_step))

    @property
    def noisiness(self) -> float:
        """The noise that comes through into the image, against its contrast."""
        return self.noise / (self.contrast * math.sqrt(self.response))

    @property
    def wiener_weight(self) -> float:
        """The weight of ½‖Dx‖² that this model makes optimal."""
        return (self.noise / self.contrast) ** 2


def is_stack(A: Operator) -> bool:
    """Whether A blurs a volume."""
    return A.is_local and A.psf_width > 0 and A.image_space.rank == 3


def _sample(A: Operator) -> tuple[slice, ...]:
    """Of the frequencies."""
    steps = (max(1, n // MOST_FREQUENCIES[len(A.grid)]) for n in A.grid)
    return tuple(slice(step // 2, None, step) for step in steps)


def _sampled(A: Operator) -> Operator:
    """A blurred volume's own spectrum may not fit in memory."""
    return cast(Blur, A.unweighted).miniature if is_stack(A) else A


def _spectra(A: Operator) -> tuple[Tensor, Tensor]:
    """Of AᵀA and DᵀD."""
    A = _sampled(A)
    return A.spectrum[_sample(A)], differences_spectrum(A.grid_space, _sample(A))


def _harm(A: Operator, bands: Tensor | None, wiener_weight: float) -> float:
    """The white noise of which a Wiener filter passes as much as of noise with this spectrum."""
    if bands is None:
        return 1
    A = _sampled(A)
    h, roughness = _spectra(A)
    *_, down, across = (f[k] for f, k in zip(A.grid_space.frequencies(), _sample(A), strict=True))
    amplification = h / (h + wiener_weight * roughness + 1e-30) ** 2
    power = power_at(bands.double(), down, across)
    return float((power * amplification).sum() / amplification.sum()) ** 0.5


@torch.no_grad()
def measure(
    A: Operator,
    y: Tensor,
    noise: float,
    bands: Tensor | None = None,
    shading: Tensor | None = None,
    sky: Sky | None = None,
) -> Conditions:
    """Estimate the contrast by MacKay's fixed point, contrast² = ‖Dx‖² / degrees of freedom.

    Each x is a few steps toward the Wiener solution for the contrast before it. A picture's noise
    may have a spectrum, `bands`, and vary by `shading`, and its scene may lie on a `sky`.
    """
    if isinstance(beam := A.unweighted, VolumeBeam):  # its busiest row stands for it
        row = y[
            ..., int(y[0, 0, :: 1 + len(beam.degrees) // 8].std((0, 2), correction=0).argmax()), :
        ]
        return measure(beam.plane, row, noise).for_volume(beam)
    size, space = float(magnitude(y).max()), A.image_space
    wiener = _MirroredWiener(A, y / size) if is_stack(A) else _IteratedWiener(A, y / size)
    contrast = 0.3 * float(wiener.rough.std(space.axes, correction=0).mean()) + 1e-12 / A.norm
    conditions = Conditions.of(A, noise / size, contrast)
    harm = 1.0
    for _ in range(3):
        steps = differences(wiener.images(conditions.wiener_weight), space.closeness)
        edges = product(steps, steps).sum(1)
        if A.is_local and not is_stack(A):  # a stack's structures often fill less than 1% of it
            edges = edges.clamp_max(_largest_edge(edges, sky))
        contrast = (float(edges.mean()) / y.shape[1] / conditions.resolved) ** 0.5
        harm = _harm(A, bands, conditions.wiener_weight)
        conditions = Conditions.of(A, harm * noise / size, contrast + 1e-12 / A.norm)
    density = float((edges.sqrt().mean() + 1e-20) / (edges.mean().sqrt() + 1e-20))
    h, roughness = _spectra(A)
    passed = h / (h + conditions.wiener_weight * roughness + 1e-30)
    curvature = differences_adjoint(steps, space.closeness)
    bends = float(dot(curvature, curvature).sum() / (dot(steps, steps).sum() + 1e-30))
    texture = bends / (float((passed * roughness).sum() / passed.sum()) + 1e-12) + 1e-6
    return replace(
        Conditions.of(A, harm * noise, conditions.contrast * size),
        density=density,
        texture=texture,
        bands=() if bands is None else tuple((bands / harm**2).flatten().tolist()),
        evenness=1 if shading is None else float(shading[..., ::3, ::3].log().mean().exp()),
    )


class _IteratedWiener:
    """Each call of `images` takes a few more steps, toward the solution for its weight."""

    def __init__(self, A: Operator, y: Tensor) -> None:
        self.pieces = [(B, part - B.forward(best_constant(B, part))) for B, part in _pieces(A, y)]
        self.rough = torch.cat([B.adjoint(part) / B.norm**2 for B, part in self.pieces])
        self._images: list[Tensor | None] = [None] * len(self.pieces)

    def images(self, weight: float) -> Tensor:
        images = [
            Variational(B, SquaredDifferences(), weight, iterations=4).solve(part, start).x
            for (B, part), start in zip(self.pieces, self._images, strict=True)
        ]
        self._images = list(images)
        return torch.cat(images)


class _MirroredWiener:
    """For the blur of a volume, where steps are dear: the closed form for data that is mirrored
    at its edges. It leaves out the PSF's phase, which only moves the image."""

    def __init__(self, A: Operator, y: Tensor) -> None:
        self.damping = 0.0  # so that the errors of bridging gaps do not pass for sharp detail
        if A.measured_mask is not None:
            gaps = ~A.measured_mask.flatten(0, 1).cpu().numpy()
            self.damping = BRIDGED * gaps.mean() ** 2 * np.diff(gaps).mean()
            y = Bridging.of(gaps)(y.flatten(2, 3)).view(y.shape)
        sides = [min(n, STACK_WINDOW) for n in A.data_shape]
        counts = [1, *(min(3, n // STACK_WINDOW) or 1 for n in A.data_shape[1:])]
        windows = itertools.product(*map(spread_spans, A.data_shape, sides, counts, strict=True))
        self.rough = torch.cat([cut(y, window) for window in windows]).cpu() / A.norm
        self.spectra = _transformed(dctn, self.rough)
        doubled = A.image_space.resized([2 * n for n in sides])
        psf = cast(Blur, A.unweighted).psf / A.norm
        self.response = corner(doubled.transfer(psf.float()), sides).abs()
        self.roughness = differences_spectrum(doubled, tuple(map(slice, sides))).float()

    def images(self, weight: float) -> Tensor:
        prior = (weight + self.damping) * self.roughness
        passed = self.response / (self.response**2 + prior + 1e-30)
        return _transformed(idctn, passed * self.spectra)


def _transformed(transform: Callable[..., np.ndarray], volumes: Tensor) -> Tensor:
    options = {"axes": (2, 3, 4), "norm": "ortho", "workers": torch.get_num_threads()}
    return torch.from_numpy(transform(volumes.numpy(), **options))


def _largest_edge(edges: Tensor, sky: Sky | None) -> float:
    """A limit on the squared steps, which those of a photo hardly reach.

    A few bright stars must not set the weight for a galaxy. On an empty sky, they are all there is.
    """
    sample = edges.flatten()[:: 1 + edges.numel() // 2**16]
    return 4 * float(sample.cpu().quantile(0.99)) * 1000 ** (0 if sky is None else sky.emptiness)


def _pieces(A: Operator, y: Tensor) -> list[tuple[Operator, Tensor]]:
    """The problem, or of a large picture four windows along each axis."""
    rank = A.image_space.rank
    side = WINDOW[rank] + 2 * A.psf_width
    is_large = (
        min(A.data_shape, default=0) >= 4 * side and y[0, 0].numel() >= 2 * (4 * side) ** rank
    )
    if not (A.is_local and is_large):
        return [(A, y)]
    windows = list(itertools.product(*(spread_spans(n, side, 4) for n in A.data_shape)))
    grouped: dict[Operator, list[Tensor]] = {}
    for B, window in zip(A.windows(windows), windows, strict=True):
        grouped.setdefault(B, []).append(cut(y, window))
    return [(B, torch.cat(parts) * (B.norm / A.norm)) for B, parts in grouped.items()]
