import numpy as np
import pytest
import torch
from scipy import ndimage
from support import chords, ellipse, phantom, photo, random

import wellposed as wp
from wellposed.instruments import instrument_for

PROBLEMS = {
    "identity": lambda: wp.Identity((96, 96)),
    "blur": lambda: wp.Blur(wp.gaussian_psf(1.5), (96, 96), "open"),
    "ct": lambda: wp.ParallelBeam(
        (96, 96), np.arange(0, 180, 3), 140, pixel_size=0.1, bin_width=0.1
    ),
    "scattered": lambda: wp.Weighted(
        wp.Blur(wp.gaussian_psf(1), (96, 96), "reflect"), random((96, 96), 5) > 0
    ),
    "custom": lambda: wp.CustomOperator(
        lambda x: torch.fft.fft2(x, norm="ortho").flatten(), (96, 96)
    ),
}


def noise_of(A, y):
    return instrument_for(A).noise_level(A, torch.from_numpy(y)[None, None])


@pytest.mark.parametrize("name", PROBLEMS)
def test_white_noise_is_found(name):
    A = PROBLEMS[name]()
    noise = random(A.data_shape)
    noise = (noise + 1j * random(A.data_shape, 1)) / 2**0.5 if A.complex_data else noise
    y = A(photo()) + 0.05 * (noise * A.weights.numpy() if name == "scattered" else noise)
    assert noise_of(A, y) == pytest.approx(0.05, rel=0.15)


def test_blank_padding_does_not_hide_the_noise():
    y = np.pad(photo() + 0.05 * random((96, 96)), 60)
    assert noise_of(wp.Identity(y.shape), y) == pytest.approx(0.05, rel=0.15)


def test_an_inexact_psf_counts_as_noise():
    line = np.pad(np.eye(9) / 9, 2)
    bent = 0.8 * line + 0.2 * ndimage.gaussian_filter(np.roll(line, 1, 0), 1)[::-1]
    A = wp.Blur(line, (256, 256), "open")
    exact, inexact = (
        noise_of(A, wp.Blur(psf, (256, 256), "open")(photo(256)) + 0.002 * random(A.data_shape))
        for psf in (line, bent)
    )
    assert exact < 0.003 < 0.004 < inexact


@pytest.mark.parametrize("center", [79.5, 83.3, 62.0])
@pytest.mark.parametrize("fan", [False, True])
def test_center_is_found(center, fan):
    A = wp.ParallelBeam((96, 96), np.arange(0, 180, 4), 160, center=center)
    if fan:
        A = wp.FanBeam((96, 96), np.arange(0, 360, 8), 160, 300, 360, center=center)
    y = chords(ellipse(96)[1], A) + 0.5 + 0.1 * random(A.data_shape)
    distances = {"source_to_axis": 300, "source_to_detector": 360} if fan else {}
    found = wp.ct(y, A.degrees, method="fbp", **distances)
    assert found.center == pytest.approx(center, abs=0.25)


def test_center_of_a_sample_wider_than_the_detector():
    A = wp.ParallelBeam((128, 128), np.linspace(0, 180, 61), 70, center=38.6)
    assert wp.ct(A(phantom(128)), A.degrees, method="fbp").center == pytest.approx(38.6, abs=0.25)
