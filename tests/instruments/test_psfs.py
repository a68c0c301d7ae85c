"""PSFs as they are measured and stored, and the sky that stars lie on."""

import numpy as np
import PIL.Image
import pytest
import tifffile
from astropy.io import fits
from scipy import ndimage
from support import error, photo, psnr, random, real_file

import wellposed as wp
from wellposed.instruments.camera.psf import prepared_psf
from wellposed.io.curves import SRGB, profile_for
from wellposed.training.synthetic import shake

PSF, rng = wp.gaussian_psf(1.5, 31), np.random.default_rng
BLURRED = ndimage.convolve(photo(64), PSF) + 0.005 * random((64, 64))
DOWN, ACROSS = np.indices((31, 31)) / 15 - 1
BEAD = 1000 * PSF / PSF.max() + 2 * random((31, 31))


def distance(found, true):
    """The largest difference between two transfer functions."""
    first, second = (np.abs(np.fft.rfft2(p / p.sum(), (96, 96))) for p in (found, true))
    return np.abs(first - second).max()


@pytest.mark.parametrize(
    "stored",
    [
        BEAD + 100,
        BEAD - 20,
        BEAD + 100 + 15 * ACROSS,
        BEAD + 10 * DOWN,
        BEAD + 100 + 10 * (ACROSS - 0.3) ** 2 - 8 * DOWN * ACROSS,
        np.pad(BEAD[1:, 1:] + 100, (1, 0)),
        np.pad(BEAD + 100, (4, 11)),
        (BEAD + 100) * (np.hypot(DOWN, ACROSS) < 1.05),
        np.fft.ifftshift(BEAD + 100),
        BEAD + 100 + 0.3 * np.roll(BEAD, 10, 1),  # a neighbor
        BEAD + 100 + 60_000 * (np.hypot(DOWN + 0.8, ACROSS - 0.6) < 0.01),  # hot pixels
        BEAD + 100 + 5000 * (np.hypot(DOWN, ACROSS - 1 / 3) < 0.01),
        BEAD + 100 + 300 * (np.abs(ACROSS - 0.4) < 0.01),
        rng(0).poisson(1000 * PSF / PSF.max() + 0.5),
        np.fft.ifftshift(np.pad(PSF, (17, 16))),
    ],
)
def test_a_psf_is_recovered(stored):
    found = prepared_psf(stored)
    assert found.notes and distance(found.psf, PSF) < 0.02
    assert ndimage.center_of_mass(found.psf) == pytest.approx(
        np.array(found.psf.shape) // 2, abs=0.1
    )


@pytest.mark.parametrize(("width", "size"), [(1, 7), (1.5, 7), (1.5, 9), (2, 11)])
def test_a_tight_frame_loses_its_background(width, size):
    psf = wp.gaussian_psf(width, size)
    assert distance(prepared_psf(psf / psf.max() + 0.3 + 0.003 * random(psf.shape)).psf, psf) < 0.03


@pytest.mark.parametrize("size", [7, 9, 15])
def test_a_lopsided_psf_that_was_computed_is_left_alone(size):
    down, across = np.indices((size, size)) - size // 2
    core = np.exp(-((down - 0.4) ** 2 + across**2) / 2)
    psf = core + 0.4 * np.exp(-(down**2 + (across + 1) ** 2) / size)
    assert distance(prepared_psf(psf).psf, psf) < 1e-4


def test_the_flat_top_of_a_psf_lies_on_no_background():
    disk = np.pad(wp.disk_psf(5), 1)[1:-1, 1:-1] ** 0.3
    assert distance(prepared_psf(rng(0).poisson(3000 * disk / disk.max() + 20)).psf, disk) < 0.02


def test_a_frame_without_a_star_is_named():
    assert "no star" in prepared_psf(100 + random((21, 21))).notes[0]


