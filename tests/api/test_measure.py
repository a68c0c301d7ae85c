"""Error bars, against the truth and against dense algebra."""

import csv
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from scipy.sparse.linalg import lsqr
from support import OPERATORS, blobs, matrix, phantom, photo, random

import wellposed as wp
from wellposed.interop import to_scipy
from wellposed.noise.grain import possible_grain

pytestmark = pytest.mark.filterwarnings("ignore::wellposed.FitWarning")
PSF = wp.gaussian_psf(1.3, 9)
BEAM = wp.ParallelBeam((32, 32), np.arange(0, 180, 7.5), 46)


def disc(shape, row, column, radius=4):
    rows, columns = np.indices(shape)
    return np.hypot(rows - row, columns - column) <= radius


def truth_of(m, A, x):
    """The region has the frame's shape, or else the scene's."""
    x = x if m.region.shape == x.shape else np.asarray(A.frame(x))
    return (m.region * x).sum()


@pytest.mark.parametrize("center", [(5, 7), (0, 1)], ids=["inside", "at the edge"])
def test_clean_data_gives_the_true_mean(A, center):
    x = blobs(A.image_shape) + 0.3
    result = wp.reconstruct(A(x), A, method="tikhonov", noise=0.01)
    m = wp.measure(result, A(x), disc(result.image.shape, *center, 2))
    assert m.region.sum() == pytest.approx(1)
    assert m.value == pytest.approx(truth_of(m, A, x), rel=1e-6)
    assert m.shown == pytest.approx(truth_of(m, A, result.image), rel=1e-6)


@pytest.mark.parametrize("boundary", ["open", "reflect", "periodic"])
@pytest.mark.parametrize("center", [(18, 20), (8, 9), (1, 35)])
def test_a_lopsided_blur_is_measured_anywhere(boundary, center):
    psf = random((4, 3)) ** 2
    A, x = wp.Blur(psf / psf.sum(), (40, 42), boundary), photo(42)[:40] + 3
    options = {"boundary": boundary, "background": 2, "noise": 0.01, "method": "tikhonov"}
    result = wp.deblur(A(x), A.psf, clean_psf=False, repair=False, **options)
    m = wp.measure(result, A(x), disc(A.data_shape, *center, 3))
    assert m.value == pytest.approx(truth_of(m, A, x), rel=1e-6) and m.correlation > 0.8
    assert m.region.shape == (x.shape if center == (1, 35) else A.data_shape)


def test_the_error_is_the_least_that_its_region_allows():
    deviations = np.exp(random(BEAM.data_shape, 3) / 2) / 10
    y, asked = BEAM(phantom(32)), disc((32, 32), 15, 17)
    m = wp.measure(wp.reconstruct(y, BEAM, noise=deviations, method="tikhonov"), y, asked)
    whitened = matrix(BEAM, (32, 32)) / deviations.reshape(-1, 1)
    least = np.linalg.norm(np.linalg.lstsq(whitened.T, m.region.ravel(), rcond=1e-7)[0])
    assert least * 0.999 < m.error < 1.02 * least
    assert np.corrcoef(m.region.ravel(), asked.ravel())[0, 1] > 0.88


def correlated(shape, seed):
    return 0.1 * ndimage.gaussian_filter(random(shape, seed), 0.8, mode="wrap")


NOISES = {
    "white": lambda clean, seed: clean + 0.03 * random(clean.shape, seed),
    "photons": lambda clean, seed: np.random.default_rng(seed).poisson(200 * clean) / 200,
    "correlated": lambda clean, seed: clean + correlated(clean.shape, seed),
}


@cache
def measured_noise(kind):
    first, second = (NOISES[kind](photo(256) + 0.05, seed) for seed in (2, 3))
    return wp.find_noise(first, second=second)


