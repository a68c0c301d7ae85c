import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import OPERATORS, error, matrix, photo, psnr, random, real

import wellposed as wp
from wellposed.methods.pseudo_inverse import DAMPING, PseudoInverse
from wellposed.storage import read_tensors, write_tensors

A = wp.Identity((24, 24))
BEAM = wp.ParallelBeam((24, 24), np.arange(0, 180, 15), 34)
IMAGES = [photo(64), photo(96), photo(48)]
CLEAN = photo(80)[20:44, 30:54]
SMALL = {"channels": 8, "layers": 1}


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (wp.InputConvex, 590_928),
        (lambda: wp.InputConvex(filters=320), 606_610),
        (wp.Critic, 19_338_465),
        (wp.LearnedPrimalDual, 1_138_720),
    ],
)
def test_the_papers_parameter_counts(make, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in make().parameters()) == count


def assert_convex(R, seed=0):
    a, b = (
        torch.from_numpy(random((50, 1, 8, 9), seed + k)) * 10.0 ** (seed % 4 - 2) for k in (0, 1)
    )
    with torch.no_grad():
        mean = (R(a) + R(b)) / 2
        assert (R((a + b) / 2) <= mean + 1e-10 * mean.abs()).all()


@given(
    seed=st.integers(0, 999), smoothing=st.sampled_from([0, 0.02]), filters=st.sampled_from([0, 3])
)
def test_convex_for_any_parameters(seed, smoothing, filters):
    torch.manual_seed(seed)
    R = wp.InputConvex(4, 2, filters, smoothing).requires_grad_(False)
    for parameter in R.parameters():
        parameter.normal_(0, 5)
    assert_convex(R, seed)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["acr-sc", "acr", "ridge-sc"])
def test_adversarial_training_gives_a_certified_denoiser(method, tmp_path):
    trained = wp.train(
        method, A, IMAGES, noise=0.1, steps=30, batch=4, sizes=None if "ridge" in method else SMALL
    )
    y = CLEAN + 0.1 * random(CLEAN.shape)
    assert psnr(trained(y), CLEAN) > psnr(y, CLEAN) + 1
    assert trained.certificate.gain == 1
    assert_convex(trained.regularizer)
    trained.save(tmp_path / "model")
    assert error(wp.load(tmp_path / "model", A)(y), trained(y)) < 1e-3
    assert wp.load(tmp_path / "model", BEAM, max_gain=7).certificate.gain == pytest.approx(7)
    once, scaled = (wp.denoise(k * y, method=tmp_path / "model").image / k for k in (1, 255))
    assert error(scaled, once) < 5e-3


def test_a_file_with_negative_weights_is_still_convex(tmp_path):
    wp.train("acr-sc", A, IMAGES, noise=0.1, preset="quick", sizes=SMALL).save(tmp_path / "model")
    tensors, header = read_tensors(tmp_path / "model", "model")
    write_tensors(tmp_path / "model", "model", tensors | {"hidden": tensors["hidden"] - 1}, header)
    assert_convex(wp.load(tmp_path / "model", A).regularizer)


def test_training_on_unpaired_measurements():
    measured = np.stack([photo(size)[-24:, -24:] for size in (30, 50, 70)])
    measured = BEAM(measured) + 0.3 * random((3, *BEAM.data_shape))
    trained = wp.train("acr-sc", BEAM, IMAGES, noise=0.3, measured=measured, steps=20, sizes=SMALL)
    y = BEAM(CLEAN) + 0.3 * random(BEAM.data_shape)
    assert psnr(trained(y), CLEAN) > psnr(wp.FBP(BEAM)(y), CLEAN) + 3


@pytest.mark.slow
def test_the_source_penalty_lowers_the_source_element():
    def source_norm(penalty):
        trained = wp.train(
            "acr-sc", BEAM, IMAGES, noise=0.3, steps=30, sizes=SMALL, source_penalty=penalty
        )
        g = trained.regularizer.gradient(torch.from_numpy(CLEAN)[None, None] / trained.scale)
        return PseudoInverse(BEAM).source(g)[0].norm()

    assert source_norm(5) < 0.8 * source_norm(0)


@pytest.mark.parametrize("name", ["periodic", "open", "fourier"])
def test_source_element_against_dense_algebra(name):
    A = OPERATORS[name]()
    K, g = matrix(A, A.image_shape) / A.norm, random(A.image_shape)
    expected = np.linalg.solve(K @ K.T + DAMPING * np.eye(len(K)), K @ g.ravel())
    w, defect = PseudoInverse(A).source(torch.from_numpy(g))
    assert error(real(w), expected) < 0.02
    assert np.allclose(defect.ravel(), g.ravel() - K.T @ real(w), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["unet", "lpd", "ar"])
def test_networks_improve_on_fbp_and_survive_saving(method, tmp_path):
    trained = wp.train(method, BEAM, IMAGES, noise=0.5, steps=60)
    y = BEAM(CLEAN) + 0.5 * random(BEAM.data_shape)
    assert psnr(trained(y), CLEAN) > psnr(wp.FBP(BEAM)(y), CLEAN) + 1
    assert trained.certificate is None
    trained.save(tmp_path / "model")
    assert error(wp.load(tmp_path / "model", BEAM)(y), trained(y)) < 1e-3
    assert wp.reconstruct(y, BEAM, method=tmp_path / "model").certificate is None
    if method != "ar":
        with pytest.raises(wp.InputError, match=r"trained for ParallelBeam.*not Identity"):
            wp.load(tmp_path / "model", A)


def test_learned_primal_dual_takes_complex_data():
    A = OPERATORS["fourier"]()
    trained = wp.train("lpd", A, IMAGES, noise=0.01, preset="quick")
    assert trained(A(CLEAN[:11, :14])).shape == (11, 14)
