"""The default prior: a ridge regularizer (Goujon et al. 2023), with grouped filters at several
scales. docs/priors.md gives the reasons for its shape."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from wellposed.arrays import Map, Shape
from wellposed.errors import InputError
from wellposed.noise.spectrum import power_at
from wellposed.operators import pyramid
from wellposed.operators.fourier import autocorrelation, squared_norm_bound
from wellposed.regularizers.base import Regularizer
from wellposed.regularizers.ridge_levels import GROUP, Derivative, Level, derivative_of, value_of
from wellposed.spaces import Space

# Training sharpens the potentials for ever smaller gains, and solves slow down with it.
LOWEST_HEIGHT = 0.005
# The powers of the noise that a potential's corner and its slope follow, for the same picture.
CORNER_POWER, SLOPE_POWER = 0.5, 1.4


class Ridge(Regularizer):
    """R(x) = Σ a·(√(1 + ‖z‖²) − 1) + ½b·log(1 + ‖z‖²), over pixels and groups z of four responses.

    Each of `levels` has `count` zero-mean filters, and sees the image at half the size of the
    level before. If `convex`, b = 0, and R is convex for any parameters, because a > 0. With
    `features`, a small network sets each group's heights and sharpness from that many numbers: see
    `at`. The norm of a group's filters then stays below `sharpest`, as solves slow down with it.
    Edges are mirrored. Color is first turned into brightness and color differences. In a complex
    image, z holds the real and the imaginary responses, so that the phase does not matter.
    Where it is `shaded` by q, a pixel's potential φ(z) becomes q²·φ(z/q).
    With `rank` 3 the filters are cubes, which follow the spacing of the voxels.
    """

    smooth = scale_follows_noise = True
    rank: int
    tolerance = 6e-4

    def __init__(
        self,
        count: int = 32,
        size: int = 5,
        levels: int = 1,
        convex: bool = True,
        features: int = 0,
        sharpest: float = 20,
        rank: int = 2,
    ) -> None:
        super().__init__()
        if count < 1 or count % GROUP or size not in range(3, 16, 2):
            raise InputError("a ridge prior has a multiple of 4 filters, of odd size from 3 to 15")
        if levels not in range(1, 7):
            raise InputError(f"a ridge prior has 1 to 6 levels, not {levels}")
        if rank not in (2, 3):
            raise InputError(f"a ridge prior is for 2 or 3 dimensions, not {rank}")
        extras = [
            ("levels", levels, 1),
            ("convex", convex, True),
            ("features", features, 0),
            ("sharpest", sharpest, 20),
            ("rank", rank, 2),
        ]
        self.settings = {"count": count, "size": size}
        self.settings |= {name: value for name, value, usual in extras if value != usual}
        self.levels, self.convex, self.features = levels, convex, [0.0] * features
        self.sharpest, self.rank = sharpest, rank
        self.closeness = (1.0,) * rank
        groups = levels * count // GROUP
        start = torch.randn(levels * count, *[size] * rank, dtype=torch.float32)
        self.taps = nn.Parameter(start * 2 / size ** (rank / 2))
        self.log_heights = nn.Parameter(torch.full((groups,), -4.0, dtype=torch.float32))
        if not convex:
            self.log_bends = nn.Parameter(torch.full((groups,), -4.0, dtype=torch.float32))
        if features:  # for each group, and for all together: sharpness, and the logs of a and b
            self.adapt = nn.Sequential(
                nn.Linear(len(self.told), 16),
                nn.Tanh(),
                nn.Linear(16, 3 * (groups + 1), bias=False),
            )
            nn.init.zeros_(self.adapt[2].weight)  # type: ignore[arg-type]
        self.bands: Tensor | None = None
        self.shading: Tensor | None = None
        self._fused: Derivative | None = None

    @property
    def told(self) -> list[float]:
        """The network's input: the features, and how uneven a volume's spacing is."""
        return self.features + [math.log(math.prod(self.closeness) + 0.1)] * (self.rank - 2)

    def on(self, space: Space) -> Regularizer:
        if self.rank == 2:
            return super().on(space)
        if space.rank != 3:
            raise InputError(f"this prior is for volumes, and not for {space}")
        adapted = copy.copy(cast(Ridge, super().on(space)))
        adapted.closeness = space.closeness
        return adapted

    def at(self, features: Sequence[float]) -> Ridge:
        """This prior for one kind of problem. It shares the parameters."""
        adapted = copy.copy(self)
        adapted.features = list(features)
        return adapted

    def for_spectrum(self, bands: Tensor) -> Ridge:
        """This prior for noise whose power is `bands` times the usual (see `noise.spectrum`)."""
        adapted = copy.copy(self)
        adapted.bands = bands
        return adapted

    def shaded(self, shading: Tensor) -> Ridge:
        adapted = copy.copy(self)
        adapted.shading = shading
        return adapted

    def weights(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The filters (levels, count, size, ...), and (a, b) as (levels, groups, 2)."""
        taps = self.taps.flatten(1)
        filters = (taps - taps.mean(1, keepdim=True)).unflatten(0, (-1, GROUP))
        a = self.log_heights.exp()
        b = torch.zeros_like(a) if self.convex else self.log_bends.exp()
        if self.features:
            logs = self.adapt(a.new_tensor(self.told)).view(3, -1)
            sharpness, slope, bend = logs[:, 1:] + logs[:, :1]
            sharpness = self.sharpest * sharpness.sigmoid()
            filters = filters * (sharpness / filters.flatten(1).norm(dim=1)).view(-1, 1, 1)
            a, b = a * slope.exp() / sharpness, b * bend.exp() / sharpness
        shape = (self.levels, -1, *self.taps.shape[1:])
        if self.bands is not None:
            noise = _noise_through(filters.reshape(shape), self.bands)
            filters = filters / noise.view(-1, 1, 1) ** CORNER_POWER
            a, b = (height * noise ** (SLOPE_POWER + CORNER_POWER) for height in (a, b))
        heights = torch.stack([a, b], 1).view(self.levels, -1, 2)
        filters = _at_spacing(filters.reshape(shape), self.closeness)
        kind = (like.device, like.dtype.to_real())
        return filters.to(*kind), heights.to(*kind)

    def _levels(self, like: Tensor) -> list[Level]:
        levels, q = [], self.shading
        if q is not None:
            q = q.to(like).square().mean(1, keepdim=True).sqrt()
        for filters, heights in zip(*self.weights(like), strict=True):
            levels.append((filters, heights, None if q is None else q**-2))
            if q is not None and min(q.shape[2:]) > 1:
                q = pyramid.halve(q)
        return levels

    def forward(self, x: Tensor) -> Tensor:
        return value_of(self._levels(x), x)

    @torch.no_grad()
    def constrain(self) -> None:
        self.log_heights.clamp_(min=math.log(LOWEST_HEIGHT))

    def prepared(self, like: Tensor) -> Ridge:
        ready = copy.copy(self)
        ready._fused = derivative_of(self._levels(like), like, fused=True)
        return ready

    def gradient(self, x: Tensor) -> Tensor:
        return self._best_derivative(x)(x)

    def hessian(self, x: Tensor) -> Map:
        return partial(self._best_derivative(x), x)

    def _best_derivative(self, x: Tensor) -> Derivative:
        if torch.is_grad_enabled() and (x.requires_grad or self.taps.requires_grad):
            return derivative_of(self._levels(x), x, fused=False)
        return self._fused or derivative_of(self._levels(x), x, fused=True)

    def _banks(self, curvature: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Each filter times the square root of curvature(a, b), in float64."""
        filters, heights = self.weights(torch.zeros(1, dtype=torch.float64))
        factors = curvature(*heights.unbind(2)).sqrt().repeat_interleave(GROUP, 1)
        return filters * factors.view(*factors.shape, *[1] * self.rank)

    @torch.no_grad()
    def spectrum(self, grid: Shape) -> Tensor:
        """Σ (a + b)·WᵀW, the largest that the Hessian gets."""
        *finer, kernel = map(autocorrelation, self._banks(lambda a, b: a + b))
        for own in reversed(finer):
            kernel = pyramid.at_full_size(kernel)
            kernel = kernel + pad(own, [(len(kernel) - len(own)) // 2] * 2 * self.rank)
        return Space(grid).transfer(kernel).real.clamp_min(0)

    @torch.no_grad()
    def weak_convexity(self, shape: Shape) -> float:
        """A potential's curvature is at least −b/8. Mirroring repeats pixels, and ‖D‖² = 2⁻ʳ."""
        bound = 0.0
        for level, bank in enumerate(self._banks(lambda _, b: b / 8)):
            repeats = math.prod(
                1 + math.ceil((len(bank[0]) - 1) / max(1, n >> level)) for n in shape
            )
            bound += repeats * float(squared_norm_bound(bank)) / 2 ** (self.rank * level)
        return bound


def _at_spacing(filters: Tensor, closeness: Sequence[float]) -> Tensor:
    """Filters for the finest spacing, as they act on a volume that is interpolated linearly."""
    places = torch.arange(filters.shape[-1]).to(filters) - filters.shape[-1] // 2
    for axis, close in enumerate(closeness, -len(closeness)):
        if close < 1:
            shares = (1 - (close * places[:, None] - places).abs()).clamp_min(0)
            filters = (filters.movedim(axis, -1) @ shares).movedim(-1, axis)
    return filters


def _noise_through(filters: Tensor, bands: Tensor) -> Tensor:
    """How much more of this noise than of white each group of (levels, count, ...) passes."""
    frequencies = torch.fft.fftfreq(32)
    planes = filters.detach().unflatten(1, (-1, GROUP)).flatten(2, -3)
    response = torch.fft.fft2(planes, (32, 32)).abs().square().sum(2)
    scaled = (frequencies / 2**level for level in range(len(filters)))
    power = torch.stack([power_at(bands, f, f) for f in scaled])[:, None].to(response)
    return ((response * power).sum((2, 3)) / response.sum((2, 3))).sqrt().flatten()
