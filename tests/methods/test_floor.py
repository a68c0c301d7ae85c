"""The certificate holds for images as they are computed."""

import math
import warnings

import numpy as np
import pytest
import torch
from support import OPERATORS, blobs, measured, phantom, photo, random

import wellposed as wp
from wellposed.methods import tiled

PSF, NOISE = wp.gaussian_psf(1.2, 7), 0.02
BLUR = wp.Blur(PSF, (38, 38), "open")
BEAM = wp.ParallelBeam((24, 24), np.arange(0, 180, 12), 34)
FAN = wp.FanBeam((24, 24), np.arange(0, 360, 15), 40, 60, 90, bin_width=1.4)
PERIODIC = wp.Blur(wp.gaussian_psf(1.3, 11), (32, 32), "periodic")
MASK = random((32, 32), 5) > -0.5
PICTURE, BLURRED = photo(32), BLUR(photo(38))


@pytest.fixture
def A(any_operator):
    return any_operator


def deblur(**options):
    return BLURRED, lambda y: wp.deblur(y, PSF, noise=NOISE, **options)


def denoise(**options):
    return PICTURE, lambda y: wp.denoise(y, noise=NOISE, **options)


def reconstruct(A, x, **options):
    return A(x), lambda y: wp.reconstruct(y, A, noise=NOISE, **options)


