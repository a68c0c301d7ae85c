"""Directions worth trying on a method that has no gradients."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Map
from wellposed.stability.subject import flat
from wellposed.stability.subspace import Subspace

Guess = Callable[[Tensor, Tensor], Tensor]  # from the best e and its response, to a direction
ROUND = 6  # calls that a kind of guess gets at a time


class Guesses:
    """Grow a subspace by several kinds of guess, favoring whichever has been paying.

    A reconstructor's transposed Jacobian is roughly A followed by a filter, so `to_data` (which
    applies A to an image, where A is known) gives stand-ins for the gradient. Plane waves find
    the peak of any convolution, and modulating the best vector localizes it.
    """

    def __init__(self, space: Subspace, to_data: Map | None, generator: torch.Generator) -> None:
        self.space, self.site, self.generator = space, space.site, generator
        self.to_data = to_data
        self.axes = [axis for axis, n in enumerate(self.site.y.shape) if n > 4] or [0]
        self.lengths = np.array([self.site.y.shape[axis] for axis in self.axes])
        self.kinds: list[Guess] = [self._in_space, self._in_frequency, self._sharpened]
        if to_data is not None:
            self.kinds = [self._transposed, self._ramp_transposed, *self.kinds]
        self._chain: Tensor | None = None

    def _uniform(self, count: int) -> np.ndarray:
        return torch.rand(count, generator=self.generator, dtype=torch.float64).numpy()

    def _wave(self, frequencies: np.ndarray, phase: float = 0) -> Tensor:
        """cos(2π(f·index + phase)), in the data's shape."""
        shape, angle = self.site.y.shape, torch.tensor(phase, dtype=torch.float64)
        for axis, f in zip(self.axes, frequencies, strict=True):
            index = torch.arange(shape[axis], dtype=torch.float64)
            angle = angle + f * index.view(-1, *[1] * (len(shape) - 1 - axis))
        return (2 * math.pi * angle).cos().expand(shape).to(self.site.y.device)

    def _filtered(self, data: Tensor, response: Tensor) -> Tensor:
        result = torch.fft.ifftn(torch.fft.fftn(data, dim=self.axes) * response, dim=self.axes)
        return flat(result if data.is_complex() else result.real)

    def _transposed(self, e: Tensor, u: Tensor) -> Tensor:
        assert self.to_data is not None
        return flat(self.to_data(self.site.as_image(u if self._chain is None else self._chain)))

    def _ramp_transposed(self, e: Tensor, u: Tensor) -> Tensor:
        assert self.to_data is not None
        data = self.to_data(self.site.as_image(u))
        ramp = torch.fft.fftfreq(data.shape[-1], device=data.device).abs()
        return self._filtered(data, ramp.expand(data.shape))

    def _slow_wave(self) -> Tensor:
        *directions, cycles, phase = self._uniform(len(self.lengths) + 2)
        return self._wave((2 * np.array(directions) - 1) * 8**cycles / self.lengths, phase)

    def _in_space(self, e: Tensor, u: Tensor) -> Tensor:
        return flat(self.site.as_data(e) * self._slow_wave())

    def _in_frequency(self, e: Tensor, u: Tensor) -> Tensor:
        return self._filtered(self.site.as_data(e), self._slow_wave())

    def _sharpened(self, e: Tensor, u: Tensor) -> Tensor:
        """More of wherever the best vector already is, in space or in frequency."""
        data = self.site.as_data(e)
        if self._uniform(1) < 0.5:
            return flat(data * data.abs().square())
        return self._filtered(data, torch.fft.fftn(data, dim=self.axes).abs())

    def scan(self, count: int) -> None:
        """Spend up to `count` calls on the whole spectrum. The subspace starts with noise alone.

        A plane wave is a singular vector of a convolution, so guesses made from the wrong one add
        nothing to it. Noise holds every singular vector: amplified, it shows which waves to try.
        """
        steps = count // 3 * (self.to_data is not None)
        self.amplify_noise(steps)
        self._try_waves(count - steps)

    def amplify_noise(self, steps: int) -> None:
        """Grow the noise's Krylov space under A·J, and keep its most amplified combinations."""
        e, u = self.space.worst(1)
        for _ in range(0 if self.to_data is None else steps):
            added = self.space.add(self._transposed(e, u))
            if added is None:
                break
            e, u = added
        self.space.restart(4)

    def _strongest_frequencies(self, count: int) -> np.ndarray:
        """The peaks of the best vector's spectrum, one in each row, from the highest down."""
        data = self.site.as_data(self.space.worst(1)[0]).real
        others = tuple(axis for axis in range(data.ndim) if axis not in self.axes)
        spectrum = torch.fft.rfftn(data, dim=self.axes)
        power = spectrum.abs().square().numpy(force=True).sum(others)
        peaks = np.argsort(-power, axis=None)[:count]
        return np.column_stack(np.unravel_index(peaks, power.shape)) / self.lengths

    def _try_waves(self, count: int) -> None:
        """Try the best vector's plane waves, then others ever nearer the best, and add a few."""
        corners = [np.array(c) / 2 for c in np.ndindex(*[2] * len(self.lengths))][:8]
        starts = [*corners, *self._strongest_frequencies(count)]
        gains: dict[tuple[float, ...], float] = {}
        for k in range(count):
            if k <= count // 2:
                f = starts[k % len(starts)]
            else:
                width = 0.3 * 0.05 ** (2 * k / count - 1)
                offset = width * (self._uniform(len(self.lengths)) - 0.5)
                f = max(gains, key=gains.__getitem__) + offset
            f = np.round(f * self.lengths) / self.lengths
            if tuple(f) not in gains:
                v = flat(self._wave(f).to(self.site.y.dtype))
                change = self.site.respond(self.space.step * v / v.norm())
                gains[tuple(f)] = float(change.norm())
        for best in sorted(gains, key=gains.__getitem__)[-3:]:
            self.space.add(flat(self._wave(np.array(best)).to(self.site.y.dtype)))

    def climb(self, e: Tensor) -> Iterator[float]:
        """Step from e toward one guess after another, on the method itself, and keep what helps.

        This follows a method beyond the reach of its Jacobian. It yields the best ‖Δx‖ so far.
        """
        radius, u = e.norm(), self.site.respond(e)
        rates = np.full(len(self.kinds), 0.5)
        self._chain = None
        for k in cycle(range(len(self.kinds))):
            yield float(u.norm())
            guess = self.kinds[k](e / radius, u / (u.norm() or 1))
            guess = guess - e * (guess @ e) / radius**2
            if not guess.norm() > 1e-9:
                continue
            for sign in (1, -1):
                trial = e + guess * (sign * rates[k] * radius / guess.norm())
                trial = trial * (radius / trial.norm())
                if (response := self.site.respond(trial)).norm() > u.norm():
                    e, u, rates[k] = trial, response, min(1.5 * rates[k], 2)
                    break
            else:
                rates[k] = max(rates[k] / 2, 0.05)

    def rounds(self, radius: float, bias: Tensor | None) -> Iterator[float]:
        """Yield the subspace's best ‖bias + Je‖ after each round of guesses."""
        payoffs = np.full(len(self.kinds), np.inf)
        e, u = self.space.worst(radius, bias)
        self._chain = None
        while True:
            explore, which = self._uniform(2)
            untried = np.isinf(payoffs).any()
            k = int(which * len(payoffs) if explore < 0.3 and not untried else payoffs.argmax())
            before, is_krylov = float(u.norm()), self.kinds[k] == self._transposed
            for _ in range(ROUND * (1 + is_krylov)):
                added = self.space.add(self.kinds[k](e / radius, u / (before or 1)))
                if is_krylov:  # A·J is symmetric for a spectral method: follow its Krylov space
                    self._chain = added and added[1]
                e, u = self.space.worst(radius, bias)
            payoffs[k] = float(u.norm()) - before
            yield float(u.norm())
