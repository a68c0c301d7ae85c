"""Values that the model cannot explain are left out, and clean data is left alone."""

from functools import partial

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from scipy import ndimage
from support import error, photo, psnr, random

import wellposed as wp

TRUTH, PSF, rng = 1000 + 200 * photo(96), wp.gaussian_psf(1.5, 13), np.random.default_rng
NOISE = 8 * random((96, 96))
TASKS = {
    "denoise": (wp.denoise, TRUTH + NOISE),
    "tv": (lambda y: wp.denoise(y, method="tv"), TRUTH + NOISE),
    "deblur": (lambda y: wp.deblur(y, PSF), ndimage.convolve(TRUTH, PSF) + NOISE / 4),
}
FAULTS = {
    "hot pixel": (np.s_[5, 5], 65535),
    "dead pixel in a corner": (np.s_[-1, 0], 0),
    "hot cluster": (np.s_[10:12, 80:82], 60_000),
    "dead column": (np.s_[:, 40], 0),
    "hot row": (np.s_[70, 30:], 1600),
    "cosmic track": ((np.arange(20, 32), np.arange(60, 72)), 4000),
    "many hot pixels": (rng(1).random((96, 96)) < 0.01, 3000),
}


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_leaves_no_trace(task, fault):
    (solve, y), (place, value) = TASKS[task], FAULTS[fault]
    faulty = y.copy()
    faulty[place] = value
    sound, result = solve(y), solve(faulty)
    assert not sound.notes and "left out" in result.notes[0]
    assert error(result.image, TRUTH) < 1.05 * error(sound.image, TRUTH)
    assert task == "deblur" or result.certificate.gain == 1
    assert np.array_equal(result.method(faulty), result.image)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["denoise", "deblur"])
@pytest.mark.parametrize(
    ("place", "offset"),
    [(np.s_[:, 40:42], -1000), (np.s_[20:22], 80), (np.s_[50:, 70:72], 5000), (np.s_[:, 9], -60)],
)
def test_a_stripe_is_left_out_as_if_it_had_been_masked(task, place, offset):
    y, known = TASKS[task][1].copy(), np.ones((96, 96), bool)
    y[place] += offset
    known[place] = False
    solve = wp.denoise if task == "denoise" else partial(wp.deblur, psf=PSF)
    assert error(solve(y).image, TRUTH) < 1.05 * error(solve(y, mask=known).image, TRUTH)


def test_a_dead_column_may_touch_padding():
    y = TRUTH + NOISE
    y[:12], y[:, 40] = 0, 0
    image = wp.denoise(y).image
    assert not image[:12].any() and np.abs(image - TRUTH)[12:, 40].mean() < 15


@pytest.mark.parametrize("middle", [48, 48.5])
def test_a_straight_line_that_came_through_the_optics_stays(middle):
    line = 500 * np.exp(-4 * np.log(2) * ((np.arange(96) - middle) / 1.5) ** 2)
    assert not wp.denoise(TRUTH + NOISE + line).notes


@pytest.mark.parametrize("place", [np.s_[5, 5], np.s_[:, 40], np.s_[40:50, 20:35], np.s_[:, :12]])
@pytest.mark.parametrize("value", [0, np.nan])
def test_a_method_carries_no_value_of_its_picture_into_another(place, value):
    y, other = TRUTH + NOISE, 3000 + 0 * TRUTH
    y[place] = value
    result = wp.denoise(y, mask="nan")
    assert result.certificate.norm == "filled"
    assert np.abs(result.method(other) - other).max() < 10


@pytest.mark.slow
@pytest.mark.parametrize("task", ["denoise", "deblur"])
def test_an_audit_measures_filled_data_as_the_certificate_does(task):
    y = TASKS[task][1][:32, :40].copy()
    y[:, 20], y[:, :4] = 9000, 0
    if task == "denoise":
        result = wp.denoise(y, method="tikhonov", weight=0.01)
    else:
        result = wp.deblur(y, PSF, method="tikhonov", max_gain=3)
    audit = wp.audit(result.method, data=y, noise=8, effort=0.3)
    assert result.certificate.norm == "filled" and not audit.certificate_violated
    assert task == "deblur" or audit.gain.worst > 1.1  # the column's neighbors count twice


@pytest.mark.slow
def test_a_cap_holds_in_the_plain_norm_where_pixels_are_missing():
    y = (TRUTH + NOISE)[:32, :32].copy()
    y[10:20, 10:20] = np.nan
    result = wp.denoise(y, mask="nan", max_gain=1.5)
    audit = wp.audit(result.method, data=np.nan_to_num(y), noise=8, effort=0.3)
    assert audit.gain.worst <= result.certificate.gain <= 1.5


@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_a_steep_slope_at_the_edge_is_no_fault(boundary):
    A = wp.Blur(PSF, (160, 160), boundary)
    y = A(photo(160)) + 0.002 * random(A.data_shape)
    assert not wp.deblur(y, PSF, boundary=boundary).notes


def test_repair_can_be_turned_off(run):
    y = TRUTH + NOISE
    y[50, 50] = 9000
    np.save("y", y)
    assert "1 pixel" in run("denoise y.npy -o x.npy") and np.load("x.npy")[50, 50] < 1300
    assert not run("denoise y.npy --no-repair -o x.npy --json")["notes"]
    assert np.load("x.npy")[50, 50] > 8000


