import numpy as np
import pytest
from scipy import ndimage
from support import chords, ellipse, error

import wellposed as wp

rng = np.random.default_rng(0)
ANGLES = {
    "half": np.arange(0, 180, 1.5),
    "repeated end": np.linspace(0, 180, 121),
    "full": np.linspace(0, 360, 241),
    "uneven": rng.permutation(np.r_[0:90:0.5, 90:180:2.5]),
    "three quarters": np.arange(-30, 240, 1.5),
}


def check(A):
    image, shape = ellipse(96, 0.5)
    x = wp.FBP(A)(chords(shape, A))
    inside = ndimage.binary_erosion(image == 1, iterations=4)
    assert np.abs(x[inside] - 1).max() < 0.03
    assert abs(x[:8, :8].mean()) < 0.02
    assert error(x, image) < 0.12


@pytest.mark.parametrize("angles", ANGLES)
def test_parallel_beam_gives_attenuation_per_unit_length(angles):
    check(wp.ParallelBeam((96, 96), ANGLES[angles], 80, bin_width=0.7, pixel_size=0.5, center=41.2))


@pytest.mark.parametrize(
    "degrees", [ANGLES["full"], ANGLES["three quarters"], np.r_[0:90:0.5, 90:360:2]]
)
def test_fan_beam_full_and_short_scans(degrees):
    check(wp.FanBeam((96, 96), degrees, 110, 70, 120, pixel_size=0.5, center=56.2))
