"""Signals, volumes and complex images, against dense linear algebra."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import ndimage, optimize, signal
from support import blobs, error, matrix, phantom, photo, psnr, random, real

import wellposed as wp
from wellposed.methods import tiled
from wellposed.operators.fourier import squared_norm_bound
from wellposed.solvers import Stop
from wellposed.stability import limits

pytestmark = pytest.mark.filterwarnings("ignore::wellposed.ConvergenceWarning")  # loose derivatives

PSF_3D = np.random.default_rng(0).random((2, 3, 2)) / 6
COILS = torch.from_numpy(1 + 0.3 * (random((2, 5, 6)) + 1j * random((2, 5, 6), 1)))
SOME_ROWS = np.flatnonzero((random(64) > 0.3) | (np.abs(np.fft.fftfreq(64)) < 0.1))


def fourier(x):
    return torch.fft.fftn(x, norm="ortho")


SPACES = {
    "signal": lambda: wp.Blur([0.2, 0.5, 0.1, 0.1], (30,), "reflect"),
    "volume": lambda: wp.Blur(PSF_3D, (4, 5, 4), "open", spacing=(2, 1, 1)),
    "periodic volume": lambda: wp.Blur(PSF_3D, (3, 4, 5), "periodic"),
    "complex identity": lambda: wp.Identity((24,), complex=True),
    "coils": lambda: wp.CustomOperator(
        lambda x: torch.fft.fft2(COILS * x, norm="ortho")[:, ::2], (5, 6), complex=True
    ),
    "complex volume": lambda: wp.CustomOperator(
        lambda x: fourier(x).flatten()[:30], (3, 3, 4), complex=True
    ),
}
RIDGE = wp.load("ridge-photo", wp.Identity((1, 1))).regularizer
PRIORS = {"differences": wp.SquaredDifferences(), "tv": wp.TotalVariation(), "ridge": RIDGE}


@pytest.fixture(params=SPACES)
def A(request):
    return SPACES[request.param]()


def gaussian(shape, is_complex, seed=0):
    return (
        random(shape, seed) + 1j * random(shape, seed + 50) if is_complex else random(shape, seed)
    )


def dense(function, shape, is_complex):
    """The real matrix of a function that is linear over the real numbers."""
    if not is_complex:
        return matrix(function, shape)
    return np.hstack([matrix(lambda x, k=k: function(k * x), shape) for k in (1 + 0j, 1j)])


def dense_operator(A):
    return dense(A, A.image_shape, A.image_space.complex)


def dense_differences(A):
    """One matrix for each axis, on the real parts and then the imaginary ones."""
    shape, spacing = A.image_shape, A.image_space.spacing or [1] * len(A.image_shape)

    def along(axis):
        return lambda x: (
            np.diff(x, axis=axis, append=x.take([-1], axis)) * min(spacing) / spacing[axis]
        )

    return [dense(along(axis), shape, A.image_space.complex) for axis in range(-len(shape), 0)]


def measured(A, seed=0):
    x = blobs(A.image_shape, seed) * (np.exp(0.7j) if A.image_space.complex else 1)
    return A(x) + 0.03 * A.norm * gaussian(A.data_shape, A.complex_data, seed + 1)


def test_operators(A):
    K, y = dense_operator(A), gaussian(A.data_shape, A.complex_data)
    values = np.linalg.svd(K, compute_uv=False)
    assert error(real(A.T(y)), K.T @ real(y)) < 1e-12 and wp.dot_test(A) < 1e-5
    assert A.norm == pytest.approx(values[0], rel=2e-3) and A.norm_bound >= values[0] * (1 - 1e-9)
    least = values[-1] / A.norm if len(K) >= K.shape[1] else 0
    assert A.least_singular_value == pytest.approx(least if A.circulant else 0)
    share = (np.sum(values < 0.4 * A.norm) + K.shape[1] - len(values)) / K.shape[1]
    assert limits.share_below(A, 0.4) == pytest.approx(share, abs=1e-9 if A.circulant else 0.15)


def test_a_3d_blur_is_scipys_convolution():
    x = random((4, 5, 6))
    for boundary, mode in [("periodic", "wrap"), ("reflect", "reflect")]:
        assert (
            error(wp.Blur(PSF_3D, x.shape, boundary)(x), ndimage.convolve(x, PSF_3D, mode=mode))
            < 1e-10
        )
    assert error(wp.Blur(PSF_3D, x.shape, "open")(x), signal.convolve(x, PSF_3D, "valid")) < 1e-10


def test_tikhonov_in_a_batch(A):
    K, y = dense_operator(A) / A.norm, np.stack([measured(A), 5 * measured(A, 1)])
    D = np.vstack(dense_differences(A))
    for R, penalty in [(wp.SquaredNorm(), np.eye(K.shape[1])), (wp.SquaredDifferences(), D.T @ D)]:
        images = wp.Variational(A, R, 0.02, tolerance=1e-9)(y)
        for x, data in zip(images, y, strict=True):
            expected = np.linalg.solve(K.T @ K + 0.02 * penalty, K.T @ real(data) / A.norm)
            assert error(real(x), expected) < 1e-6


def test_tv_reaches_scipys_minimum(A):
    K, y = dense_operator(A) / A.norm, measured(A)
    D, b = np.stack(dense_differences(A)), real(y) / A.norm
    pixels = math.prod(A.image_shape)

    def objective(x):
        steps = (D @ x).reshape(-1, pixels)  # the axes, and the real and imaginary parts
        lengths, residual = np.sqrt((steps**2).sum(0) + 1e-8), K @ x - b
        slope = np.einsum("kij,ki->j", D, (steps / lengths).reshape(len(D), -1))
        return residual @ residual / 2 + 0.02 * lengths.sum(), K.T @ residual + 0.02 * slope

    x = real(wp.Variational(A, wp.TotalVariation(), 0.02, tolerance=2e-6)(y))
    best = optimize.minimize(objective, x + 0.01, jac=True, method="L-BFGS-B", tol=1e-13)
    assert objective(x)[0] < best.fun * 1.002 and error(x, best.x) < 0.02


@pytest.mark.parametrize("convex", [True, False])
def test_a_ridge_priors_fused_derivatives_are_those_of_its_value(A, convex):
    space = A.image_space
    R = wp.Ridge(8, 3, levels=2, convex=convex).requires_grad_(False).on(space)
    x, v = (torch.from_numpy(gaussian((2, 2, *space.shape), space.complex, k)) for k in (0, 1))
    gradient, product = torch.autograd.functional.vjp(
        lambda x: torch.autograd.grad(R(x).sum(), x, create_graph=True)[0], x, v
    )
    ready = R.prepared(x)
    assert (
        error(ready.gradient(x), gradient) < 1e-12 and error(ready.hessian(x)(v), product) < 1e-12
    )


def test_a_weakly_convex_priors_bound_holds(A):
    space, ridge = A.image_space, wp.Ridge(4, 3, convex=False).requires_grad_(False)
    ridge.log_heights -= 10
    R = ridge.on(space)
    x = torch.from_numpy(gaussian((1, 1, *space.shape), space.complex))
    hessian = R.hessian(x)

    def products(directions):
        return [hessian(torch.from_numpy(v).to(x)[None, None]).numpy() for v in directions]

    lowest = np.linalg.eigvalsh(dense(products, space.shape, space.complex))[0]
    assert -R.weak_convexity(space.shape) <= lowest < 0


@pytest.mark.parametrize("gain", [0.7, 2])
def test_a_cap_alone_comes_close_to_its_bound(A, gain):
    method = wp.Variational(
        A, wp.SquaredDifferences(), 0, max_gain=gain, frame=True, tolerance=1e-8
    )
    K, F = dense_operator(A), dense(method, A.data_shape, A.complex_data)
    true_gain = A.norm * np.linalg.norm(F @ K @ np.linalg.pinv(K), 2)
    assert (
        0.45 < true_gain / method.certificate.gain < 1 + 1e-5
        and method.certificate.gain <= gain * (1 + 1e-12)
    )


@pytest.mark.slow
@pytest.mark.parametrize("prior", PRIORS)
def test_proofs_hold_against_the_search_and_a_tight_solve(A, prior):
    y = torch.from_numpy(measured(A))[None, None]
    loose, tight = (
        wp.Variational(
            A,
            PRIORS[prior],
            0.005,
            scale=0.5,
            max_gain=1.5,
            frame=True,
            tolerance=t,
            derivative_stop=Stop(1e-3, 100),
        )
        for t in (1e-2, 9e-6)
    )
    rough, exact = (method.solve(y, with_slack=True) for method in (loose, tight))
    assert loose.view(rough.x - exact.x).norm() <= rough.slack + exact.slack
    assert exact.slack < 0.01 * tight.view(exact.x).norm()
    audit = wp.audit(tight, data=y[0, 0], noise=0.1 * A.norm, trials=1, effort=0.1, levels=())
    assert 0.5 < audit.gain.worst <= audit.gain.proven * 1.0001


@pytest.mark.slow
@pytest.mark.parametrize("black_box", [False, True])
def test_the_audit_finds_a_linear_methods_gain(A, black_box):
    method = wp.Tikhonov(A, 0.02, tolerance=1e-7)
    F = dense(method, A.data_shape, A.complex_data)

    def by_matrix(y):
        x = np.stack([F @ real(item) for item in y]).reshape(len(y), -1, *A.image_shape)
        return x[:, 0] + 1j * x[:, 1] if A.image_space.complex else x[:, 0]

    images = np.stack([blobs(A.image_shape, seed) for seed in (0, 1)])
    audit = wp.audit(by_matrix if black_box else method, A, images, noise=0.01, trials=1)
    assert audit.count == 2 and 0.99 < audit.gain.worst / (A.norm * np.linalg.norm(F, 2)) < 1.0001


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_factor_for_mirrored_data(rank):
    """A shift by half the image repeats one corner 2^rank times, so nothing smaller would do."""
    shape, kernel = (4,) * rank, np.zeros((5,) * rank)
    kernel[(0,) * rank] = 1
    for each in (random((3,) * rank), kernel):
        method = wp.LinearFilter(wp.Blur(np.ones((1,) * rank), shape, "reflect"), each)
        true_gain = np.linalg.norm(matrix(method, shape), 2)
        assert true_gain <= method.certificate.gain * (1 + 1e-9)
    assert true_gain == pytest.approx(2 ** (rank / 2))
    assert method.certificate.gain <= (1 + 2 ** (rank / 2)) * (1 + 1e-6)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_cosine_bound_is_attained_between_the_samples(rank):
    """The square of this filter's response has degree 1, and is largest at frequency π."""
    taps = torch.tensor([1.0, -1], dtype=torch.float64)
    filters = math.prod(torch.meshgrid(*[taps] * rank, indexing="ij"))[None]
    sampled = (2 + 2 * math.cos(math.pi / 5)) ** rank
    assert squared_norm_bound(filters, 5) == pytest.approx(sampled / math.cos(math.pi / 5) ** rank)
    assert sampled < 4**rank <= squared_norm_bound(filters, 5)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_factor_for_tiles(rank, monkeypatch):
    """Each tile sends a pixel that all of them share to its own outer corner, at a gain of 1."""

    class Moved(wp.Reconstructor):
        certificate = wp.Certificate(1, "it moves one pixel")

        def solve(self, y, *arguments, **options):
            x = torch.zeros_like(y)
            start = next(starts)
            x[..., *(-1 if k else 0 for k in start)] = y[..., *(4 - k for k in start)]
            return wp.Solution.exact(x)

    monkeypatch.setitem(tiled.OVERLAP, rank, 4)
    monkeypatch.setitem(tiled.TILE, rank, 6)
    monkeypatch.setattr(tiled, "OVERLAPS_IN_A_TILE", 1)
    starts, method = (
        itertools.product((0, 2), repeat=rank),
        tiled.Tiled(wp.Identity((8,) * rank), lambda A, window: Moved(A)),
    )
    assert len(method.parts) == 2**rank
    true_gain = np.linalg.norm(matrix(method, (8,) * rank), 2)
    assert true_gain == pytest.approx(2 ** (rank / 2)) == method.certificate.gain


