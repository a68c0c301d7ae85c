"""What the one-call functions promise, for every method in the table."""

from functools import partial

import numpy as np
import pydicom.data
import pytest
import torch
from skimage import data, exposure, restoration, transform
from support import error, phantom, photo, psnr, random

import wellposed as wp
from wellposed.choices.methods import METHODS

PSF = wp.gaussian_psf(1.5, 9)
DEGREES = np.arange(0, 180, 4.0)


def noisy(x, sigma, seed=0):
    return x + sigma * random(x.shape, seed)


def problem(task):
    """A function of the data, the data, the truth and a plain estimate."""
    if task == "ct":
        A = wp.ParallelBeam((64, 64), DEGREES, 64)
        y = noisy(A(phantom()), 0.3)
        return lambda y, **k: wp.ct(y, DEGREES, **k), y, phantom(), wp.FBP(A)(y)
    if task == "denoise":
        return wp.denoise, noisy(photo(), 0.1), photo(), noisy(photo(), 0.1)
    A = wp.Blur(PSF, (96, 96), "open")
    y = noisy(A(photo()), 0.01)
    return lambda y, **k: wp.deblur(y, PSF, **k), y, A.frame(photo()), y


CASES = [
    (task, method)
    for task in ("denoise", "deblur", "ct")
    for method in METHODS
    if method != "fbp" or task == "ct"
]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "method"), CASES)
def test_contract(task, method):
    call, y, truth, plain = problem(task)
    before, result = y.copy(), call(y, method=method)
    assert np.array_equal(y, before)
    assert result.converged and result.image.dtype == y.dtype
    assert method == "fbp" or psnr(result.image, truth) > psnr(plain, truth) + 0.3
    assert np.array_equal(result.method(y), result.image)
    assert method == "sharp" or 0 < result.certificate.gain < np.inf
    for factor in (1000, 1e-25):
        assert (
            error(
                call((factor * y).astype("f4"), method=method).image.astype(float) / factor,
                result.image,
            )
            < 3e-3
        )
    again = call(
        torch.from_numpy(y),
        method=method,
        noise=result.noise,
        weight=result.weight,
        scale=result.scale,
    )
    assert error(again.image.numpy(), result.image) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("task", ["denoise", "deblur", "ct"])
def test_the_learned_prior_beats_the_classical_ones(task):
    call, y, truth, _ = problem(task)
    if task == "ct":  # a real slice: the phantom is made of flat pieces, as TV assumes
        path = pydicom.data.get_testdata_file("CT_small.dcm", download=False)
        truth = exposure.rescale_intensity(
            1.0 * pydicom.dcmread(path).pixel_array, out_range=(0, 1)
        )
        call = partial(call, size=128)
        y = noisy(wp.ParallelBeam(truth.shape, DEGREES, 184)(truth), 0.6)
    scores = {
        method: psnr(call(y, method=method).image, truth) for method in ("convex", "tv", "tikhonov")
    }
    assert scores["convex"] > max(scores["tv"] + 0.4, scores["tikhonov"] + 1)


def test_tv_weight_is_scikit_images():
    y = noisy(photo(48), 0.1)
    expected = restoration.denoise_tv_chambolle(y, 0.1, eps=1e-9, max_num_iter=3000)
    assert error(wp.denoise(y, method="tv", weight=0.1, nonnegative=False).image, expected) < 2e-3


def test_items_of_a_batch_get_their_own_settings():
    y = np.stack([noisy(photo(48), 0.02), 50 * noisy(phantom(48), 0.2)])
    result = wp.denoise(y)
    assert result.noise.shape == result.weight.shape == (2,)
    assert all(np.array_equal(result.image[i], wp.denoise(y[i]).image) for i in (0, 1))
    assert np.array_equal(result.method(y), result.image)
    assert np.array_equal(wp.denoise(y, noise=result.noise).image, result.image)


