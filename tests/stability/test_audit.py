import copy

import numpy as np
import pytest
import torch
from scipy import optimize
from support import OPERATORS, blobs, matrix, photo, random

import wellposed as wp
from wellposed.stability import limits

BLUR = wp.Blur(wp.gaussian_psf(1.3, 11), (24, 24), "periodic")
BEAM = wp.ParallelBeam((24, 24), np.arange(0, 180, 9), 34)
IMAGES = np.stack([photo(24), blobs((24, 24)), photo(48)[:24, :24]])
LINEAR = {
    "tikhonov": lambda: wp.Tikhonov(BLUR, 0.0064),
    "tikhonov ct": lambda: wp.Tikhonov(BEAM, 0.01),
    "fbp": lambda: wp.FBP(BEAM),
}


def network(seed=0):
    torch.manual_seed(seed)
    layers = [torch.nn.Conv2d(1, 8, 3, padding=1), torch.nn.BatchNorm2d(8), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers, torch.nn.Dropout(), torch.nn.Conv2d(8, 1, 3, padding=1))


def attained(method, audit):
    case = audit.worst_case
    change = np.asarray(method(case.data + case.perturbation) - method(case.data))
    size = np.linalg.norm(case.perturbation)
    assert size <= audit.budget * 1.0001
    return (audit.operator_norm or 1) * np.linalg.norm(change) / size


def exact_constant(F, A, images, budget):
    """The exact worst (‖b + Fe‖ − η)/ε, by the secular equation."""
    biases = [F @ A(x).ravel() - x.ravel() for x in images]
    U, s, _ = np.linalg.svd(F, full_matrices=False)
    worst = 0
    for b in biases:
        pull = s * (U.T @ b)
        t = optimize.brentq(
            lambda t, pull=pull: np.linalg.norm(pull / (t - s**2)) - budget,
            s[0] ** 2 * (1 + 1e-14),
            s[0] ** 2 + np.linalg.norm(pull) / budget,
        )
        worst = max(worst, np.linalg.norm(b + U @ (s * pull / (t - s**2))))
    return A.norm * (worst - max(map(np.linalg.norm, biases))) / budget


@pytest.mark.slow
@pytest.mark.parametrize("black_box", [False, True])
@pytest.mark.parametrize("name", LINEAR)
def test_linear_methods_against_dense_algebra(name, black_box):
    method = LINEAR[name]()
    A, noise = method.operator, 0.01 * method.operator.norm
    F = matrix(method, A.data_shape)

    def product(y):
        return (np.asarray(y).reshape(-1, F.shape[1]) @ F.T).reshape(*y.shape[:-2], *A.image_shape)

    audit = wp.audit(product if black_box else method, A, IMAGES, noise=noise)
    true_gain = A.norm * np.linalg.norm(F, 2)
    assert 0.99 < audit.gain.worst / true_gain < 1.0001
    assert audit.gain.random < audit.gain.worst
    assert attained(method, audit) == pytest.approx(audit.gain.worst, rel=1e-4)
    assert audit.calls < 2000 and audit.gradients != black_box
    assert audit.gain.proven is None if black_box else audit.gain.proven >= true_gain * (1 - 1e-5)
    exact = exact_constant(F, A, IMAGES, audit.budget)
    assert audit.worst_stability_constant == pytest.approx(exact, rel=0.03 if black_box else 0.01)
    assert audit.stability_constant < audit.worst_stability_constant


def test_the_papers_measures_on_a_method_known_by_hand():
    """x = 2y in denoising: the error is ‖x + 2e‖, and η = max ‖x‖."""
    images = np.stack([np.zeros((16, 16)), np.full((16, 16), 0.01)])
    audit = wp.audit(lambda y: 2 * y, wp.Identity((16, 16)), images, noise=0.1)
    assert audit.accuracy == pytest.approx(1 / 0.16)
    assert audit.psnr == pytest.approx(-20 * np.log10(0.2), abs=0.05)
    assert audit.stability_constant == pytest.approx(2 - 0.1, abs=0.03)
    assert audit.lipschitz == pytest.approx(2)
    assert [level.change for level in audit.levels] == pytest.approx([0, 0.96, 3.2, 9.6, 32])
    assert 0 < audit.stability_radius < 0.48
    assert audit.threshold == pytest.approx(0.16 / (1.6 + 0.32))
    assert audit.trade_off.bound == pytest.approx(-1)


def test_trade_off_binds_images_that_the_blur_confuses():
    x = photo(24)
    images = np.stack([x, x + 0.3 * (-1.0) ** np.arange(24)])
    audit = wp.audit(wp.Tikhonov(BLUR, 1e-12), BLUR, images, noise=0.01, effort=0.1)
    assert audit.trade_off.distance < audit.budget
    assert 100 < audit.trade_off.bound <= audit.worst_stability_constant


@pytest.mark.parametrize("A", [BLUR, BEAM], ids=str)
def test_share_of_the_spectrum(A):
    values = np.linalg.svd(matrix(A, A.image_shape), compute_uv=False)
    assert limits.share_below(A, 0.2) == pytest.approx(np.mean(values < 0.2 * A.norm), abs=0.03)