@pytest.mark.parametrize("sigma", [0, 0.03])
def test_salt_and_pepper_is_removed(sigma):
    dice, truth = rng(0).random((128, 128)), photo(128)
    y = np.select([dice < 0.025, dice > 0.975], [0, 1], truth + sigma * random((128, 128)))
    assert psnr(wp.denoise(y).image, truth) > 30


def test_a_fault_in_one_color_is_found():
    truth = np.stack([TRUTH, 0.9 * TRUTH, 0.8 * TRUTH])
    y = truth + 8 * random(truth.shape)
    y[2, 30, 30] = 5000
    assert np.abs(wp.denoise(y, channel_axis=0).image - truth)[:, 30, 30].max() < 30


def test_the_image_has_no_jump_as_faults_are_added():
    y, images = TRUTH + NOISE, []
    for row, column in rng(0).integers(96, size=(12, 2)):
        images.append(wp.denoise(y).image)
        y[row, column] = 5000
    assert np.diff(images, axis=0).std((1, 2)).max() < 0.05 * NOISE.std()


@pytest.mark.parametrize("width", [1.5, 2, 3])
def test_stars_keep_their_flux(width):
    places = np.mgrid[12:120:24, 12:120:24].reshape(2, -1).T + rng(0).uniform(-0.5, 0.5, (25, 2))
    rows, columns = np.exp(-4 * np.log(2) * ((np.arange(120) - places.T[..., None]) / width) ** 2)
    y = 100 + (rows.T * np.geomspace(300, 30_000, 25)) @ columns + 3 * random((120, 120))
    result = wp.denoise(y)
    before, after = ((x - 100).reshape(5, 24, 5, 24)[:, 7:18, :, 7:18] for x in (y, result.image))
    assert not result.notes and (after.sum((1, 3)) > 0.98 * before.sum((1, 3))).all()


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("value", [0, 65535])
def test_padding_keeps_its_value_and_does_not_bleed(task, value):
    solve, y = TASKS[task]
    outside = np.hypot(*(np.indices(y.shape) - 47.5)) > 46
    result = solve(np.where(outside, value, y))
    assert "padding" in result.notes[-1] and (result.image[outside] == value).all()
    ours, whole = (error(x[~outside], TRUTH[~outside]) for x in (result.image, solve(y).image))
    assert ours < 1.1 * whole


def test_a_dark_field_is_not_padding():
    truth = np.pad(ndimage.gaussian_filter(np.pad(3 * photo(40), 10), 2), 30) + 0.01
    counts = rng(0).poisson(truth)
    result = wp.denoise(counts)
    assert (counts == 0).mean() > 0.85 and not result.notes
    assert result.image.sum() == pytest.approx(counts.sum(), rel=0.005)
    assert error(result.image, truth) < 0.4 * error(counts, truth)


@pytest.mark.parametrize("hole", [np.s_[3, 3], np.s_[40:50, 20:35], rng(0).random((96, 96)) < 0.4])
def test_missing_values_leave_a_denoisers_gain_at_one(hole):
    known = np.ones((96, 96), bool)
    known[hole] = False
    masked = np.ma.masked_array(TRUTH + NOISE, ~known)
    result, inpainted = wp.denoise(masked), wp.denoise(masked.data, mask=known)
    assert result.certificate.gain == 1 and np.array_equal(result.image.mask, ~known)
    assert error(result.image.data, TRUTH) < 1.05 * error(inpainted.image, TRUTH)


@pytest.mark.parametrize("photons", [0.02, 0.1])
def test_lone_photons_are_no_faults(photons):
    counts = rng(0).poisson(photons, (96, 96))
    result = wp.denoise(counts)
    assert not result.notes and result.image.sum() == pytest.approx(counts.sum(), rel=0.005)
    assert result.image.std() < 0.4 * counts.std()


@pytest.mark.parametrize("sigma", [0, 5])
def test_thin_text_is_no_fault(sigma):
    page = PIL.Image.new("L", (128, 128), 245)
    pen = PIL.ImageDraw.Draw(page)
    pen.fontmode = "1"
    pen.multiline_text((2, 2), "\n".join(["Ill-posed, well-posed 0123"] * 9), 10)
    truth = np.asarray(page, float)
    assert np.std(wp.denoise(truth + sigma * random((128, 128))).image - truth) < sigma + 3


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("where", [np.s_[:, :15], np.s_[-1]])
def test_a_no_data_value_of_any_size_is_padding(task, where):
    solve, y = TASKS[task]
    padded = y.astype("f4")
    padded[where] = -3.4e38
    inside = padded > 0
    assert error(solve(padded).image[inside], TRUTH[inside]) < 1.1 * error(solve(y).image, TRUTH)


def test_many_stuck_columns_are_no_ruling():
    scene = 1000 * photo(128) + 100
    y = np.random.default_rng(0).poisson(scene)
    before = error(y, scene)
    y[:, 5::9] = 4095
    assert error(wp.denoise(y).image, scene) < before


@pytest.mark.parametrize("share", [0.5, 0.7])
def test_the_pixels_among_many_missing_ones_get_better(share):
    y, missing = photo(128) + 0.03 * random((128, 128)), random((128, 128), 1) ** 2
    known = missing > np.quantile(missing, share)
    image = wp.denoise(np.ma.masked_array(y, ~known)).image.data
    assert error(image[known], photo(128)[known]) < 0.9 * error(y[known], photo(128)[known])
