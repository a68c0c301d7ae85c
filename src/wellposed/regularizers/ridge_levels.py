"""A ridge prior's value and derivatives, level by level, for weights that are settled."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn.functional import conv2d, conv3d, conv_transpose2d, conv_transpose3d

from wellposed import kernels
from wellposed.noise.colors import mixed
from wellposed.operators import pyramid
from wellposed.operators.mirror import fold, mirror

GROUP = 4

# Filters, heights, and the gains 1/q² as (batch or 1, 1, ...):
Level = tuple[Tensor, Tensor, Tensor | None]
Derivative = Callable[..., Tensor]  # x -> ∇R(x), and (x, v) -> ∇²R(x)·v


def value_of(levels: list[Level], x: Tensor) -> Tensor:
    parts, x = _part_count(x), _to_planes(x)
    total = x.new_zeros(len(x))
    for filters, heights, gains in levels:
        gain = _for_each_plane(gains, x)
        squares = gain * _responses(filters, x, parts).square().sum((1, 3))
        potentials = torch.stack([(1 + squares).sqrt() - 1, squares.log1p() / 2])
        sums = (potentials / gain).flatten(3).sum(3).movedim(0, 2)
        total = total + (sums * heights).reshape(len(x), -1).sum(1)
        if min(x.shape[2:]) < 2:
            break
        x = pyramid.halve(x)
    return total


def derivative_of(levels: list[Level], like: Tensor, fused: bool) -> Derivative:
    """For images like this. If it is `fused`, it takes the tuned kernels, and has no autograd."""
    parts = _part_count(like)
    halve, add_transposed = pyramid.halve, pyramid.add_transposed
    terms: list[Derivative] = [partial(_plain_derivative, *level, parts) for level in levels]
    if fused and kernels.on_triton(like):
        if like.dtype == torch.float32:
            terms = [
                _gpu_derivative(*level, plain) for level, plain in zip(levels, terms, strict=True)
            ]
    elif fused and like.is_cpu:
        from wellposed.kernels.cpu import ridge

        halve, add_transposed = _cpu_halve, _cpu_add_transposed
        banks = [ridge.pack(f.detach(), h.detach(), g, parts == 2) for f, h, g in levels]
        terms = [partial(ridge.derivative, bank) for bank in banks]

    def from_level(level: int, *images: Tensor) -> Tensor:
        result = terms[level](*images)
        if level + 1 == len(terms) or min(result.shape[2:]) < 2:
            return result
        return add_transposed(from_level(level + 1, *map(halve, images)), result)

    def derivative(*images: Tensor) -> Tensor:
        planes = (_to_planes(x.detach() if fused else x) for x in images)
        return _from_planes(from_level(0, *planes), parts)

    return derivative


def _cpu_halve(x: Tensor) -> Tensor:
    from wellposed.kernels.cpu.pyramid import halve

    return halve(x) if x.ndim == 4 else pyramid.halve_along(halve(x), 2)


def _cpu_add_transposed(half: Tensor, x: Tensor) -> Tensor:
    from wellposed.kernels.cpu.pyramid import add_transposed

    return add_transposed(half if x.ndim == 4 else pyramid.transposed_along(half, 2, x.shape[2]), x)


def _for_each_plane(gains: Tensor | None, x: Tensor) -> Tensor | float:
    """Shaped to broadcast against (planes, groups, ...)."""
    return 1.0 if gains is None else gains.expand(x.shape).flatten(0, 1)[:, None]


def _margins(filters: Tensor) -> tuple[tuple[int, int], ...]:
    return ((filters.shape[-1] // 2,) * 2,) * (filters.ndim - 1)


def _part_count(x: Tensor) -> int:
    return 2 if x.is_complex() else 1


def _to_planes(x: Tensor) -> Tensor:
    """Real planes of brightness and color differences, each imaginary part after its real one."""
    x = mix_channels(x)
    return torch.stack([x.real, x.imag], 2).flatten(1, 2) if x.is_complex() else x


def _from_planes(planes: Tensor, parts: int) -> Tensor:
    x = torch.complex(planes[:, ::2], planes[:, 1::2]) if parts == 2 else planes
    return mix_channels(x, back=True)


def _responses(filters: Tensor, x: Tensor, parts: int) -> Tensor:
    """(planes, parts, groups, 4, ...)."""
    padded = mirror(x, _margins(filters)).flatten(0, 1)[:, None]
    convolve = conv2d if x.ndim == 4 else conv3d
    return convolve(padded, filters[:, None]).unflatten(1, (-1, GROUP)).unflatten(0, (-1, parts))


def _plain_derivative(
    filters: Tensor,
    heights: Tensor,
    gains: Tensor | None,
    parts: int,
    x: Tensor,
    v: Tensor | None = None,
) -> Tensor:
    """One level's gradient, or Hessian product: the formulas that the kernels fuse."""
    a, b = heights.T.reshape(2, -1, *[1] * filters.ndim)
    z = _responses(filters, x, parts)
    gain = _for_each_plane(gains, x)
    r = (1 + gain * (z * z).sum((1, 3))).rsqrt()[:, None, :, None]
    s = (a + b * r) * r
    if v is None:
        z = s * z
    else:
        d = _responses(filters, v, parts)
        along = (gain * (z * d).sum((1, 3)))[:, None, :, None]
        z = s * d - (a + 2 * b * r) * r**3 * along * z
    transposed = conv_transpose2d if x.ndim == 4 else conv_transpose3d
    spread = transposed(z.flatten(2, 3).flatten(0, 1), filters[:, None])
    return fold(spread, _margins(filters), x.shape[2:]).view(x.shape)


def _gpu_derivative(
    filters: Tensor, heights: Tensor, gains: Tensor | None, plain: Derivative
) -> Derivative:
    from wellposed.kernels.gpu import ridge

    bank, margins = ridge.pack(filters.detach(), heights.detach(), gains), _margins(filters)

    def step(*images: Tensor) -> Tensor:
        if not kernels.on_triton(images[0]):
            return plain(*images).detach()
        padded = ridge.derivative(bank, *(mirror(x, margins) for x in images))
        return fold(padded, margins, images[0].shape[2:])

    return lambda *images: kernels.launched(partial(step, *images), images[0])


@cache
@torch.inference_mode(False)
def _cosines(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(dct(np.eye(count), axis=0, norm="ortho"), dtype=dtype, device=device)


def mix_channels(x: Tensor, back: bool = False) -> Tensor:
    """The orthogonal cosine transform across channels."""
    if x.shape[1] == 1:
        return x
    matrix = _cosines(x.shape[1], x.dtype, x.device)
    return mixed(matrix.T if back else matrix, x)
