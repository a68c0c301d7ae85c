"""The noise of real detectors is found from one picture, and denoising keeps the light."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from astropy.io import fits
from scipy.ndimage import gaussian_filter, zoom
from skimage import data
from support import blobs, error, photo, psnr, random, real_file

import wellposed as wp
from wellposed.instruments.camera import measure
from wellposed.methods import tiled

SCENE, rng = photo(128), np.random.default_rng
COLOR = data.astronaut()[80:208, 160:288] / 255


def grain(shape, width=0.7, seed=0):
    """Unit noise that neighbors share."""
    smooth = gaussian_filter(random(shape, seed), width, axes=(0, 1))
    return smooth / smooth.std()


def neighbors(noise, axis=0):
    return np.mean(noise * np.roll(noise, 1, axis)) / np.mean(noise**2)


@pytest.mark.parametrize("method", ["convex", "sharp", "tv", "tikhonov"])
@pytest.mark.parametrize("width", [0, 0.7])
def test_every_method_removes_white_and_shared_noise(method, width):
    y = SCENE + 0.05 * grain(SCENE.shape, width)
    result = wp.denoise(y, method=method)
    assert np.median(result.noise) == pytest.approx(0.05, rel=0.15)
    assert psnr(result.image, SCENE) > psnr(y, SCENE) + (1 if method == "tikhonov" else 2)


def test_the_model_has_the_noises_direction():
    along_rows = gaussian_filter(random((128, 128)), (0, 1))
    model = wp.find_noise(SCENE + 0.1 * along_rows)
    drawn = model.sample(SCENE)
    assert drawn.std() == pytest.approx(0.1 * along_rows.std(), rel=0.15)
    assert neighbors(drawn, 1) == pytest.approx(neighbors(along_rows, 1), abs=0.12)
    assert abs(neighbors(drawn, 0)) < 0.15


def test_the_model_has_the_noises_colors():
    shared = 0.04 * random((128, 128, 1)) + 0.015 * random((128, 128, 3), 1)
    drawn = wp.find_noise(COLOR + shared, channel_axis=-1).sample(COLOR, channel_axis=-1)
    found, true = (np.cov(each.reshape(-1, 3).T) for each in (drawn, shared))
    assert error(found, true) < 0.25 and np.corrcoef(drawn.reshape(-1, 3).T).min() > 0.7


def test_blotches_of_color_are_removed():
    blotches = grain((128, 128, 3), 2)
    y = COLOR + 0.02 * random((128, 128, 1)) + 0.04 * (blotches - blotches.mean(2, keepdims=True))
    ours, as_white = (wp.denoise(y, channel_axis=-1, noise=s).image for s in (None, 0.012))
    assert psnr(ours, COLOR) > max(psnr(y, COLOR) + 3, psnr(as_white, COLOR) + 0.5)


def test_gray_that_was_saved_in_color_is_denoised_as_gray():
    y = SCENE + 0.05 * random(SCENE.shape)
    in_color = wp.denoise(np.stack([y] * 3), channel_axis=0).image
    assert np.abs(in_color - wp.denoise(y).image).max() < 0.01


def test_unrelated_stains_are_denoised_about_as_well_as_one_by_one():
    truth = np.stack([300 * zoom(blobs((32, 32)), 4, order=1), 60 * SCENE, 15 * SCENE.T])
    y = rng(0).poisson(truth + 1) - 1.0
    together, alone = wp.denoise(y, channel_axis=0).image, wp.denoise(y).image
    assert all(
        error(a, x) < 1.2 * error(b, x) for a, b, x in zip(together, alone, truth, strict=True)
    )


@pytest.mark.parametrize("photons", [20, 2, 0.5, 0.2, 0.1])
def test_few_photons_keep_their_light_and_a_gain_of_one(photons):
    truth = photons * SCENE / SCENE.mean()
    counts = rng(0).poisson(truth)
    result = wp.denoise(counts)
    assert error(result.image, truth) < 1.05 * error(gaussian_filter(1.0 * counts, 1.5), truth)
    assert result.image.mean() == pytest.approx(counts.mean(), rel=0.005)
    assert result.certificate.gain == 1


def test_read_noise_about_zero_adds_no_light():
    y = rng(0).poisson(8 * blobs((128, 128)) ** 3) + 1.5 * random((128, 128))
    assert wp.denoise(y).image.mean() == pytest.approx(y.mean(), rel=0.005)


@pytest.mark.parametrize("scene", [data.brick, data.gravel, data.grass, data.camera])
def test_texture_is_not_taken_for_noise(scene):
    truth = scene()[100:292, 200:392] / 255
    y = truth + 2 / 255 * random(truth.shape)
    assert psnr(wp.denoise(y).image, truth) > psnr(y, truth) - 0.2


@pytest.mark.slow
def test_the_image_has_no_jump_as_the_noise_grows():
    noise, truth = grain((64, 64), 0.5), photo(64)
    levels = np.geomspace(0.01, 0.1, 20)
    left = np.array([(wp.denoise(truth + s * noise).image - truth) / s for s in levels])
    assert np.diff(left, axis=0).std((1, 2)).max() < 0.1


def test_tiles_follow_the_noise(monkeypatch):
    y = rng(0).poisson(1 + 100 * photo(200) ** 2).astype("f4")
    whole = wp.denoise(y)
    monkeypatch.setattr(tiled, "LARGEST_WHOLE", 1000)
    monkeypatch.setattr(tiled, "OVERLAPS_IN_A_TILE", 2)
    monkeypatch.setitem(tiled.TILE, 2, 130)
    result = wp.denoise(y)
    assert np.ndim(result.noise) == 2 and result.certificate.gain == 2
    assert error(result.image, whole.image) < 2e-3


@pytest.mark.parametrize("width", [0.7, 1])
def test_shared_noise_is_not_sharpened(width):
    psf = wp.gaussian_psf(1.5)
    y = gaussian_filter(SCENE, 1.5) + 0.015 * grain(SCENE.shape, width)
    assert psnr(wp.deblur(y, psf).image, SCENE) > psnr(y, SCENE) + 1


def test_a_second_frame_measures_the_noise():
    truth = 5 + 200 * SCENE
    first, second = (truth + truth**0.5 * grain(SCENE.shape, 1, seed) for seed in (0, 1))
    model = wp.find_noise(first, second=1.03 * second)
    for level in (30, 150):
        drawn = model.sample(np.full((200, 200), level))
        assert drawn.std() == pytest.approx(level**0.5, rel=0.15)
    assert neighbors(drawn) == pytest.approx(neighbors(first - truth), abs=0.08)
    assert error(wp.denoise(first, noise=model).image, truth) < 0.85 * error(first, truth)


def test_a_flat_region_measures_the_noise():
    truth = np.hstack([SCENE, np.tile(np.linspace(0.4, 0.6, 64), (128, 1))])
    noise = 0.03 * grain(truth.shape, 1)
    drawn = wp.find_noise(truth + noise, region=np.s_[:, 130:]).sample(truth)[:, 130:]
    assert drawn.std() == pytest.approx(0.03, rel=0.1)
    assert neighbors(drawn) == pytest.approx(neighbors(noise), abs=0.08)


def test_the_commands_take_noise_from_a_file_or_a_region(run, refused):
    frames = [photo(64) + 0.05 * grain((64, 64), seed=seed) for seed in (0, 1)]
    for name, values in {"a": frames[0], "b": frames[1], "both": frames, "x": photo(64)}.items():
        np.save(name, values)
    np.save("other", phantom := blobs((64, 64)) + 0.05 * grain((64, 64), seed=2))
    np.save("small", phantom[:40])
    found = run("denoise a.npy --noise-from b.npy -o out.npy --json")
    assert found["noise"] == pytest.approx(0.05, rel=0.1) and "neighbors" in found["noise_model"]
    assert run("deblur a.npy --psf gaussian:1 --noise-from :16,-20: -o out.npy --json")["noise"] > 0
    refused("denoise a.npy --noise-from a.npy -o out.npy", "the first again")
    refused("denoise a.npy --noise-from other.npy -o out.npy", "another scene")
    refused("denoise a.npy --noise-from small.npy -o out.npy", "shape")
    refused("denoise a.npy --noise-from 0:5,0:40 -o out.npy", "5×40")
    refused("denoise a.npy --noise-from b.npy --noise 0.1 -o out.npy", "not both")
    refused("denoise a.npy --noise-from b.npy -o b.npy", "input")

    run("simulate x.npy --noise-from both.npy -o y.npy")
    added = np.load("y.npy") - photo(64)
    assert added.std() == pytest.approx(0.05, rel=0.15) and neighbors(added) > 0.45
    refused("simulate x.npy -o y.npy", "--noise or --noise-from")
    (audit,) = run("audit tikhonov x.npy --noise-from both.npy --effort 0.1 --json")["audits"]
    assert audit["noise"] == pytest.approx(0.05, rel=0.15)


def test_a_folder_of_second_frames_serves_a_folder(run, refused):
    for seed, folder in enumerate([Path("first"), Path("second")]):
        folder.mkdir()
        for k, level in enumerate([0.02, 0.06]):
            np.save(folder / str(k), photo(64) + level * grain((64, 64), seed=2 * seed + k))
    run("denoise first --noise-from second -o clean/")
    run("denoise first/1.npy --noise-from second/1.npy -o alone.npy")
    assert np.array_equal(np.load("clean/1.npy"), np.load("alone.npy"))
    refused("denoise first --noise-from second -o second/", "also an input")
    refused("denoise first/1.npy --noise-from second -o x.npy", "2 files, for 1")


def test_an_audit_draws_from_the_model():
    model = wp.find_noise(SCENE + 0.05 * grain(SCENE.shape, 1))

    def random_gain(noise):
        smooth = wp.Blur(wp.gaussian_psf(1), SCENE.shape, "periodic")
        return wp.audit(smooth, data=SCENE, noise=noise, effort=0.1, trials=1).gain.random

    assert random_gain(0.05) == pytest.approx(0.28, abs=0.02)
    assert random_gain(model) == pytest.approx(0.707, abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "nn", "acr"])
def test_training_draws_from_the_model(method, tmp_path):
    model, A = wp.find_noise(SCENE + 0.05 * grain(SCENE.shape)), wp.Identity((48, 48))
    shared, white = (
        wp.train(method, A, [SCENE, SCENE.T], noise=noise, preset="quick", steps=2)
        for noise in (model, model.level)
    )
    assert shared.training["validation_psnr"] != white.training["validation_psnr"]
    shared.save(tmp_path / "m")
    assert error(wp.load(tmp_path / "m", A)(photo(48)), shared(photo(48))) < 1e-3


@pytest.mark.parametrize("name", ["raw.fits", "raw.tif"])
@pytest.mark.parametrize("shape", [(128, 128), (127, 125)])
def test_a_bayer_mosaic_is_four_planes(run, name, shape):
    truth = (2000 + 30_000 * SCENE * np.tile([[0.5, 1], [1, 0.3]], (64, 64)))[
        : shape[0], : shape[1]
    ]
    raw = (truth + 400 * random(shape)).astype("u2")
    fits.writeto("raw.fits", raw, fits.Header({"BAYERPAT": "GRBG"}))
    pattern = [
        ("CFARepeatPatternDim", "H", 2, (2, 2), True),
        ("CFAPattern", "B", 4, b"\0\1\1\2", True),
    ]
    tifffile.imwrite("raw.tif", raw, photometric="cfa", extratags=pattern)
    assert "Bayer" in run(f"denoise {name} -o out.npy")
    assert error(np.load("out.npy"), truth) < 0.95 * error(raw, truth)


@pytest.mark.slow
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("shape", [(40, 40), (2, 41, 40)])
def test_a_mosaic_stays_one_in_either_format(run, orientation, shape):
    levels = {"R": 1000, "G": 2000, "B": 3000}
    raw = np.tile([[2000, 1000], [3000, 2000]], (21, 20))[: shape[-2]] + 10 * random(shape)
    tags = [("CFAPattern", "B", 4, b"\1\0\2\1", True), ("Orientation", "H", 1, orientation, True)]
    for page in raw.reshape(-1, *shape[-2:]).astype("u2"):
        tifffile.imwrite("raw.tif", page, photometric="cfa", extratags=tags, append=True)
    run("denoise raw.tif --method tikhonov -o a.tif")
    run("denoise a.tif --method tikhonov -o b.fits")
    run("denoise b.fits --method tikhonov -o c.tif")
    with tifffile.TiffFile("c.tif") as file:
        page = file.pages.first
        assert page.photometric == tifffile.PHOTOMETRIC.CFA
        colors = "".join("RGB"[k] for k in page.tags["CFAPattern"].value)
        first = page.asarray()[:2, :2].ravel()
    assert colors == fits.getheader("b.fits")["BAYERPAT"]
    assert first == pytest.approx([levels[color] for color in colors], abs=50)


@pytest.mark.slow
def test_real_photos_at_high_iso_beat_a_gaussian_filter():
    gains = []
    for path in sorted(real_file("noisy/polyu").glob("Canon5D2*_real.JPG"))[::6]:
        y, truth = (
            np.asarray(PIL.Image.open(each))[192:320, 192:320] / 255
            for each in (path, Path(str(path).replace("_real", "_mean")))
        )
        ours, plain = wp.denoise(y, channel_axis=-1).image, gaussian_filter(y, (1, 1, 0))
        gains.append(psnr(ours, truth) - psnr(plain, truth))
    assert np.mean(gains) > 0


def test_a_real_electron_micrograph_beats_a_gaussian_filter():
    path = real_file("noisy/stem_two_frames.mrc")
    header = np.fromfile(path, "<i4", 24)
    frames = np.fromfile(path, "<i2", offset=1024 + header[23]).reshape(header[2::-1])
    first, second = frames[:, 384:640, 384:640].astype("f4")
    assert error(wp.denoise(first).image, second) < error(gaussian_filter(first, 1), second)


@pytest.mark.parametrize("channel", "RGB")
def test_real_fluorescence_keeps_its_light_and_its_bright_structures(channel):
    y, truth = (
        tifffile.imread(real_file(f"noisy/confocal/BPAE_{channel}_{kind}.tif"))[128:384, 128:384]
        for kind in ("noisy", "clean")
    )
    image, smooth = wp.denoise(y).image, gaussian_filter(1.0 * truth, 0.7)
    top = smooth > np.percentile(smooth, 99)
    assert image.mean() == pytest.approx(y.mean(), rel=0.005)
    assert image[top].mean() > 0.88 * truth[top].mean()


@pytest.mark.parametrize("size", [16, 32, 40])
def test_a_small_picture_has_its_noise_found(size):
    assert np.median(wp.denoise(100 + random((size, size))).noise) == pytest.approx(1, rel=0.25)


def test_a_second_frame_may_have_drifted_but_must_be_another():
    first, second = (x + 0.03 * random(x.shape, k) for k, x in enumerate([SCENE[3:], SCENE[:-3]]))
    assert wp.find_noise(first, second=second).level == pytest.approx(0.03, rel=0.08)
    for useless in (0 * first, 2 * first):
        with pytest.raises(wp.InputError):
            wp.find_noise(first, second=useless)


@pytest.mark.parametrize("period", [3.1, 4.5, 6])
def test_a_fine_lattice_is_no_noise(period):
    down, across = np.indices((96, 96))
    angles = 0.45 + np.arange(3) * np.pi / 3
    waves = (np.cos(2 * np.pi * (down * np.sin(a) + across * np.cos(a)) / period) for a in angles)
    crystal = 500 * (3.2 + sum(waves))
    y = rng(0).poisson(crystal)
    assert psnr(wp.denoise(y).image, crystal) > psnr(y, crystal)


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "levels"), [(1, 2), (2, 2), (2, 4), (3, 4)])
@pytest.mark.parametrize("sigma", [0.01, 0.03])
def test_a_random_code_is_no_noise(cell, levels, sigma):
    cells = rng(2).integers(levels, size=(96, 96)) / (levels - 1)
    code = 0.2 + 0.6 * cells.repeat(cell, 0).repeat(cell, 1)[:96, :96] + np.linspace(0, 0.2, 96)
    y = code + sigma * random(code.shape)
    result = wp.denoise(y)
    assert psnr(result.image, code) > psnr(y, code) - 0.2


@pytest.mark.parametrize("kind", ["resolved photons", "uniform", "rounded grain"])
def test_noise_that_has_levels_is_no_code(kind):
    x = 1 + SCENE
    y = {
        "resolved photons": rng(0).poisson(x) + 0.1 * random(x.shape),
        "uniform": x + rng(0).uniform(-1, 1, x.shape),
        "rounded grain": np.round(x + 0.6 * grain(x.shape)),
    }[kind]
    assert psnr(wp.denoise(y).image, x) > psnr(y, x) + 8


@pytest.mark.parametrize("photons", [2, 5, 10])
def test_faint_spots_on_black_keep_their_light_and_their_peaks(photons):
    spots = np.zeros((128, 128))
    spots[tuple(rng(1).integers(6, 122, (2, 16)))] = 1
    spots = photons * 2 * np.pi * 1.3**2 * gaussian_filter(spots, 1.3)
    y = rng(0).poisson(spots)
    result = wp.denoise(y)
    assert not result.notes and result.image.sum() == pytest.approx(y.sum(), rel=0.005)
    assert error(result.image, spots) < 0.87 * error(y, spots)


@pytest.mark.parametrize("levels", [(0.005, 0.005, 0.1), (0.02, 0.01, 0.04)])
def test_a_noisy_channel_spares_the_others(levels):
    y = COLOR + levels * random(COLOR.shape)
    image = wp.denoise(y, channel_axis=-1).image
    assert (np.std(image - COLOR, (0, 1)) < 1.02 * np.array(levels)).all()


@pytest.mark.parametrize("used", [(1, 1, 0), (0, 1, 0)])
def test_a_channel_may_be_empty(used):
    y = (COLOR + 0.04 * random(COLOR.shape)) * used
    assert error(wp.denoise(y, channel_axis=-1).image, COLOR * used) < 0.7 * error(y, COLOR * used)


def test_a_second_frame_shows_shared_noise_that_one_frame_takes_for_texture(monkeypatch):
    surveyed = measure._surveyed

    def nearly_blind(values):
        found, model = surveyed(values)
        return found, model.rescaled(0.15)

    monkeypatch.setattr(measure, "_surveyed", nearly_blind)
    first, second = (photo(128) + 0.05 * random((128, 128), seed) for seed in (1, 2))
    assert wp.find_noise(first, second=second).level == pytest.approx(0.05, rel=0.1)