def test_a_volume_in_tiles_has_no_seams(monkeypatch):
    y = blobs((12, 12, 12)).repeat(4, 0).repeat(4, 1).repeat(4, 2) + 0.1 * random((48, 48, 48))
    whole = wp.denoise(y, ndim=3, method="tikhonov")
    monkeypatch.setattr(tiled, "LARGEST_WHOLE", 1000)
    monkeypatch.setattr(tiled, "OVERLAPS_IN_A_TILE", 1)
    monkeypatch.setitem(tiled.TILE, 3, 36)
    result = wp.denoise(y, ndim=3, method="tikhonov")
    assert len(result.method.parts[0].parts) == 8 and result.certificate.gain == pytest.approx(
        8**0.5
    )
    assert np.abs(result.image - whole.image).max() < 0.002


@pytest.mark.slow
def test_a_volume_is_denoised_better_whole_than_slice_by_slice():
    truth = blobs((32, 32, 32), 1)
    y = truth + 0.1 * random(truth.shape)
    result = wp.denoise(y, ndim=3)
    assert psnr(result.image, truth) > psnr(wp.denoise(y).image, truth) + 1.5
    assert result.noise == pytest.approx(0.1, rel=0.1) and result.certificate.gain == 1
    given = wp.denoise(y, ndim=3, noise=0.1)
    assert np.array_equal(wp.reconstruct(y, wp.Identity(y.shape), noise=0.1).image, given.image)


