"""Random noise: the paper's measures (Evangelista et al. 2023, section 5.5)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import per_item
from wellposed.errors import InputError
from wellposed.scores import psnr
from wellposed.stability.record import Level
from wellposed.stability.site import Site
from wellposed.stability.subject import Subject, flat


@dataclass(frozen=True)
class Trial:
    level: Level
    gain: float  # the largest over the items
    psnr: float | None


class Trials:
    """The method's results on all items, unperturbed, and draws of noise around them."""

    def __init__(
        self,
        subject: Subject,
        y: Tensor,
        x: Tensor,
        truth: Tensor | None,
        norm: float,
        budget: float,
        sample: Callable[[torch.Generator], Tensor],
    ) -> None:
        """`sample` gives noise for y, of any size."""
        self.sample = sample
        self.subject, self.y, self.x, self.truth, self.norm = subject, y, x, truth, norm
        errors = None if truth is None else _norms(x - truth)
        self.eta = 0.0 if errors is None else float(errors.max())
        self.quiet = Level(0, 0, None if errors is None else float(errors.mean()), None)
        self.sites = [
            Site(
                subject,
                i,
                y[i][None],
                x[i][None],
                budget,
                truth if truth is None else truth[i],
                self.eta,
            )
            for i in range(len(y))
        ]

    def _perturbed(self, sigma: float, generator: torch.Generator) -> Tensor:
        """With noise of norm exactly σ·√size on every item."""
        e = self.sample(generator)
        lengths = torch.from_numpy(_norms(e)).to(e.device, e.dtype.to_real())
        return self.y + e * (sigma * math.sqrt(self.y[0].numel()) / per_item(lengths, e))

    def noisy_sites(self, sigma: float, generator: torch.Generator, count: int) -> list[Site]:
        """The items that have responded the most, each with one draw of noise."""
        y = self._perturbed(sigma, generator)
        ranked = sorted(self.sites, key=lambda site: -site.gain.value)[:count]
        items = [(site, y[site.index][None]) for site in ranked]
        return [
            Site(self.subject, s.index, data, self.subject(data), s.budget) for s, data in items
        ]

    def draw(self, sigma: float, generator: torch.Generator, record: bool = False) -> Trial:
        """One draw for every item. `record` lets the search start from it."""
        y, perturbed = self.y, self._perturbed(sigma, generator)
        if not (sizes := _norms(perturbed - y) / self.norm).all():
            raise InputError(f"noise of {sigma:g} is lost in the rounding of this data")
        x = self.subject(perturbed)
        for site, data, image in zip(self.sites if record else [], perturbed, x, strict=False):
            site.record(data[None], image[None])
        changes = _norms(x - self.x)
        change, gain = float(changes.mean()), float((changes / sizes).max())
        if self.truth is None:
            return Trial(Level(sigma, change, None, None), gain, None)
        errors = _norms(x - self.truth)
        values = self.truth.abs() if self.truth.is_complex() else self.truth
        level = Level(
            sigma, change, float(errors.mean()), float(((errors - self.eta) / sizes).max())
        )
        low, high = float(values.min()), float(values.max())
        peak = 1 if 0 <= low <= high <= 1 or low == high else high - low
        ratios = [psnr(error**2 / x[0].numel(), peak) for error in errors]
        return Trial(level, gain, float(np.mean(ratios)))


def _norms(batch: Tensor) -> np.ndarray:
    return np.array([float(flat(item).norm()) for item in batch])
