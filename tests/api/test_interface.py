"""Options, arrays and results do what their documentation says."""

import inspect
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
import torch
from skimage import data
from support import error, phantom, photo, psnr, random

import wellposed as wp
from wellposed.choices.build import build_item
from wellposed.choices.conditions import measure
from wellposed.choices.plan import Plan
from wellposed.choices.prior import load_model
from wellposed.choices.settings import Settings

DEGREES, PSF = np.arange(0, 180, 6.0), wp.gaussian_psf(1.3, 11)
BEAM = wp.ParallelBeam((40, 40), DEGREES, 40)
BLUR = wp.Blur(PSF, (48, 48), "periodic")
NOISY = photo(48) + 0.05 * random((48, 48))
BLURRED = BLUR(photo(48)) + 0.01 * random((48, 48))
FUNCTIONS = [wp.denoise, wp.deblur, wp.ct, wp.reconstruct]


@pytest.fixture(scope="module")
def sinogram():
    return BEAM(phantom(40)) + 0.05 * random(BEAM.data_shape)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_setting_is_in_the_signature(function):
    parameters = inspect.signature(function).parameters
    assert set(Settings().to_json()) - set(parameters) == {"skips_nan", "deviations", "white"}
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())


def test_settings_that_are_none_are_chosen():
    names = list(inspect.signature(wp.reconstruct).parameters)[2:]
    assert np.array_equal(wp.denoise(NOISY, **dict.fromkeys(names)).image, wp.denoise(NOISY).image)


def test_settings_survive_json():
    given = Settings.among({"method": "tv", "mask": NOISY > 0.2, "noise": 0.05, "max_gain": 3})
    back = Settings.among(json.loads(json.dumps(given.to_json())))
    assert back.to_json() == given.to_json() and np.array_equal(back.mask, given.mask)


@pytest.mark.parametrize("options", [{"method": "sharp"}, {"max_gain": 1.5}, {"bregman": True}])
def test_a_plan_survives_json_and_builds_the_same_method(options):
    result = wp.deblur(BLURRED, PSF, boundary="periodic", **options)
    plan = Plan.from_json(json.loads(json.dumps(result.plans[0].to_json())))
    assert plan == result.plans[0]
    assert np.array_equal(build_item(result.model, plan)(BLURRED), result.image)


@pytest.mark.parametrize("word", ["fbp", "fast"])
def test_an_output_folder_may_be_named_like_an_options_value(run, sinogram, word):
    np.save("in.npy", np.stack([sinogram] * 2, 1))
    command = f"ct in.npy --angles 0:180 --method fbp -o {word}/"
    run(command)
    assert len(list(Path(word).glob("*.tif"))) == 2
    assert "2 of 2 are finished" in run(command)


def test_a_center_of_zero_is_a_center(refused, sinogram):
    np.save("in.npy", sinogram)
    refused("ct in.npy --angles 0:180 -o out.npy --bins 10:30 --center 0", "center")


def test_a_fixed_map_reports_a_noise_map_and_ignores_it(sinogram):
    deviations = 0.01 + 0.1 * np.abs(sinogram)
    result = wp.ct(sinogram, DEGREES, method="fbp", noise=deviations)
    assert np.array_equal(result.image, wp.ct(sinogram, DEGREES, method="fbp").image)
    assert np.allclose(result.noise, deviations) and result.certificate.norm == "plain"


def test_weights_under_a_mask_hide_nothing_of_the_operator(sinogram):
    mask, ones = random(sinogram.shape, 1) > -2, wp.Weighted(BEAM, np.ones(BEAM.data_shape))
    plain, weighted = (wp.reconstruct(sinogram, A, mask=mask) for A in (BEAM, ones))
    assert np.array_equal(weighted.image, plain.image) and weighted.center == BEAM.center


@pytest.mark.slow
def test_a_transposed_sinogram_stays_transposed(sinogram):
    mask, deviations = random(sinogram.shape, 1) > -2, 0.05 + 0.01 * np.abs(sinogram)
    result = wp.ct(sinogram.T, DEGREES, mask=mask.T, noise=deviations.T)
    assert error(result.image, wp.ct(sinogram, DEGREES, mask=mask, noise=deviations).image) < 1e-3
    assert np.array_equal(result.method(sinogram.T), result.image)
    assert np.allclose(result.noise, deviations.T)
    assert np.allclose(wp.trust(result, sinogram.T, draws=1).image[0], result.image)