@pytest.mark.slow
@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("task", ["denoising", "blur", "ct"])
def test_the_error_is_the_scatter_over_fresh_noise(task, kind):
    """A scan's noise is found blindly, and a picture's from a second frame."""
    x = ndimage.gaussian_filter(photo(64), 1) + 0.05
    if task == "ct":
        A = wp.ParallelBeam((64, 64), np.arange(50) * 3.6, 64, pixel_size=0.02, bin_width=0.02)
        x = phantom(64) + 0.5
    else:
        A = wp.Blur(PSF, x.shape, "reflect") if task == "blur" else wp.Identity(x.shape)
    clean = A(x)
    y, noise = NOISES[kind](clean, 1), None if task == "ct" else measured_noise(kind)
    result = wp.reconstruct(y, A, noise=noise, method="tikhonov")
    for center in [(20, 30), (40, 44)]:
        m = wp.measure(result, y, disc(x.shape, *center))
        # The weights on the data follow from the region, by least squares.
        w = lsqr(to_scipy(A).T, m.region.ravel(), btol=1e-3, iter_lim=200)[0].reshape(y.shape)
        scatter = np.std([(w * NOISES[kind](clean, seed)).sum() for seed in range(10, 610)])
        assert m.error == pytest.approx(scatter, rel=0.2 if task == "ct" else 0.15)
        assert abs(m.value - (m.region * x).sum()) < 3.5 * m.error


def test_grain_that_passes_for_texture_still_counts_in_the_error():
    x, region = photo(128), disc((128, 128), 60, 60)
    draws = [
        0.1 * ndimage.gaussian_filter(random(x.shape, k), 0.6, mode="wrap") for k in range(200)
    ]
    y = x + draws[0]
    result = wp.denoise(y, method="tikhonov")
    misled = replace(
        result.model.noise.with_model(wp.find_noise(x + 0.01 * random(x.shape))),
        shading=None,
        spread=None,
    )
    result = replace(result, model=replace(result.model, noises=(misled,)))
    scatter = np.std([each[region].mean() for each in draws])
    m = wp.measure(result, y, region)
    assert m.error == pytest.approx(scatter, rel=0.25) and "second frame" in m.notes[0]


def test_a_texture_that_fades_somewhere_is_no_grain():
    texture, noise = ndimage.gaussian_filter(random((128, 128), 1), 0.7), 0.02 * random((128, 128))
    is_smooth = disc((128, 128), 30, 30, 15)
    assert possible_grain(texture + noise)[1, 1] > 0.5  # of the white noise's power of 1
    assert possible_grain(texture * ~is_smooth + noise).max() < 0.02**2


def test_it_shows_the_contrast_that_the_prior_took():
    spot = disc((48, 48), 24, 24, 2)
    y = 0.5 + 0.1 * spot + 0.1 * random((48, 48))
    m = wp.measure(wp.denoise(y, noise=0.1), y, spot)
    assert m.value == pytest.approx(y[spot].mean()) and m.error == pytest.approx(0.1 / 13**0.5, 0.1)
    assert m.shown < m.value - 0.03


def test_filled_pixels_are_no_measurements():
    y = photo(48) + 0.02 * random((48, 48))
    y[20, 20], y[21, 22] = 50, np.nan
    m = wp.measure(wp.denoise(y, mask="nan"), y, disc(y.shape, 20, 21))
    assert m.region[20, 20] == m.region[21, 22] == 0 and abs(m.value - m.shown) < 0.02


