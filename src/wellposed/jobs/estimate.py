"""About how long a reconstruction will take here, and how much memory."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from wellposed.arrays import seeded
from wellposed.choices.methods import shipped_prior
from wellposed.memory import SOLVER_BYTES
from wellposed.methods.slabs import Slab
from wellposed.methods.tiled import LARGEST_WHOLE, TILE
from wellposed.operators import ConeBeam, Projection, VolumeBeam

# Typical of `convex` with its defaults, choosing included.
PRIOR_CALLS = {"denoise": 45, "deblur": 150, "ct": 130}  # the time, in gradients of the prior
PROJECTIONS = 75  # forward and back
STEPS_IN_A_VOLUME, VECTOR_WORK = 90, 2  # the second is the time of a step over the prior's
LIBRARY_BYTES, FILE_BYTES = 0.45e9, 28  # the second for each value


def _seconds(function: Callable[[], object]) -> float:
    function()  # compiles
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


@torch.no_grad()
def _prior_seconds(values: int) -> float:
    x = torch.rand(1, 1, 256, 256, generator=seeded(0))
    prior = shipped_prior("ridge-photo").regularizer.prepared(x)
    return _seconds(partial(prior.gradient, x)) * values / x.numel()


def for_photo(values: int, count: int) -> dict[str, float]:
    held = values if values <= LARGEST_WHOLE else 3 * TILE[2] ** 2
    gradient = _prior_seconds(values * count)
    times = {f"{name}_seconds": PRIOR_CALLS[name] * gradient for name in ("denoise", "deblur")}
    return times | {"gigabytes": (LIBRARY_BYTES + SOLVER_BYTES * held + FILE_BYTES * values) / 1e9}


def for_scan(few_views: Projection, views: int, count: int) -> dict[str, float]:
    """From the operator of a few of the scan's views."""
    x = torch.ones(few_views.image_shape)
    both_ways = (
        _seconds(lambda: few_views.adjoint(few_views.forward(x))) * views / len(few_views.degrees)
    )
    seconds = PROJECTIONS * both_ways + PRIOR_CALLS["ct"] * _prior_seconds(x.numel())
    rays = views * few_views.bins
    held = SOLVER_BYTES * (math.prod(x.shape) + rays / 2) + 8 * rays * min(count, 16)
    return {"ct_seconds": count * seconds, "gigabytes": (LIBRARY_BYTES + held) / 1e9}


@torch.no_grad()
def for_volume(beam: VolumeBeam, slabs: Sequence[Slab], held: int) -> dict[str, float]:
    """From a small cone. The largest slab takes as much memory as `held` pixels of a slice."""
    small = ConeBeam((96,) * 3, np.arange(0, 360, 15), (96, 96), 500, 1000, bin_width=2)
    x = torch.rand(1, 1, *small.image_shape, generator=seeded(0))
    both_ways = _seconds(lambda: small.adjoint(small.forward(x))) / len(small.degrees)
    prior = shipped_prior("ridge-ct-volume").regularizer.prepared(x)
    step = both_ways * len(beam.degrees) + VECTOR_WORK * _seconds(partial(prior.gradient, x))
    voxels = beam.plane.image_space.pixels * sum(len(slab.solved) for slab in slabs)
    return {
        "ct_seconds": STEPS_IN_A_VOLUME * step * voxels / x.numel(),
        "gigabytes": (LIBRARY_BYTES + SOLVER_BYTES * held) / 1e9,
    }