def test_signals_in_a_batch_get_their_own_settings():
    truth = np.random.default_rng(0).random(6).repeat(100)
    y = truth + [[0.02], [0.1]] * random((2, 600))
    result = wp.denoise(y, ndim=1)
    assert result.noise == pytest.approx([0.02, 0.1], rel=0.2)
    assert all(error(x, truth) < error(v, truth) / 2 for x, v in zip(result.image, y, strict=True))


@pytest.mark.parametrize("method", ["convex", "sharp", "tv", "tikhonov"])
def test_a_complex_image_is_denoised_whatever_its_phase(method):
    truth = photo(48) * np.exp(1j * np.linspace(0, 2, 48))
    y, turn = truth + 0.05 * gaussian(truth.shape, True), np.exp(2.2j)
    x = wp.denoise(y, method=method).image
    assert error(x, truth) < 0.85 * error(y, truth)
    assert error(wp.denoise(turn * y, method=method).image, turn * x) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("phase", [1.2, np.pi / 2, np.linspace(-2, 2, 64)], ids=["a", "b", "ramp"])
@pytest.mark.parametrize("rows", [slice(None), SOME_ROWS], ids=["all", "some"])
def test_an_image_with_a_phase_needs_a_complex_operator(phase, rows):
    truth = phantom(64) * np.exp(1j * phase)
    plain, A = (
        wp.CustomOperator(lambda x: fourier(x)[rows], (64, 64), complex=each)
        for each in (False, True)
    )
    y = A(truth) + 0.002 * gaussian(A.data_shape, True)
    with pytest.raises(wp.InputError, match="complex=True"):
        wp.reconstruct(y, plain)
    assert error(wp.reconstruct(y, A).image, truth) < max(0.015, 0.7 * error(A.T(y), truth))