def test_networks_color_batches_and_complex_images():
    A, x = wp.Blur(wp.gaussian_psf(1.3), (32, 32), "periodic"), photo(32)
    region, options = disc((32, 32), 16, 16), {"noise": 0.1, "method": "tikhonov"}
    m = wp.measure(wp.reconstruct(A(x), A, method="stnn-blur", noise=0.01), A(x), region)
    assert m.value == pytest.approx((m.region * x).sum())

    y = random((2, 32, 32, 3))
    result = wp.denoise(y, channel_axis=-1, repair=False, **options)
    each, both = (wp.measure(result, y, r) for r in (region, np.stack([region] * 2)))
    assert np.allclose(each.value, y[:, region].mean(1)) and each.region.shape == (2, 32, 32)
    assert np.allclose(both.value, each.value.mean(0)) and both.region.sum() == pytest.approx(1)
    assert np.allclose(both.error, np.hypot(*each.error) / 2)

    A = wp.CustomOperator(lambda x: (1 + 2j) * x.roll(1, 0), (32, 32), complex=True)
    z = x * np.exp(1j * x)
    m = wp.measure(wp.reconstruct(A(z), A, **options), A(z), region)
    assert m.value == pytest.approx(z[region].mean(), 1e-5)
    assert m.error == pytest.approx(0.1 / np.sqrt(5 * region.sum()), 1e-4)


@pytest.mark.parametrize(
    ("region", "cause"),
    [(np.ones((3, 3)), "shape"), (np.zeros((11, 14)), "all zero"), (np.eye(11, 14), "measures")],
)
def test_a_bad_region_is_named(region, cause):
    y, A = random((11, 14)), OPERATORS["identity"]()
    result = wp.reconstruct(y, A, mask=1 - np.eye(11, 14), method="tikhonov", max_gain=5)
    with pytest.raises(wp.InputError, match=cause):
        wp.measure(result, y, region)