@pytest.mark.parametrize("layout", ["volume", "transposed", "batch", "color"])
def test_the_method_of_any_layout_can_be_audited(sinogram, layout):
    data, options = {
        "volume": (np.stack([sinogram] * 3, 1), {}),
        "transposed": (sinogram.T, {}),
        "batch": (np.stack([sinogram] * 2), {}),
        "color": (np.stack([sinogram] * 3), {"channel_axis": 0}),
    }[layout]
    settings = {"noise": 0.01, "trials": 1, "levels": ()}
    result = wp.ct(data, DEGREES, method="fbp", **options)
    expected = wp.audit(wp.FBP(result.operator), data=sinogram, **settings).gain.worst
    for evidence in ({"data": data}, {"images": result.image}):
        audit = wp.audit(result.method, **evidence, **settings)
        assert audit.count == 1 and audit.gain.worst == pytest.approx(expected, rel=0.03)


def test_settings_for_each_item_serve_no_other_batch():
    method = wp.denoise(np.stack([NOISY, 9 * NOISY]), method="tikhonov").method
    with pytest.raises(wp.InputError, match="batch of 2, not 4"):
        method(np.stack([NOISY] * 4))


def test_a_color_method_takes_a_batch_in_front():
    color = np.stack([NOISY, NOISY.T, NOISY**2])
    result = wp.denoise(color, channel_axis=0, method="tv")
    assert error(result.method(np.stack([color] * 2))[1], result.image) < 1e-4
    with pytest.raises(wp.InputError, match="3 channels"):
        result.method(np.stack([color] * 2, 1))


def test_the_slices_of_a_volume_share_one_noise(sinogram):
    with pytest.raises(wp.InputError, match="noise takes one value"):
        wp.ct(np.stack([sinogram] * 3, 1), DEGREES, noise=[0.2, 5, 0.4])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"noise": NOISY * 1j}, "map of the noise"),
        ({"noise": 0.1j}, "noise"),
        ({"noise": [[1, 2], [3]]}, "noise is no array"),
        ({"ndim": 1, "noise": np.ones(48)}, "could be a map"),
        ({"weight": "much"}, "weight"),
        ({"max_gain": [1, 2]}, "maximum gain"),
        ({"ndim": 4}, "ndim"),
        ({"spacing": 2}, "spacing"),
        ({"spacing": (1, None)}, "spacing"),
        ({"spacing": (1e-300, 1)}, "one unit"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(wp.InputError, match=cause):
        wp.denoise(NOISY, **options)


@pytest.mark.parametrize("size", [1e-60, 1e60])
def test_sizes_that_only_float64_holds(size):
    assert error(wp.denoise(size * NOISY).image / size, wp.denoise(NOISY).image) < 2e-3


@pytest.mark.parametrize("task", [wp.denoise, lambda y, **options: wp.deblur(y, PSF, **options)])
def test_what_a_masked_array_hides_is_unmeasured(task):
    y = BLURRED.copy()
    y[20:24, 30:34] = -9999
    masked = np.ma.masked_equal(y, -9999)
    result = task(masked)
    assert error(result.image, task(y, mask=y != -9999).image) < 2e-3
    assert np.array_equal(result.method(masked), result.image)
    assert np.array_equal(task([masked, masked]).image[1], result.image)


def test_long_doubles():
    assert np.array_equal(wp.denoise(NOISY.astype(np.longdouble)).image, wp.denoise(NOISY).image)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [1e4, -1e9, 1e12])
@pytest.mark.parametrize("method", ["convex", "tv"])
def test_a_huge_offset_changes_nothing_else(offset, method):
    dim = wp.Blur(PSF / 2, (48, 48), "periodic")
    for task, y, factor in [
        (wp.denoise, NOISY, 1),
        (lambda y, **options: wp.deblur(y, PSF, **options), BLURRED, 1),
        (lambda y, **options: wp.reconstruct(y, dim, **options), BLURRED, 2),
    ]:
        expected = task(y, method=method, nonnegative=False).image
        assert error(task(y + offset, method=method).image - factor * offset, expected) < 5e-3


def test_autocast_changes_nothing():
    y = torch.tensor(np.stack([NOISY, NOISY.T, NOISY**2])).float()
    result = wp.denoise(y, channel_axis=0)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(wp.denoise(y, channel_axis=0).image, result.image)
        assert torch.equal(result.method(y), result.image)


def test_an_absurd_effort_is_refused():
    with pytest.raises(wp.InputError, match="effort is at most"):
        wp.audit(lambda y: y, data=NOISY, noise=0.1, effort=1e20)


