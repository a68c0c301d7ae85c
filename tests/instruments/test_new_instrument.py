"""A new kind of instrument is its own classes, and one line in the table."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from support import error, random

import wellposed as wp
from wellposed.instruments import INSTRUMENTS, Generic

SHIELDED = 40  # pixels at the start of the line, which see no light


class Spectrograph(wp.Operator):
    """A line of pixels, each of which collects two neighboring wavelengths."""

    keeps_sign = True

    def __init__(self, pixels):
        super().__init__((2 * pixels,))
        self.data_shape = (pixels,)

    def _forward(self, x):
        return x.unflatten(1, (-1, 2)).sum(2)

    def _adjoint(self, y):
        return y.repeat_interleave(2, 1)


@dataclass(frozen=True)
class Spectrometer(Generic):
    """Its shielded pixels show the dark level and the noise, and are not a part of the result."""

    def find_noise(self, A, y, given, settings, index):
        return replace(given, offsets=float(y[..., :SHIELDED].mean()))

    def noise_level(self, A, y):
        return float(y[..., :SHIELDED].std())

    def crop(self, x):
        return x[..., 2 * SHIELDED :]


@pytest.mark.slow
def test_a_spectrometer(monkeypatch):
    A, places = Spectrograph(200), np.arange(400)
    lines = sum(np.exp(-(((places - center) / 9) ** 2)) for center in (150, 230, 330))
    darks = np.array([[3.0], [7.0]])
    y = A(lines) + darks + 0.05 * random((2, 200))
    assert wp.reconstruct(y, A).image.shape == (2, 400)

    monkeypatch.setitem(INSTRUMENTS, Spectrograph, Spectrometer)
    result = wp.reconstruct(y, A)
    assert max(error(x, lines[2 * SHIELDED :]) for x in result.image) < 0.06
    assert result.noise == pytest.approx([0.05, 0.05], rel=0.3) and result.nonnegative.all()
    assert np.array_equal(result.method(y), result.image)
    assert wp.trust(result, y, draws=1).image.shape == (1, 320)
    audit = wp.audit(result.method, data=torch.from_numpy(y), noise=0.05, trials=1, effort=0.2)
    assert 0.5 < audit.gain.worst <= audit.gain.proven
