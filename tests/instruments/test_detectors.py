"""Images and scans as instruments make them."""

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage
from skimage import data
from support import blobs, chords, ellipse, error, phantom, photo, psnr, random

import wellposed as wp
from wellposed.methods import tiled

PSF, rng = wp.gaussian_psf(1.5, 11), np.random.default_rng


def stars(size=110):
    scene, places = np.full((size, size), 500.0), [(30, 30), (70, 45), (50, 80)]
    for place, flux in zip(places, (2e4, 6e4, 2e5), strict=True):
        scene[place] += flux
    return scene, places


def test_stars_on_a_bright_sky():
    (scene, places), A = stars(), wp.Blur(PSF, (110, 110), "open")
    y = rng(0).poisson(A(scene)).astype("f4")
    result = wp.deblur(y, PSF)
    x, truth = result.image, A.frame(scene)
    assert result.background == pytest.approx(500, abs=1) and x.min() > 499
    for row, column in places[1:]:
        near = np.s_[row - 9 : row, column - 9 : column]
        assert (x[near] - 500).sum() == pytest.approx((truth[near] - 500).sum(), rel=0.02)
    assert np.array_equal(result.method(y), x)


def test_a_hole_does_not_hide_photon_noise_from_deblurring():
    scene = 2 + 300 * blobs((32, 32)).repeat(4, 0).repeat(4, 1)
    y = rng(0).poisson(wp.Blur(PSF, scene.shape, "open")(scene)).astype("f4")
    whole = wp.deblur(y, PSF).noise
    y[5:8, 5:8] = np.nan
    holed = wp.deblur(y, PSF, mask="nan").noise
    assert np.shape(holed) == y.shape and np.median(holed / whole) == pytest.approx(1, abs=0.1)


def test_photon_noise_is_found_and_followed():
    truth = 2 + 300 * blobs((32, 32)).repeat(4, 0).repeat(4, 1)
    y = rng(0).poisson(truth).astype("f4")
    result = wp.denoise(y)
    assert np.median((result.noise / truth**0.5)[(truth > 5) & (truth < 20)]) == pytest.approx(
        1, abs=0.25
    )
    assert (result.certificate.norm, result.certificate.gain) == ("plain", 1)
    assert error(result.image, truth) < min(
        error(wp.denoise(y, noise=s).image, truth) for s in (4, y.mean() ** 0.5)
    )
    assert error(wp.denoise(y, noise=result.noise).image, result.image) < 1e-3
    audit = wp.audit(result.method, data=y, noise=1, effort=0.1, trials=1, levels=())
    assert audit.gain.worst <= audit.gain.proven


@pytest.mark.parametrize("sigma", [0.003, 0.05])
def test_white_noise_stays_white(sigma):
    assert (
        np.ndim(wp.denoise(photo(128) + sigma * random((128, 128)), method="tikhonov").noise) == 0
    )


def test_saturated_pixels_do_not_ring():
    scene, A = 100 * photo(80) + 20, wp.Blur(PSF, (80, 80), "open")
    scene[38:42, 38:42] = 2000
    y = (A(scene) + random(A.data_shape)).clip(0, 255).round().astype("u1")
    around = A.frame(scene) < 255
    with pytest.warns(wp.FitWarning):
        careless = wp.deblur(y, PSF, saturation=np.inf)
    found, ignored = (
        np.std((result.image.clip(0, 255) - A.frame(scene))[around])
        for result in (wp.deblur(y, PSF), careless)
    )
    assert found < 0.7 * ignored
    assert wp.deblur(y, PSF).noise == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("scene", "psf"),
    [(255 * photo(160), PSF), (1.0 * data.camera()[280:480, 200:400], np.ones((1, 9)) / 9)],
    ids=["gaussian", "motion"],
)
def test_the_noise_of_a_jpeg_is_found(tmp_path, scene, psf):
    A = wp.Blur(psf, scene.shape, "open")
    noisy = (A(scene) + 1.5 * random(A.data_shape)).clip(0, 255).round().astype("u1")
    PIL.Image.fromarray(noisy).save(tmp_path / "y.jpg", quality=85)
    y = wp.read_image(tmp_path / "y.jpg").values
    found, known = (wp.deblur(y, psf, noise=s) for s in (None, np.std(y - A(scene))))
    assert found.noise == pytest.approx(known.noise, rel=0.4)
    assert error(found.image, A.frame(scene)) < error(known.image, A.frame(scene))


def test_hot_and_dead_pixels_leave_no_trace():
    y = wp.Blur(PSF, (90, 90), "open")(100 * photo(90) + 100) + random((80, 80))
    faulty = y.copy()
    faulty[[5, 40, 79], [60, 22, 0]] = [400, 0, 300]
    assert np.abs(wp.deblur(faulty, PSF).image - wp.deblur(y, PSF).image).max() < 8


@pytest.mark.parametrize("width", [0.3, 0.6, 1.5])
def test_stars_are_not_taken_for_hot_pixels(width):
    psf = wp.gaussian_psf(width, 11)
    y = wp.Blur(psf, (110, 110), "open")(stars()[0]) + random((100, 100))
    assert not wp.deblur(y, psf).notes


def test_nan_can_be_unmeasured():
    y = np.stack([photo(40), photo(40).T]) + 0.02 * random((2, 40, 40))
    y[0, 3:6, 30:33] = y[1, 20, 20] = np.nan
    result = wp.denoise(y, mask="nan")
    assert psnr(result.image, np.stack([photo(40), photo(40).T])) > 33
    assert np.array_equal(result.method(y), result.image)


