"""No gain that can be found exceeds one that was proved."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import OPERATORS, blobs, error, matrix, measured, photo, psnr, random

import wellposed as wp
from wellposed.methods.certificate import round_up
from wellposed.solvers import Stop

pytestmark = pytest.mark.filterwarnings("ignore::wellposed.ConvergenceWarning")  # loose derivatives

PRIORS = {
    "none": (wp.SquaredDifferences(), 0),
    "norm": (wp.SquaredNorm(), 1),
    "differences": (wp.SquaredDifferences(), 1),
    "tv": (wp.TotalVariation(), 0.1),
    "ridge": (wp.load("ridge-photo", wp.Identity((1, 1))).regularizer, 0.3),
}


@pytest.fixture
def A(any_operator):
    return any_operator


def variational(A, prior, weight, **options):
    R, factor = PRIORS[prior]
    return wp.Variational(
        A, R, factor * weight, scale=0.5, frame=True, derivative_stop=Stop(1e-3, 100), **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_search_never_beats_a_proof(seed):
    """The settings cycle at different rates, so that every prior meets four of the gains."""
    name, prior = list(OPERATORS)[seed % 8], list(PRIORS)[seed % 5]
    gain = [1, 0.5, 1.3, 2, 4][(seed + seed // 5) % 5]
    weight, nonnegative = [0.03, 1e-3, 1e-4][seed % 3], seed // 2 % 2 != seed // 8 % 2
    A = OPERATORS[name]()
    method = variational(
        A, prior, weight, nonnegative=nonnegative, max_gain=gain, anchor=0.2, tolerance=1e-6
    )
    y = measured(A, seed=seed)[None]
    audit = wp.audit(method, data=y, noise=0.3 * A.norm, trials=1, effort=0.2, seed=seed)
    assert audit.gain.worst <= audit.gain.proven * 1.0001 <= gain * 1.0002
    e = audit.worst_case.perturbation
    pair = method.to_batch(torch.from_numpy(np.concatenate([y, y + e])))
    both = method.solve(pair, with_slack=True)
    bound = audit.gain.proven * np.linalg.norm(e) / A.norm
    assert method.view(both.x).diff(dim=0).norm() <= 1.0001 * bound
    assert both.slack.sum() < 0.01 * bound


@pytest.mark.parametrize("gain", [0.7, 2, 3])
def test_a_cap_alone_comes_close_to_its_bound(A, gain):
    method = variational(A, "none", 0, max_gain=gain, tolerance=1e-8)
    y = A(random((154, *A.image_shape)))
    inputs, outputs = (
        np.stack([np.r_[v.real.ravel(), v.imag.ravel()] for v in b], 1) for b in (y, method(y))
    )
    true_gain = A.norm * np.linalg.norm(outputs @ np.linalg.pinv(inputs, 1e-8), 2)
    assert 0.3 < true_gain / method.certificate.gain < 1 + 1e-5


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("prior", ["differences", "tv", "ridge"])
def test_slack_bounds_the_distance_to_the_exact_image(A, prior, nonnegative):
    y = torch.from_numpy(measured(A))[None, None]
    loose, tight = (
        variational(A, prior, 0.01, nonnegative=nonnegative, max_gain=2, tolerance=t)
        for t in (1e-2, 1e-6)
    )
    rough, exact = (method.solve(y, with_slack=True) for method in (loose, tight))
    assert loose.view(rough.x - exact.x).norm() <= rough.slack + 1e-5
    # A bound that is merely large would pass that. This one falls with the tolerance.
    size = tight.view(exact.x).norm()
    assert rough.slack < 10 * size and exact.slack < 0.005 * size


@pytest.mark.slow
def test_the_measured_part_never_amplifies():
    A = OPERATORS["parallel"]()
    method = variational(A, "ridge", 0.001, nonnegative=True, tolerance=1e-5)
    y = torch.from_numpy(measured(A))
    audit = wp.audit(lambda y: A(method(y)), data=y, noise=0.3, effort=0.2, trials=1)
    assert 0.9 < audit.gain.worst <= method.certificate.measured_gain * 1.001
    assert method.certificate.gain == np.inf


@pytest.mark.parametrize("boundary", ["periodic", "reflect"])
@pytest.mark.parametrize("kernel", [random((3, 4)), [[0, 0, 0, 0, 1]], [[-1, 3, -1]]])
def test_linear_filters(boundary, kernel):
    method = wp.LinearFilter(wp.Blur([[1]], (8, 9), boundary), kernel)
    assert 0.4 < np.linalg.norm(matrix(method, (8, 9)), 2) / method.certificate.gain < 1 + 1e-9


@pytest.mark.parametrize("name", ["parallel", "fan"])
def test_fbp(name):
    A = OPERATORS[name]()
    assert A.norm * np.linalg.norm(matrix(wp.FBP(A), A.data_shape), 2) <= wp.FBP(A).certificate.gain


@pytest.mark.slow
def test_an_understated_certificate_is_caught():
    A = OPERATORS["parallel"]()
    method = variational(A, "ridge", 1e-4, max_gain=3, tolerance=1e-7)
    options = {"images": blobs(A.image_shape), "noise": 0.1 * A.norm, "effort": 0.3, "trials": 1}
    assert not wp.audit(method, **options).certificate_violated
    vars(method)["certificate"] = replace(method.certificate, gain=2.7)
    audit = wp.audit(method, **options)
    assert audit.certificate_violated and "false" in audit.verdict


@pytest.mark.slow
@pytest.mark.parametrize("boundary", ["periodic", "reflect", "open"])
@pytest.mark.parametrize("gain", [0.8, 1, 2, 8])
def test_max_gain_holds_for_deblurring(boundary, gain):
    psf = wp.gaussian_psf(1.3, 11)
    A = wp.Blur(psf, (48, 48), boundary)
    y = A(photo(48)) + 0.01 * random(A.data_shape)
    result = wp.deblur(y, psf, boundary=boundary, max_gain=gain)
    assert result.certificate.gain <= gain * (1 + 1e-12)
    assert (
        wp.audit(result.method, data=y, noise=0.05, trials=1, effort=0.2).gain.worst < gain * 1.005
    )
    assert result.image.mean() == pytest.approx(y.mean(), rel=0.01)
    if gain > 1:
        assert psnr(result.image, A.frame(photo(48))) > psnr(y, A.frame(photo(48))) + 1.5


def test_a_cap_leaves_constants_alone():
    A = wp.Blur(random((4, 5)) ** 2, (20, 20), "open")
    assert (
        error(variational(A, "tv", 0.1, max_gain=1.5)(A(np.ones((20, 20)))), np.ones((17, 16)))
        < 1e-3
    )


def test_settings_cannot_change_under_a_certificate():
    with pytest.raises(AttributeError, match="certificate"):
        wp.Tikhonov(OPERATORS["periodic"](), 0.1).weight = 1e-4


def test_a_batch_claims_only_what_all_its_items_prove():
    A = wp.Blur(wp.gaussian_psf(1.3), (48, 48), "periodic")
    y = np.stack([A(photo(48)) + noise * random((48, 48)) for noise in (0.003, 0.2)])
    result = wp.deblur(y, A.psf, boundary="periodic", max_gain=2)
    assert [type(part) for part in result.method.parts] == [wp.LinearFilter, wp.Variational]
    assert result.certificate.measured_gain is None


def test_printed_bounds_round_up():
    assert [round_up(bound) for bound in (6.25, 6.25001, 123401, 2 + 1e-15)] == [
        "6.25",
        "6.251",
        "1.235e+05",
        "2",
    ]