def test_a_network_takes_8_bits_as_it_takes_floats(run):
    y, options = (255 * BLURRED).round().astype("u1"), {"boundary": "periodic"}
    expected = wp.deblur(y / 255, PSF, method="stnn-blur", **options).image
    assert psnr(expected, photo(48)) > psnr(y / 255, photo(48)) + 1
    assert error(wp.deblur(y, PSF, method="stnn-blur", **options).image / 255, expected) < 1e-4
    PIL.Image.fromarray(y).save("y.png")
    run("deblur y.png --psf gaussian:1.3 --boundary periodic --method stnn-blur -o x.tif")
    assert error(tifffile.imread("x.tif") / 255, expected) < 1e-3


def test_a_network_that_learned_gray_levels_keeps_them():
    images, y = [255 * photo(size) for size in (48, 64)], (255 * BLURRED).round()
    network = torch.nn.Conv2d(1, 1, 3, padding=1)
    method = wp.stabilize(network, BLUR, images, noise=2, steps=1).method
    found = wp.reconstruct(y.astype("u1"), BLUR, method=method).image
    assert error(found, method(y)) < 1e-4


@pytest.mark.parametrize(
    ("name", "A", "max_gain"),
    [
        ("ridge-photo", BLUR, None),
        ("ridge-photo", BLUR, 1.5),
        ("sharp-photo", BLUR, None),
        ("ridge-photo", wp.Weighted(BLUR, random((48, 48), 1) > -1), None),
    ],
    ids=["plain", "tight cap", "not convex", "holes"],
)
def test_a_loaded_prior_is_built_as_a_chosen_one_is(name, A, max_gain, tmp_path):
    y = A.weigh(torch.from_numpy(BLURRED)).numpy()
    chosen = wp.reconstruct(y, A, method=name, noise=0.01, max_gain=max_gain)
    # A file's settings suit the pictures of its training, so this one is made to have seen y.
    seen = measure(A, torch.from_numpy(y)[None, None], 0.01)
    replace(load_model(name), conditions=seen).save(tmp_path / "m")
    loaded = wp.load(tmp_path / "m", A, noise=0.01, max_gain=max_gain)
    assert type(loaded.method) is type(chosen.method.parts[0])
    assert (loaded.variational.start_from is None) == (chosen.plans[0].start is None)
    assert error(loaded(y), chosen.image) < 0.005
    if chosen.certificate is not None:  # a cap under holes is ten times as loose
        assert 0.5 < loaded.certificate.gain / chosen.certificate.gain < 2


@pytest.mark.parametrize("has_holes", [False, True])
def test_a_shipped_priors_own_settings_suit_a_photo_at_its_full_size(has_holes):
    A = wp.Weighted(BLUR, random((48, 48), 1) > -1) if has_holes else BLUR
    y = A(data.camera()[200:248, 200:248] / 255) + 0.01 * random((48, 48))
    chosen = wp.reconstruct(y, A, noise=0.01).image
    assert error(wp.load("ridge-photo", A, noise=0.01)(y), chosen) < 0.015


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"method": "tv"}, {"method": "tikhonov"}, {"bregman": True}, {"max_gain": 1.5}]
)
def test_a_callback_previews_and_cancels(options):
    y = torch.from_numpy(np.stack([BLURRED, BLURRED.T]))[:, None] + 5
    method, seen = wp.deblur(y, PSF, background=5, **options).method, []
    whole = method.solve(y, callback=seen.append)
    assert whole.converged.all() and error(method.operator.frame(seen[-1]), whole.x[1:]) < 1e-3
    answers = iter([False, True])
    ended = method.solve(y, callback=lambda x: next(answers))
    assert not ended.converged.any() and ended.iterations.tolist() == [1, 0]


def test_a_start_saves_iterations():
    method, y = wp.denoise(NOISY).method, torch.from_numpy(NOISY)[None, None]
    cold = method.solve(y)
    warm = method.solve(y, cold.x)
    assert warm.iterations < cold.iterations / 2 and error(warm.x, cold.x) < 1e-3


def test_a_users_operator_needs_only_its_shapes_and_its_two_maps():
    class Halving(wp.Operator):
        def __init__(self):
            self.image_shape = self.data_shape = (48, 48)

        def _forward(self, x):
            return x / 2

        _adjoint = _forward

    assert psnr(wp.reconstruct(NOISY / 2, Halving()).image, photo(48)) > psnr(NOISY, photo(48)) + 1


def test_a_users_reconstructor_needs_only_the_data():
    class Doubling(wp.Reconstructor):
        certificate = wp.Certificate(1.5, "it is said to be")

        def solve(self, y):
            return wp.Solution.exact(2 * y)

    audit = wp.audit(Doubling(wp.Identity((48, 48))), data=NOISY, noise=0.1, trials=1)
    assert audit.gain.worst == pytest.approx(2) and audit.certificate_violated
