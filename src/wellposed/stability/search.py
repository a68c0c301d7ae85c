"""The search for the worst perturbation within a budget ‖e‖ ≤ ε."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from wellposed.arrays import Map, white_noise
from wellposed.stability.guesses import ROUND, Guesses
from wellposed.stability.site import Found, Site
from wellposed.stability.subject import flat
from wellposed.stability.subspace import Subspace

SUBSPACE_VALUES = 2**27  # memory for one subspace


@dataclass
class Search:
    """Find the Jacobian's top singular vector, then ascend on the method itself at each size.

    Results are left in the sites. Steps scale with `effort`.
    """

    sites: list[Site]
    budget: float
    to_data: Map | None  # applies A to the method's image, if that is known
    generator: torch.Generator
    effort: float

    def __post_init__(self) -> None:
        self.subject = self.sites[0].subject
        self.linear = self._is_linear()

    def _steps(self, count: int) -> int:
        return max(1, round(count * self.effort))

    def _noise(self) -> Tensor:
        e = flat(white_noise(self.sites[0].y, self.generator))
        return e * (self.budget / e.norm())

    def _is_linear(self) -> bool:
        """Whether the first and the last item respond in proportion, to noise and to a spike."""
        first, last, noise = self.sites[0], self.sites[-1], self._noise()
        spike = torch.zeros_like(noise)
        spike[int(noise.argmax())] = self.budget
        middle, smallest = self.subject.shares[:2][-1], self.subject.shares[-1]
        for e in (noise, spike):
            forth = first.respond(e)
            if (forth + last.respond(-middle * e) / middle).norm() > 0.01 * forth.norm():
                return False
            # A solver's own error shows in so small a response.
            if (forth - first.respond(smallest * e) / smallest).norm() > 0.1 * forth.norm():
                return False
        return True

    def _subspace(self, site: Site, capacity: int, share: float | None = None) -> Subspace:
        """Its differences have this share of the budget: by default, the best for a Jacobian."""
        step = share or (1 if self.linear else self.subject.shares[-1])
        capacity = min(capacity, max(8, SUBSPACE_VALUES // (site.y.numel() + site.x.numel())))
        space = Subspace(site, step * self.budget, capacity)
        space.add(self._noise())
        return space

    def _lanczos(self, space: Subspace, bias: Tensor | None = None) -> Iterator[float]:
        while True:
            u = space.worst(self.budget, bias)[1]
            yield float(u.norm())
            if not space.add(space.site.transpose(u)):
                return

    def _ascend(self, site: Site, e: Tensor, bias: Tensor | None) -> Iterator[float]:
        """Maximize ‖bias + Δx‖ on the sphere through e: the power method, with momentum."""
        radius, velocity, rate, best = e.norm(), torch.zeros_like(e), 1.0, 0.0
        while True:
            change, transpose = site.respond_with_slope(e)
            error = change if bias is None else bias + change
            value = float(error.norm())
            if value < best:
                rate, velocity = rate * 0.7, velocity / 2
            yield (best := max(best, value))
            gradient = transpose(error)
            if not gradient.any():
                return
            gradient = gradient * (radius / gradient.norm())
            velocity = 0.7 * velocity + rate * (gradient - e * (gradient @ e) / radius**2)
            e = e + velocity
            e = e * (radius / e.norm())

    def run(self) -> None:
        ranked = sorted(self.sites, key=lambda site: -site.gain.value)
        if self.linear:
            self._in_one_subspace(ranked[0])
        elif self.subject.differentiable:
            self._with_gradients(ranked[: self._steps(8)])
        else:
            self._without_gradients(ranked[: self._steps(8)])

    def _by_error(self) -> list[Site]:
        """The sites with a truth, from the one whose error is likeliest to grow largest."""
        known = [site for site in self.sites if site.bias is not None]
        return sorted(known, key=lambda site: -site.excess.value)

    def _with_gradients(self, candidates: list[Site]) -> None:
        scouts = []
        for site in candidates:
            scouts.append(space := self._subspace(site, self._steps(20) + 4))
            _settle(self._lanczos(space), self._steps(4) if len(candidates) > 1 else 1)
            site.release()
        space = max(scouts, key=lambda space: float(space.worst(1)[1].norm()))
        site = space.site
        _settle(self._lanczos(space), self._steps(16), 1e-2, 3)
        site.release()
        direction = space.worst(1)[0]
        for share in reversed(self.subject.shares):
            if share > self.subject.shares[-1]:
                # A narrow perturbation saturates as it grows, so wide ones are tried afresh.
                tried = dict.fromkeys([site, *candidates[: 2 * (share == 1)]])
                for each in tried:
                    self._try_wide(each, share)
                site = _steepest(tried, share)
            start = self._best_start(site, direction, share)
            _settle(self._ascend(site, start, None), self._steps(20 if share == 1 else 12))
            direction = _perturbation(site.gains[share])

        for site in self._by_error()[: self._steps(2)]:
            start = _perturbation(site.excess)
            start = start * (self.budget / start.norm())
            _settle(self._ascend(site, start, site.bias), self._steps(6), 3e-3)

    def _try_wide(self, site: Site, share: float) -> None:
        """Lanczos's method, on differences of this size."""
        space = self._subspace(site, self._steps(8) + 4, share)
        _settle(self._lanczos(space), self._steps(8), 1e-2, 3)
        site.respond(space.worst(share * self.budget)[0])
        site.release()

    def _best_start(self, site: Site, direction: Tensor, share: float) -> Tensor:
        """At this size: along the direction, against it, or the worst that is known."""
        e = direction * (share * self.budget / direction.norm())
        site.respond(e)
        site.respond(-e)
        worst = _perturbation(site.gains[share])
        return worst * (e.norm() / worst.norm())

    def _without_gradients(self, candidates: list[Site]) -> None:
        scouts = []
        for site in candidates:
            space = self._subspace(site, 100)
            Guesses(space, self.to_data, self.generator).amplify_noise(self._steps(12))
            scouts.append(float(space.worst(1)[1].norm()))
        site = candidates[scouts.index(max(scouts))]
        guesses = self._in_one_subspace(site)
        direction = _perturbation(site.gains[self.subject.shares[-1]])
        for share in reversed(self.subject.shares):
            start = self._best_start(site, direction, share)
            _settle(guesses.climb(start), self._steps(150), 1e-2, 40)
            direction = _perturbation(site.gains[share])

    def _in_one_subspace(self, site: Site) -> Guesses:
        """A linear method has one Jacobian for all items. Without gradients, assume as much."""
        space = self._subspace(site, 100)
        guesses = Guesses(space, self.to_data, self.generator)
        if not self.subject.differentiable:
            guesses.scan(self._steps(100))

        def grow(bias: Tensor | None, calls: int, tolerance: float) -> Tensor:
            if self.subject.differentiable:
                _settle(self._lanczos(space, bias), self._steps(80), tolerance)
            else:
                rounds = self._steps(calls // (2 * ROUND))
                _settle(guesses.rounds(self.budget, bias), rounds, tolerance, 10)
            return space.worst(self.budget, bias)[0]

        top = grow(None, 1200, 3e-4) if self.linear else grow(None, 300, 1e-2)
        for share in self.subject.shares:
            site.respond(share * top)

        for other in self._by_error()[: self._steps(16 if self.subject.differentiable else 3)]:
            assert other.bias is not None
            reach = (float(other.bias.norm()) - other.eta) / self.budget + site.gain.value
            if reach > max(each.excess.value for each in self.sites):
                space.restart(20)
                other.respond(grow(other.bias, 300, 3e-4))
        site.release()
        return guesses


def _steepest(sites: Iterable[Site], share: float) -> Site:
    return max(sites, key=lambda site: site.gains[share].value)


def _perturbation(found: Found) -> Tensor:
    assert found.perturbation is not None
    return flat(found.perturbation)


def _settle(
    values: Iterable[float], steps: int, tolerance: float = 1e-3, patience: int = 4
) -> None:
    """Run an ascent for at most `steps`, or until `patience` steps add less than `tolerance`."""
    history: list[float] = []
    for value in islice(values, steps):
        history.append(value)
        if len(history) > patience and value <= history[-1 - patience] * (1 + tolerance):
            return