def test_a_network_is_audited_as_an_untouched_copy():
    net = network().train()
    before = copy.deepcopy(net.state_dict())
    audit = wp.audit(net, BLUR, IMAGES[:, None], noise=0.01)
    assert net.training and all(p.grad is None and p.requires_grad for p in net.parameters())
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    assert audit.gradients and not audit.random and not audit.batch_dependent
    with torch.no_grad():
        assert attained(net.eval(), audit) == pytest.approx(audit.gain.worst, rel=1e-3)
    y = audit.worst_case.data
    jacobian = torch.autograd.functional.jacobian(net, y, vectorize=True).reshape(576, 576)
    assert audit.gain.worst > 0.99 * torch.linalg.matrix_norm(jacobian, 2)


@pytest.mark.parametrize(
    ("wrap", "note"),
    [
        (lambda f, y: f(y.detach()), "missing"),
        (lambda f, y: torch.from_numpy(f(y.numpy())), "missing"),
        (lambda f, y: f(y).detach() + 0 * y, "zero"),
        (lambda f, y: y + (f(y) - y).detach(), "disagree"),
    ],
)
def test_bad_gradients_are_detected_and_done_without(wrap, note):
    method = wp.Tikhonov(BLUR, 0.0064)
    audit = wp.audit(
        lambda y: wrap(method, y), BLUR, torch.from_numpy(IMAGES), noise=0.01, effort=0.5
    )
    assert not audit.gradients and note in audit.notes[0]
    assert audit.gain.worst > 0.99 * method.certificate.gain


def test_random_and_batch_dependent_methods_are_named():
    def audit(method):
        return wp.audit(method, BLUR, IMAGES, noise=0.01, effort=0.1)

    rng = np.random.default_rng(0)
    assert audit(lambda y: y + 0.01 * rng.standard_normal(y.shape)).random
    mixing = audit(lambda y: y - y.mean())
    assert mixing.batch_dependent and not mixing.random
    assert mixing.gain.worst == pytest.approx(1)


def test_a_method_that_overwrites_its_input_and_reuses_its_output():
    buffer = np.zeros((8, 24, 24))

    def method(y):
        y *= 3
        buffer[: len(y)] = y
        return buffer[: len(y)]

    assert wp.audit(method, BLUR, IMAGES, noise=0.01, effort=0.1).gain.worst == pytest.approx(3)


def test_measured_data_alone_and_in_pairs():
    method, y = wp.Tikhonov(BLUR, 0.0064), BLUR(IMAGES) + 0.01 * random(IMAGES.shape)
    alone = wp.audit(lambda y: method(y), data=y, noise=0.01)
    assert alone.psnr is alone.accuracy is alone.stability_constant is None
    assert alone.gain.worst > 0.99 * method.certificate.gain
    paired = wp.audit(method, images=IMAGES, data=y, noise=0.01)
    assert 1 / paired.accuracy == pytest.approx(
        np.linalg.norm(method(y) - IMAGES, axis=(1, 2)).max()
    )


@pytest.mark.slow
@pytest.mark.parametrize("effort", [0.5, 1])
@pytest.mark.parametrize("A", [None, BLUR], ids=["alone", "with the operator"])
def test_the_peak_of_a_black_box_filter_is_found_from_any_seed(A, effort):
    """The gain peaks on a ring of frequencies, where many plane waves beat all their neighbors."""
    method, y = wp.Tikhonov(BLUR, 0.0064), BLUR(IMAGES) + 0.01 * random(IMAGES.shape)
    for seed in range(12):
        audit = wp.audit(lambda y: method(y), A, data=y, noise=0.01, effort=effort, seed=seed)
        assert audit.gain.worst > 0.999 * method.certificate.gain, seed


@pytest.mark.slow
def test_complex_data_color_and_open_boundaries():
    A = OPERATORS["fourier"]()
    audit = wp.audit(wp.Tikhonov(A, 0.25), A, blobs(A.image_shape), noise=0.01)
    assert 0.8 * 0.999 < audit.gain.worst <= audit.gain.proven == pytest.approx(1)
    scene = np.moveaxis(IMAGES, 0, -1)
    y = wp.Blur(wp.gaussian_psf(1, 5), (24, 24), "open")(IMAGES).transpose(1, 2, 0)
    result = wp.deblur(y, wp.gaussian_psf(1, 5), channel_axis=-1, noise=0.01)
    audit = wp.audit(result.method, result.operator, scene, noise=0.01, effort=0.3, trials=2)
    assert audit.worst_case.image.shape == (1, 20, 20, 3)
    assert 1 < audit.gain.worst < audit.gain.proven


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (lambda y: y * np.nan, "NaN"),
        (lambda y: y[..., 1:], "shape"),
        (lambda y: y[0], "shape"),
        (lambda y: None, "NoneType"),
    ],
)
def test_a_broken_method_is_named(method, cause):
    with pytest.raises(wp.InputError, match=cause):
        wp.audit(method, BLUR, IMAGES, noise=0.01)