PROBLEMS = {
    "denoising": denoise(),
    "denoising by tv, capped": denoise(method="tv", max_gain=1),
    "holes": denoise(mask=MASK, max_gain=30),
    "blur": deblur(),
    "blur, capped": deblur(max_gain=8),
    "filter and denoiser": deblur(max_gain=1.5),
    "masked blur": deblur(mask=MASK),
    "on a background": (BLURRED + 50, deblur(background=50)[1]),
    "bregman": deblur(bregman=True),
    "tiles": deblur(),
    "a convolution": reconstruct(PERIODIC, PICTURE, method="tikhonov"),
    "certified": reconstruct(PERIODIC, PICTURE, method="certified-blur"),
    "parallel": reconstruct(BEAM, phantom(24) / 10),
    "fan by tv": reconstruct(FAN, phantom(24) / 10, method="tv"),
    "fbp": reconstruct(BEAM, phantom(24) / 10, method="fbp"),
    "weights": (
        BEAM(phantom(24) / 10),
        lambda y: wp.reconstruct(
            y, BEAM, noise=np.linspace(0.3, 1.4, 34) * np.full((15, 1), NOISE)
        ),
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::wellposed.ConvergenceWarning", "ignore::wellposed.FitWarning")
@pytest.mark.parametrize("name", PROBLEMS)
def test_no_computed_pair_passes_the_bound(name, monkeypatch):
    if name == "tiles":
        monkeypatch.setattr(tiled, "LARGEST_WHOLE", 100)
        monkeypatch.setitem(tiled.OVERLAP, 2, -8)
        monkeypatch.setitem(tiled.TILE, 2, 22)
        monkeypatch.setattr(tiled, "OVERLAPS_IN_A_TILE", 3)
    clean, solve = PROBLEMS[name]
    y = (clean + NOISE * random(clean.shape, 1)).astype("f4")
    result = solve(y)
    assert (name == "tiles") == isinstance(result.method.parts[0], tiled.Tiled)
    proof, norm = result.certificate, result.operator.norm
    is_capped = "capped" in name or name == "filter and denoiser"
    assert 0 < proof.floor <= NOISE * math.sqrt(y.size) * (0.1 if is_capped else 1)
    assert 2 * proof.slack * norm <= proof.gain * proof.floor

    sizes = NOISE * np.array([1e-7, 1e-4, 0.1, 1, 100])
    others = (y + sizes[:, None, None] * random((5, *y.shape), 2)).astype("f4")
    for other, image in zip(others, result.method(others), strict=True):
        bound = proof.gain * (np.linalg.norm(other - y) + proof.floor)
        assert norm * np.linalg.norm(image - result.image) <= bound


@pytest.mark.slow
@pytest.mark.filterwarnings("error::wellposed.ConvergenceWarning")
@pytest.mark.parametrize("prior", [wp.TotalVariation(), wp.SquaredDifferences()], ids=["tv", "l2"])
def test_the_floor_and_not_the_tolerance_ends_a_solve(A, prior):
    """A solver that ignored the floor would stop at its first guess."""

    def method(**options):
        return wp.Variational(A, prior, 0.02, max_gain=3, nonnegative=True, frame=True, **options)

    y, floor = measured(A), 0.01 * A.norm
    exact, allowed = method(tolerance=1e-7)(y), 3 * floor / (2 * A.norm)
    if not A.is_isometry:
        assert np.linalg.norm(method(tolerance=10)(y) - exact) > allowed
    assert np.linalg.norm(method(tolerance=10, floor=floor)(y) - exact) <= allowed


def test_each_item_of_a_batch_stops_as_it_would_alone():
    A = OPERATORS["parallel"]()
    prior = wp.load("ridge-photo", A).regularizer
    method = wp.Variational(A, prior, 0.003, max_gain=5, tolerance=0.03, floor=0.003)
    y = torch.from_numpy(np.stack([measured(A, 0.03, k) * 10**k for k in range(2)]))[:, None]
    together = method.solve(y)
    assert together.iterations.tolist() == [int(method.solve(each[None]).iterations) for each in y]
    assert together.iterations[0] < together.iterations[1] and together.converged.all()


def test_float64_takes_over_where_float32_cannot_reach_the_floor():
    A = OPERATORS["open"]()
    method = wp.Variational(A, wp.SquaredDifferences(), 0.01, max_gain=3, frame=True, floor=1e-8)
    solution = method.solve(torch.from_numpy(measured(A))[None, None])
    assert solution.converged and solution.slack <= 1.5e-8 / A.norm


@pytest.mark.parametrize("name", ["fbp", "convex", "tikhonov"])
def test_data_whose_rounding_passes_the_floor_has_no_proof(name):
    A = BEAM if name == "fbp" else PERIODIC
    y = (A(blobs(A.image_shape)) + NOISE * random(A.data_shape)).astype("f4")
    method = wp.reconstruct(y, A, method=name, noise=NOISE).method
    with pytest.warns(wp.ConvergenceWarning, match="nothing is proved"):
        method(y + np.float32(1e9) * np.ones_like(y))


def test_a_result_that_stops_short_has_no_certificate(monkeypatch, run):
    monkeypatch.setattr(wp.Ridge, "iterations", 3)
    y = BLURRED + NOISE * random(BLURRED.shape)
    with warnings.catch_warnings(action="ignore"):
        assert wp.deblur(y, PSF).certificate is None
    np.save("y.npy", y)
    assert "No certificate: the solver stopped short" in run("deblur y.npy --psf disk:1 -o x.npy")


@pytest.mark.parametrize("shape", [(32, 32), (37, 101), (211, 30)])
def test_the_rounding_of_a_formula_is_within_its_slack(shape):
    """FFTs of prime sizes take other algorithms than the bound was proved for."""
    blur = wp.Blur(PSF, shape, "periodic")
    beam = wp.ParallelBeam((20, 20), np.linspace(0, 179, shape[0]), shape[1])
    y = torch.from_numpy(random((1, 1, *shape))).float()
    for method in (wp.Tikhonov(blur, 1e-4), wp.LinearFilter(blur, random((3, 3))), wp.FBP(beam)):
        rough, exact = method.solve(y, with_slack=True), method.solve(y.double())
        assert 0 < (rough.x - exact.x).norm() < rough.slack < 0.01 * exact.x.norm()


def test_the_printout_states_the_bound_in_the_datas_units(run):
    y = BEAM(phantom(24)) + 0.2 * random(BEAM.data_shape)
    result = wp.reconstruct(y, BEAM, noise=0.2)
    proof, (first, second) = result.certificate, str(result.certificate).splitlines()
    limit = proof.gain / BEAM.norm * (0.2 * math.sqrt(y.size) + proof.floor) / 24
    assert limit <= float(first.split("at most ")[1].split(",")[0]) < 1.01 * limit
    assert "for these settings" in first and "floor" in second and "‖" not in first + second
    np.save("y.npy", y)
    lines = run("ct y.npy --angles 0:180 -o x.npy").splitlines()
    assert "fits" in lines[0] and "Proved" in lines[1] and "floor" in lines[2]


def test_a_volumes_floor_is_that_of_all_its_slices(run):
    y = np.stack([BEAM(phantom(24))] * 5, 1) + 0.2 * random((15, 5, 34))
    np.save("y.npy", y)
    proof = run("ct y.npy --angles 0:180 --noise 0.2 --method fbp -o x.npy --json")["certificate"]
    assert 0.7 < proof["floor"] / (0.2 * math.sqrt(y.size)) < 1 and proof["data_size"] == y.size
    assert proof["details"][0].startswith("Theorem")


def test_scattered_holes_are_solved_to_the_end():
    y, mask = photo(64) + NOISE * random((64, 64)), random((64, 64), 1) > 0
    result = wp.reconstruct(y, wp.Identity((64, 64)), mask=mask, noise=NOISE)
    assert result.converged and result.iterations < 150


@pytest.mark.parametrize("task", [wp.denoise, lambda y: wp.deblur(y, PSF)], ids=["plain", "blur"])
def test_what_is_left_out_neither_raises_the_floor_nor_breaks_it(task):
    y = (BLUR(photo(38)) + NOISE * random((32, 32))).astype("f4")
    y[20, 20], y[:, :6] = 1e12, -3.4e38
    assert task(y).certificate.floor < 1.2 * NOISE * 32


def test_bregman_steps_on_a_convolution_without_a_cap():
    method = wp.Bregman(wp.Tikhonov(PERIODIC, 0.1, penalty="differences", floor=0.01), 3)
    assert method.solve(torch.tensor(PICTURE).float()[None, None]).converged


def test_an_overflow_within_a_formula_is_no_proved_image():
    y = torch.tensor(1e36 * PICTURE).float()[None, None]
    solution = wp.Tikhonov(PERIODIC, 0.01, floor=5e35).solve(y)
    assert solution.converged and solution.x.isfinite().all()