def test_tiles_leave_no_seam_and_double_the_gain(monkeypatch):
    y = wp.Blur(PSF, (260, 400), "open")(photo(400)[:260]) + 0.01 * random((250, 390))
    whole = wp.deblur(y, PSF, max_gain=20)
    monkeypatch.setattr(tiled, "LARGEST_WHOLE", 1000)
    monkeypatch.setattr(tiled, "OVERLAPS_IN_A_TILE", 3)
    monkeypatch.setitem(tiled.TILE, 2, 100)
    result = wp.deblur(y, PSF, max_gain=40)
    assert len(result.method.parts[0].parts) == 2 * 3  # so four tiles meet at two corners
    assert np.abs(result.image - whole.image)[:, 20:-20].max() < 0.01
    assert result.certificate.gain == pytest.approx(40)


def test_rings_go_and_round_features_on_the_axis_stay():
    A = wp.ParallelBeam((160, 160), np.arange(0, 180, 2), 200, center=98.3)
    radius = np.hypot(*(np.indices((160, 160)) - 79.5))
    y = A(phantom(160) + (np.abs(radius - 30) < 1) + (radius < 1)) + 0.05 * random(A.data_shape)
    stripes = np.zeros(200)
    stripes[[10, 55, 86, 118, 119]] = [0.5, 1, -0.8, 0.7, 0.9]

    def fbp(y, **options):
        return wp.ct(y, A.degrees, size=160, center=98.3, method="fbp", **options).image

    clean = fbp(y, rings=False)
    assert error(fbp(y), clean) < 0.01
    assert error(fbp(y + stripes), clean) < 0.35 * error(fbp(y + stripes, rings=False), clean)
    y = A(ellipse(160)[0]) + 0.05 * random(A.data_shape)
    clean, drifted = fbp(y), y + np.outer(np.linspace(0.2, 1, 90), 0.5 * random((200,), 1))
    assert error(fbp(drifted), clean) < 0.6 * error(fbp(drifted, rings=False), clean)


@pytest.mark.parametrize("method", ["fbp", "convex"])
def test_a_sample_wider_than_the_detector(method):
    truth = phantom(72) + 0.5 * (np.hypot(*(np.indices((72, 72)) - 35.5)) < 35)
    A = wp.ParallelBeam((72, 72), np.arange(0, 181, 4), 44)
    x = wp.ct(A(truth) + 0.05 * random(A.data_shape), A.degrees, method=method).image
    inside = np.hypot(*(np.indices((44, 44)) - 21.5)) < 20
    assert x.shape == (44, 44) and error(x[inside], truth[14:-14, 14:-14][inside]) < 0.2


@pytest.mark.parametrize("method", ["fbp", "convex"])
@pytest.mark.parametrize("distances", [{}, {"source_to_axis": 150, "source_to_detector": 150}])
def test_a_full_turn_with_the_axis_near_the_detectors_end(method, distances):
    image, shape = ellipse(60)
    A = (wp.FanBeam if distances else wp.ParallelBeam)(
        (60, 60), np.arange(0, 360, 4), 42, center=11.5, **distances
    )
    result = wp.ct(chords(shape, A), A.degrees, method=method, center=11.5, **distances)
    assert error(result.image, image) < 0.12


def test_limited_angles():
    image, shape = ellipse(48)
    A = wp.ParallelBeam((48, 48), np.arange(0, 110, 2), 48)
    y = chords(shape, A) + 0.1 * random(A.data_shape)
    ours, fbp = (error(wp.ct(y, A.degrees, method=m).image, image) for m in ("convex", "fbp"))
    assert ours < fbp / 2


def test_rays_are_weighted_by_their_counts():
    A = wp.ParallelBeam((48, 48), np.arange(0, 180, 3), 64)
    truth = 0.02 * phantom(48) + 0.1 * ellipse(48)[0]
    y = -np.log(rng(0).poisson(300 * np.exp(-A(truth))) / 300)[:, None]
    weighted, plain = (
        wp.ct(wp.Scan(y, A.degrees, exposure=e), size=48) for e in (np.ones((1, 64)), None)
    )
    assert weighted.certificate.norm == "weighted" and plain.certificate.norm == "plain"
    assert np.median(weighted.noise / np.sqrt(np.exp(y) / 300)) == pytest.approx(1, abs=0.25)
    assert error(weighted.image[0], truth) < error(plain.image[0], truth)


def test_a_cone_beam_is_refused_slice_by_slice():
    with pytest.raises(wp.InputError, match="cone beam"):
        wp.ct(
            np.ones((9, 4, 16)),
            np.arange(0, 360, 40),
            source_to_axis=50,
            source_to_detector=80,
            ndim=2,
        )


def test_sharp_has_a_certificate_only_where_all_is_convex():
    y = photo(48) + 0.05 * random((48, 48))
    usual = wp.denoise(y, method="sharp")
    assert usual.certificate is None and psnr(usual.image, photo(48)) > psnr(
        wp.denoise(y).image, photo(48)
    )
    rho = usual.method.parts[0].regularizer.weak_convexity((48, 48))
    assert wp.denoise(y, method="sharp", weight=0.5 / rho).certificate.gain == pytest.approx(2)


def test_reconstruct_finds_smoothed_noise_under_a_blur():
    A, truth = wp.Blur(PSF, (128, 128), "reflect"), photo(128)
    noise = 0.02 * ndimage.gaussian_filter(random(truth.shape), 0.7) + 0.002 * random((128, 128), 1)
    assert wp.reconstruct(A(truth) + noise, A).noise == pytest.approx(noise.std(), rel=0.2)