def moffat(width, power, size):
    radius = np.hypot(*(np.indices((size, size)) - size // 2))
    return (1 + 4 * (2 ** (1 / power) - 1) * (radius / width) ** 2) ** -power


@pytest.mark.parametrize("seed", range(4))
def test_a_faint_star_keeps_the_wings_that_its_noise_hides(seed):
    star = moffat(3, 2.5, 25)
    found = prepared_psf(600 * star + 100 + 3 * random(star.shape, seed)).psf
    radius = np.hypot(*(np.indices(found.shape) - np.reshape(found.shape, (2, 1, 1)) // 2))
    wings = star[np.hypot(*(np.indices(star.shape) - 12)) > 6].sum() / star.sum()
    assert found[radius > 6].sum() == pytest.approx(wings, rel=0.5)


def test_a_bright_star_on_a_galaxy_keeps_no_square_of_its_light():
    star = fits.getdata(real_file("sky/M51.fits"))[178:199, 337:358].astype("f4")
    psf = prepared_psf(star).psf
    assert np.median([psf[0], psf[-1], psf[:, 0], psf[:, -1]]) < 5e-4 * psf.max()


def defocused(phase, size):
    pupil = np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2)) / 0.2
    light = np.abs(np.fft.ifft2((pupil < 1) * np.exp(1j * phase * pupil**2))) ** 2
    return np.roll(light, size // 2, (0, 1))[:size, :size]


@pytest.mark.slow
@pytest.mark.parametrize("size", [15, 21, 51])
def test_clean_psfs_keep_their_light(size):
    clean = [moffat(width, power, size) for width in (2, 4, 7) for power in (1.5, 2.5, 4)]
    clean += [wp.airy_psf(radius, size) for radius in (1.5, 3, 6, 10)]
    clean += [defocused(phase, size) for phase in (0, 2, 4, 8)]
    clean += [wp.gaussian_psf(size / 3, size), wp.disk_psf(size / 2), shake(size, size)]
    for psf in clean:
        assert not prepared_psf(psf).notes
        assert distance(prepared_psf(psf + 1e-5 * psf.max() * random(psf.shape)).psf, psf) < 0.01


def test_a_result_says_which_psf_it_used():
    result = wp.deblur(BLURRED, BEAD + 100)
    assert "background" in result.notes[0] and distance(result.psf, PSF) < 0.02
    assert psnr(result.image, photo(64)) > psnr(wp.deblur(BLURRED, PSF).image, photo(64)) - 0.2
    with pytest.warns(wp.FitWarning, match="PSF"):
        assert distance(wp.deblur(BLURRED, BEAD + 100, clean_psf=False).psf, BEAD + 100) < 1e-9


def test_the_size_of_a_psfs_frame_does_not_matter():
    narrow, wide = (wp.deblur(BLURRED, wp.gaussian_psf(1.5, size)).image for size in (13, 31))
    assert error(narrow, wide) < 1e-3


@pytest.mark.parametrize("ratio", [(0.5, 0.5), (0.37, 1), (1.3, 1.3)])
def test_a_psf_with_other_pixels_is_resampled(ratio):
    other = np.outer(*(wp.gaussian_psf(1.5 / each, 40).sum(0) for each in ratio))
    used = wp.deblur(BLURRED, other, spacing=(2, 2), psf_spacing=2 * np.array(ratio)).psf
    assert distance(used, PSF) < 0.03
    assert ndimage.center_of_mass(used) == pytest.approx(np.array(used.shape) // 2, abs=0.02)


def write_with_pixels(path, values, size):
    if path.endswith("tif"):
        stated = {"resolution": (1 / size,) * 2, "metadata": {"unit": "um"}}
        tifffile.imwrite(path, values.astype("f4"), imagej=True, **stated)
    elif path.endswith("fits"):
        sky = {
            "CTYPE1": "RA---TAN",
            "CTYPE2": "DEC--TAN",
            "CDELT1": -size / 3600,
            "CDELT2": size / 3600,
        }
        fits.writeto(path, values, fits.Header(sky))
    else:
        PIL.Image.fromarray((values / values.max() * 65535).astype("u2")).save(
            path, dpi=(7 / size,) * 2
        )


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "is_resampled"), [("tif", True), ("fits", True), ("png", False)])
def test_files_state_their_pixel_sizes_but_not_in_dots_to_the_inch(run, kind, is_resampled):
    write_with_pixels(f"y.{kind}", BLURRED, 0.1)
    write_with_pixels(f"psf.{kind}", wp.gaussian_psf(3), 0.05)
    printed = run(f"deblur y.{kind} --psf psf.{kind} -o x.npy", status=0 if is_resampled else 1)
    assert ("resampled" in printed) == is_resampled
    assert (error(np.load("x.npy"), wp.deblur(BLURRED, PSF).image) < 0.01) == is_resampled


def test_a_psf_that_is_tagged_as_srgb_is_read_as_light(run):
    coded = SRGB.from_linear(255 * PSF / PSF.max(), 255).round().astype("u1")
    PIL.Image.fromarray(coded).convert("RGB").save(
        "psf.png", icc_profile=profile_for(None, color=False)
    )
    np.save("y", BLURRED)
    run("deblur y.npy --psf psf.png -o x.npy")
    run("deblur y.npy --psf psf.png --linear -o coded.npy", status=1)
    expected = wp.deblur(BLURRED, PSF).image
    assert error(np.load("x.npy"), expected) < 0.01 < error(np.load("coded.npy"), expected)


def star_field(sky):
    """The scene, and its picture with noise of 10."""
    scene = np.zeros((96, 96))
    scene[tuple(rng(0).integers(16, 92, (2, 15)))] = np.geomspace(300, 30_000, 15)
    scene = sky + ndimage.gaussian_filter(scene, 0.7)
    return scene, ndimage.convolve(scene, PSF) + 10 * random((96, 96))


@pytest.mark.slow
@pytest.mark.parametrize(
    "sky",
    [
        500 + np.zeros((96, 96)),
        -3 + np.zeros((96, 96)),
        500 + np.linspace(-100, 100, 96) + np.zeros((96, 1)),
        500 - 60 * np.linspace(-2, 1, 96).clip(0)[:, None] + np.zeros(96),
        100 + 800 * np.exp(-np.square(np.indices((96, 96)) - 50).sum(0) / 1500),
    ],
    ids=["flat", "subtracted", "sloping", "vignetted", "galaxy"],
)
def test_stars_get_no_dark_rings(sky):
    scene, y = star_field(sky)
    image = wp.deblur(y, PSF).image
    assert error(image, scene) < 0.7 * error(y, scene)
    assert (image - sky).min() > -0.05 * np.ptp(sky) - 15


def test_a_margin_of_zeros_does_not_hide_the_sky():
    y = star_field(500)[1]
    y[:, :12] = 0
    assert wp.deblur(y, PSF).image[:, 12:].min() > 490


def test_cosmic_tracks_are_not_sharpened_into_stars():
    scene, y = star_field(500)
    without = error(wp.deblur(y, PSF).image, scene)
    y[8, 50:54] += 3000
    y[70:73, 8] += 5000
    assert error(wp.deblur(y, PSF).image, scene) < 1.05 * without


@pytest.mark.parametrize("rows", [1, 2])
def test_a_dark_scratch_is_not_sharpened_into_a_square(rows):
    y = star_field(500)[1]
    y[8 : 8 + rows, 40:49] -= np.linspace(400, 100, 9)
    assert np.abs(wp.deblur(y, PSF).image[3:14, 35:55] - 500).max() < 50


@pytest.mark.slow
def test_the_image_has_no_jump_as_the_sky_tilts():
    y, ramp = star_field(400)[1], np.linspace(-1, 1, 96) ** 3
    images = [wp.deblur(y + slope * ramp, PSF).image - slope * ramp for slope in range(0, 48, 4)]
    assert np.abs(np.diff(images, axis=0)).mean((1, 2)).max() < 1  # a tenth of the noise


def test_a_photo_gets_no_sky_so_its_method_serves_other_photos():
    other = 0.3 * BLURRED.T
    assert error(wp.deblur(BLURRED, PSF).method(other), 0.3 * photo(64).T) < error(
        other, 0.3 * photo(64).T
    )


@pytest.mark.slow
@pytest.mark.parametrize("place", [(409, 441), (273, 404)])
def test_a_star_of_m51_leaves_the_galaxy_around_the_others(place):
    galaxy = fits.getdata(real_file("sky/M51.fits")).astype("f4")
    frame, star = galaxy[156:220, 315:379], galaxy[tuple(slice(k - 10, k + 11) for k in place)]
    near = np.s_[22:43, 22:43]
    assert wp.deblur(frame, star).image[near].min() > 0.8 * frame[near].min()


@pytest.mark.slow
def test_the_rim_that_a_faint_psf_leaves_around_a_bright_star_is_softened():
    galaxy = fits.getdata(real_file("sky/M51.fits")).astype("f4")
    frame, star = galaxy[140:236, 299:395], galaxy[215:236, 48:69]
    result = wp.deblur(frame, star)
    trusting = wp.deblur(frame, result.psf).image
    rim = np.abs(np.hypot(*(np.indices(frame.shape) - 48)) - 7) < 3
    assert result.image[rim].max() < 0.9 * trusting[rim].max()
    assert result.image.max() > 0.85 * trusting.max()


def test_a_psf_that_fades_from_one_corner_is_not_in_fft_order():
    assert not prepared_psf(np.exp(-np.indices((9, 9)).sum(0) / 1.5)).notes