@pytest.mark.parametrize("axis", [0, -1])
def test_color_is_denoised_jointly(axis):
    truth = np.moveaxis(transform.resize(data.astronaut()[:256, 100:356], (96, 96)), -1, axis)
    y = noisy(truth, 0.1)
    apart = np.moveaxis(wp.denoise(np.moveaxis(y, axis, 0)).image, 0, axis)
    assert psnr(wp.denoise(y, channel_axis=axis).image, truth) > psnr(apart, truth) + 0.5


def test_color_without_its_axis_is_not_taken_for_a_batch():
    with pytest.raises(wp.InputError, match="channel_axis"):
        wp.denoise(random((20, 20, 3)))


def test_negative_values_are_kept():
    result = wp.denoise(noisy(photo() - 0.5, 0.05))
    assert not result.nonnegative and result.image.min() < -0.3


def test_a_bright_background_changes_nothing_else():
    call, y, *_ = problem("deblur")
    assert np.abs(call(y + 50).image - 50 - call(y, nonnegative=False).image).std() < 0.003
    assert error(call(y + 50, background=50).image - 50, call(y).image) < 1e-3


@pytest.mark.parametrize("level", [0, 7.0])
@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (40, 37)])
def test_constant_images_come_back(shape, level):
    y = np.full(shape, level)
    assert np.allclose(wp.denoise(y).image, level, atol=1e-3)
    assert np.allclose(wp.deblur(y, PSF).image, level, atol=1e-2)


def test_lopsided_8_bit_psf_keeps_place_and_brightness_up_to_the_border():
    psf = np.zeros((6, 8), np.uint8)
    psf[0, :6], psf[:4, 5] = 255, 120
    A = wp.Blur(psf / psf.sum(), (96, 96), "open")
    x, truth = wp.deblur(noisy(A(photo()), 0.003), psf).image, A.frame(photo())
    assert psnr(x[3:-3, 3:-3], truth[3:-3, 3:-3]) > 32
    assert psnr(x, truth) > 30


def test_masked_pixels_may_hold_nan():
    y, mask = noisy(photo(), 0.02) + 10, np.ones((96, 96), bool)
    mask[10:18, 70:78], y[10:18, 70:78] = False, np.nan
    result = wp.denoise(y, mask=mask)
    assert np.abs(result.image - 10 - photo())[~mask].mean() < 0.03
    assert np.array_equal(result.method(y), result.image)
    with pytest.raises(wp.InputError, match="64 NaN"):
        wp.denoise(y)


def test_sinogram_layouts():
    call, y, *_ = problem("ct")
    expected = call(y, method="fbp").image
    assert np.allclose(call(y.T, method="fbp").image, expected)
    assert np.allclose(call(np.stack([y, 2 * y], 1), method="fbp").image, [expected, 2 * expected])
    assert np.allclose(call(np.stack([y, 2 * y]), method="fbp").image, [expected, 2 * expected])
    with pytest.raises(wp.InputError, match="45 angles"):
        call(y[1:])


def test_a_transposed_square_sinogram_is_named():
    degrees = np.linspace(0, 180, 64, endpoint=False)
    with pytest.raises(wp.InputError, match="transpose"):
        wp.ct(transform.radon(phantom(), degrees), degrees)


def test_counts_are_not_taken_for_line_integrals():
    call, y, *_ = problem("ct")
    with pytest.raises(wp.InputError, match="counts"):
        call(5000 * np.exp(-np.pad(y, ((0, 0), (5, 5))) / 10))


@pytest.mark.slow
def test_an_image_smaller_than_the_sample_is_a_crop():
    call, y, *_ = problem("ct")
    whole = call(y).image
    rim = (len(whole) - 24) // 2
    assert error(call(y, size=24).image, whole[rim:-rim, rim:-rim]) < 0.1


def test_any_operator():
    mask = torch.from_numpy(random((64, 64)) > 0.2)
    mask[:5, :5] = mask[-5:, :5] = True
    A = wp.CustomOperator(lambda x: torch.fft.fft2(x, norm="ortho")[mask], (64, 64))
    y = noisy(A(phantom()), 0.01)
    assert psnr(wp.reconstruct(y, A).image, phantom()) > psnr(A.T(y), phantom()) + 8