def table(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_writes_what_the_function_gives(run):
    y = np.stack([photo(32), photo(32).T]) + 0.05 * random((2, 32, 32))
    labels = 7 * disc((32, 32), 9, 9) + 300 * disc((32, 32), 20, 22)
    np.save("y.npy", y)
    np.save("plane.npy", labels)
    np.save("stack.npy", np.stack([labels, labels * (labels == 7)]))
    result = wp.denoise(y, method="tv")
    run("denoise y.npy --method tv -o x.npy --measure plane.npy")
    rows, m = table("x.csv"), wp.measure(result, y, labels == 300)
    assert [(row["item"], row["label"]) for row in rows[1::2]] == [
        (f"slice {k}", "300") for k in (0, 1)
    ]
    for name in ("value", "error", "shown"):
        assert [float(row[name]) for row in rows[1::2]] == pytest.approx(getattr(m, name), 1e-4)

    found = run("denoise y.npy --method tv -o x.npy --measure stack.npy --json")["measurements"]
    m = wp.measure(result, y, np.stack([labels == 7] * 2))
    assert [row["pixels"] for row in table("x.csv")] == ["98", "49"]
    assert (found[0]["value"], found[0]["error"]) == pytest.approx((m.value, m.error), 1e-4)


def test_bad_labels_and_a_strangers_table_are_refused(refused):
    np.save("y.npy", random((2, 32, 32)))
    np.save("small.npy", np.ones((8, 8)))
    np.save("fractions.npy", np.full((32, 32), 0.5))
    np.save("zeros.npy", np.zeros((32, 32)))
    Path("mine.csv").write_text("a,b\n")
    refused("denoise y.npy -o x.npy --measure small.npy", "(8, 8)")
    refused("denoise y.npy -o x.npy --measure fractions.npy", "whole numbers")
    refused("denoise y.npy -o x.npy --measure zeros.npy", "all zero")
    refused("denoise y.npy -o mine.npy --measure small.npy", "mine.csv exists")


def test_an_operator_that_is_not_complex_linear_is_refused():
    A = wp.CustomOperator(lambda x: x.conj(), (8, 8), complex=True)
    y = random((8, 8)) * (1 + 1j)
    with pytest.raises(wp.InputError, match="complex"):
        wp.measure(wp.reconstruct(y, A, method="tikhonov", noise=0.1), y, np.eye(8))


@pytest.mark.parametrize("method", ["fbp", "tikhonov"])
@pytest.mark.parametrize("size", [24, 48])
def test_a_region_deep_in_a_uniform_sample_reads_its_value(method, size):
    A = wp.ParallelBeam((48, 48), np.arange(0, 180, 3), 48)
    y = A(0.02 * ndimage.gaussian_filter(1.0 * disc((48, 48), 23.5, 23.5, 19), 1))
    options = {"center": 23.5, "noise": 0.003, "air": False, "rings": False}
    result = wp.ct(y, A.degrees, size=size, method=method, **options)
    m = wp.measure(result, y, disc((size, size), size / 2, size / 2, 6))
    assert m.value == pytest.approx(0.02, rel=0.005)


def test_a_lone_bright_cell_gets_its_own_photon_noise():
    cell = disc((96, 96), 50, 50, 6)
    counts = np.random.default_rng(0).poisson(np.where(cell, 200, 3)).astype("f4")
    white = np.where(cell, 200, 3) + 2 * random((96, 96))
    for y, variance in ((counts, 200), (white, 4)):
        m = wp.measure(wp.denoise(y, method="tikhonov"), y, cell)
        assert m.error == pytest.approx(np.sqrt(variance / cell.sum()), rel=0.3)


def test_many_small_cells_get_their_own_photon_noise(run):
    rows, columns = np.indices((128, 128))
    cells = np.hypot(rows % 21 - 10, columns % 21 - 10) < 7.6
    y = np.random.default_rng(1).poisson(20 + 180 * cells).astype("f4")
    one = cells & (rows < 21) & (columns < 21)
    m = wp.measure(wp.denoise(y, method="tikhonov"), y, one)
    assert m.error == pytest.approx(np.sqrt(200 / one.sum()), rel=0.3)
    np.save("y", y)
    np.save("labels", one.astype("u1"))
    told = run("denoise y.npy --method tikhonov --measure labels.npy -o x.npy --json")
    assert "photon noise" in m.notes[0] and told["notes"] == [*m.notes]


@pytest.mark.parametrize("seed", [1, 2])
def test_the_photon_noise_of_a_blurred_cell_is_no_error_of_the_psf(seed):
    cell, psf = disc((128, 128), 64, 64, 16), wp.gaussian_psf(1)
    y = np.random.default_rng(seed).poisson(ndimage.convolve(20.0 + 180 * cell, psf)).astype("f4")
    m = wp.measure(wp.deblur(y, psf, method="tikhonov"), y, cell)
    assert m.error == pytest.approx(np.sqrt(200 / cell.sum()), rel=0.3)


def test_the_texture_of_a_wide_bright_area_is_no_noise():
    texture = 5 * ndimage.gaussian_filter(random((96, 96), 1), 1) ** 2
    y = np.where(np.arange(96) > 60, 1 + texture, 0.2) + 0.005 * random((96, 96))
    region = disc((96, 96), 50, 80)
    m = wp.measure(wp.denoise(y, method="tikhonov"), y, region)
    assert m.error == pytest.approx(0.005 / region.sum() ** 0.5, rel=0.3)


def test_channels_stay_apart_and_a_palette_gives_its_numbers(run):
    y = np.array([100, 1000]).reshape(2, 1, 1) + random((3, 2, 20, 20))
    tifffile.imwrite("y.tif", y.astype("f4"), imagej=True, metadata={"axes": "ZCYX"})
    labels = 2 * disc((20, 20), 9, 9).astype("u1")
    np.save("stack.npy", np.stack([labels] * 3))
    picture = Image.fromarray(labels)
    picture.putpalette([9, 9, 200, 1, 1, 1, 0, 0, 0])
    picture.save("palette.png")
    command = "denoise y.tif --method tikhonov --noise 1 -o x.tif --json --measure"
    rows = run(f"{command} stack.npy")["measurements"]
    found = [(row["item"], row["pixels"], round(row["value"])) for row in rows]
    assert found == [("channel 0", 147, 100), ("channel 1", 147, 1000)]
    rows = run(f"{command} palette.png")["measurements"]
    assert [row["label"] for row in rows] == [2] * 6 and rows[3]["item"] == "slice 1, channel 1"