def test_what_cannot_serve_a_complex_image_is_refused():
    class OfRealParts(wp.Regularizer):
        def forward(self, x):
            return x.real.square().flatten(1).sum(1)

    A, y = SPACES["coils"](), measured(SPACES["coils"]())
    for options, cause in [
        ({"nonnegative": True}, "non-negative"),
        ({"method": "acr-sc-ct"}, "phase"),
    ]:
        with pytest.raises(wp.InputError, match=cause):
            wp.reconstruct(y, A, **options)
    with pytest.raises(wp.InputError, match="phase"):
        wp.Variational(A, OfRealParts(), 0.1)
    with pytest.raises(wp.InputError, match="real 2-D"):
        wp.train("ridge", A, [photo(32)] * 2, noise=0.1)


def test_a_users_regularizer_serves_any_space(A):
    class Mine(wp.Regularizer):
        def forward(self, x):
            return (x * x.conj()).real.flatten(1).sum(1) / 2

    y = measured(A)
    assert error(wp.Variational(A, Mine(), 0.05)(y), wp.Tikhonov(A, 0.05)(y)) < 0.01


def test_a_cap_leaves_no_dark_hole_in_a_complex_image():
    y, mask = 10j + 0.01 * gaussian((32, 32), True), np.ones((32, 32))
    mask[12:20, 12:20] = 0
    assert np.abs(wp.denoise(y, mask=mask, max_gain=3).image - 10j).max() < 0.1


@pytest.mark.parametrize("axis", range(3))
def test_the_noise_of_a_thin_volume_is_found_whichever_way_it_lies(axis):
    y = np.stack([photo(64)] * 3, axis)
    result = wp.denoise(y + 0.05 * random(y.shape), ndim=3, method="tikhonov")
    assert result.noise == pytest.approx(0.05, rel=0.15)


def test_a_method_that_returns_magnitudes_is_audited_against_magnitudes():
    images = photo(16)[None] * np.exp(2j)
    audit = wp.audit(np.abs, wp.Identity((16, 16), complex=True), images, noise=0.01, effort=0.2)
    assert audit.psnr == pytest.approx(43, abs=0.5) and audit.gain.worst <= 1 + 1e-6


def test_a_prior_of_whole_pictures_is_refused_for_a_signal():
    with pytest.raises(wp.InputError, match="whole pictures"):
        wp.denoise(photo(64)[30], ndim=1, noise=0.05, method="acr-sc-mnist")
