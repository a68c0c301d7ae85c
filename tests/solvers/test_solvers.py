"""Solvers and variational methods against dense linear algebra."""

import numpy as np
import pytest
import torch
from scipy import optimize
from scipy.sparse.linalg import lsqr
from support import OPERATORS, difference_matrix, error, matrix, measured, random, real

import wellposed as wp
from wellposed.solvers import Stop, cg, cgls

TIGHT = 1e-9


def stacked(A, y, L, weight):
    """The least-squares form of a quadratic objective."""
    K = np.vstack([matrix(A, A.image_shape) / A.norm, weight**0.5 * L])
    return K, np.concatenate([real(y) / A.norm, np.zeros(len(L))])


def ridge():
    prior = wp.Ridge(8, 3).requires_grad_(False)
    prior.log_heights += 2
    return prior


@pytest.mark.parametrize(("tolerance", "bound"), [(None, 1e-3), (TIGHT, 1e-7)])
def test_tikhonov(A, tolerance, bound):
    y = measured(A)
    expected = np.linalg.lstsq(*stacked(A, y, np.eye(154), 0.01))[0]
    assert error(wp.Tikhonov(A, 0.01, tolerance=tolerance)(y).ravel(), expected) < bound


def test_differences(A):
    y = measured(A)
    expected = np.linalg.lstsq(*stacked(A, y, difference_matrix(A.image_shape), 0.01))[0]
    method = wp.Variational(A, wp.SquaredDifferences(), 0.01, tolerance=TIGHT)
    assert error(method(y).ravel(), expected) < 1e-6


def test_periodic_blur_is_solved_without_iterating():
    A = OPERATORS["periodic"]()
    y, eye = measured(A), np.eye(154).reshape(154, 11, 14)
    L = np.vstack([(np.roll(eye, 1, axis) - eye).reshape(154, 154).T for axis in (1, 2)])
    solution = wp.Tikhonov(A, 0.01, penalty="differences").solve(torch.from_numpy(y)[None, None])
    assert solution.iterations == 0
    assert error(solution.x.ravel(), np.linalg.lstsq(*stacked(A, y, L, 0.01))[0]) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(("tolerance", "bound"), [(None, 1e-2), (TIGHT, 1e-6)])
def test_nonnegative_tikhonov_is_nnls(A, tolerance, bound):
    y = measured(A)
    expected = optimize.nnls(*stacked(A, y, np.eye(154), 0.01))[0]
    x = wp.Tikhonov(A, 0.01, nonnegative=True, tolerance=tolerance)(y)
    assert (expected == 0).any() and x.min() == 0
    assert error(x.ravel(), expected) < bound


@pytest.mark.slow
@pytest.mark.parametrize("nonnegative", [False, True])
def test_ridge_and_tv_reach_scipys_minimum(A, nonnegative):
    y, D = measured(A), torch.from_numpy(difference_matrix(A.image_shape))
    K, b = (torch.from_numpy(a) for a in stacked(A, y, np.eye(154), 0))
    prior = ridge()
    cases = [
        (prior, 0.1, lambda x: 0.01 * prior(x.view(1, 1, 11, 14) / 0.1)[0], 1e-4),
        (
            wp.TotalVariation(),
            1,
            lambda x: ((D @ x).view(2, -1).square().sum(0) + 1e-7).sqrt().sum(),
            5e-3,
        ),
    ]
    for R, scale, penalty, bound in cases:

        def objective(values, penalty=penalty):
            x = torch.tensor(values, requires_grad=True)
            value = (K @ x - b).square().sum() / 2 + 0.02 * penalty(x)
            return value.item(), torch.autograd.grad(value, x)[0].numpy()

        x = wp.Variational(A, R, 0.02, scale=scale, nonnegative=nonnegative, tolerance=2e-6)(
            y
        ).ravel()
        limits = [(0 if nonnegative else None, None)] * 154
        options = {"ftol": 0, "gtol": 1e-7, "maxiter": 600}
        best = optimize.minimize(objective, x + 0.01, jac=True, bounds=limits, options=options)
        assert error(x, best.x) < 10 * bound
        assert objective(x)[0] < best.fun * (1 + bound)


def test_cgls_steps_are_lsqrs():
    A = OPERATORS["fan"]()
    y = measured(A)
    expected = lsqr(matrix(A, A.image_shape), y.ravel(), damp=0.5, iter_lim=3, atol=0, btol=0)[0]
    solution = cgls(A, torch.from_numpy(y)[None, None], Stop(0, 3), damping=0.25)
    assert error(solution.x.ravel(), expected) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("R", [wp.SquaredNorm(), ridge(), wp.TotalVariation()], ids=str)
@pytest.mark.parametrize("name", ["periodic", "parallel", "fourier"])
def test_implicit_derivative_matches_finite_differences(name, R, nonnegative):
    A = OPERATORS[name]()
    method = wp.Variational(
        A, R, 0.01, scale=0.3, nonnegative=nonnegative, max_gain=5, tolerance=TIGHT
    )
    y, v = torch.from_numpy(measured(A)).requires_grad_(), torch.from_numpy(random(A.image_shape))
    (gradient,) = torch.autograd.grad((method(y) * v).sum(), y)
    with torch.no_grad():
        step = 1e-5 * gradient / gradient.norm()
        slope = ((method(y + step) - method(y - step)) * v).sum() / 2e-5
    assert float(slope) == pytest.approx(float(gradient.norm()), rel=0.01)


def test_derivative_in_the_priors_parameters():
    A, prior = OPERATORS["open"](), ridge().double().requires_grad_()
    method, y = (
        wp.Variational(A, prior, 0.1, scale=0.2, tolerance=TIGHT),
        torch.from_numpy(measured(A)),
    )
    before = method(y).square().sum()
    (gradient,) = torch.autograd.grad(before, prior.taps)
    with torch.no_grad():
        prior.taps += 1e-4 * gradient / gradient.norm()
        slope = (method(y).square().sum() - before) / 1e-4
    assert float(slope) == pytest.approx(float(gradient.norm()), rel=0.01)


@pytest.mark.parametrize("R", [wp.SquaredDifferences(), ridge(), wp.TotalVariation()], ids=str)
def test_each_item_of_a_batch_is_solved_as_if_alone(R):
    A = OPERATORS["reflect"]()
    y = np.stack([measured(A), 3 * measured(A, 0.3, seed=1), np.zeros(A.data_shape)])
    method = wp.Variational(A, R, 0.02, nonnegative=True)
    together = method(y)
    assert not together[2].any()
    assert all(error(together[i], method(y[i])) < 1e-3 for i in (0, 1))


def test_running_out_of_iterations_is_reported():
    A = OPERATORS["fan"]()
    with pytest.warns(wp.ConvergenceWarning, match="after 2 iterations") as caught:
        wp.Variational(A, ridge(), 0.01, iterations=2)(measured(A))
    assert caught[0].filename == __file__


def test_a_regularizer_needs_only_its_value():
    class Mine(wp.Regularizer):
        def forward(self, x):
            return x.square().sum((1, 2, 3)) / 2

    A = OPERATORS["parallel"]()
    method = wp.Variational(A, Mine(), 0.01)
    assert error(method(measured(A)), wp.Tikhonov(A, 0.01)(measured(A))) < 0.01
    assert method.certificate is None


def test_cg_stops_at_negative_curvature():
    h, b = torch.tensor([[1.0, 2, 4], [1, 2, -1e-3]]), torch.ones(2, 3)
    solution = cg(lambda v: h * v, b, Stop(1e-5, 50), indefinite=True)
    assert torch.allclose(solution.x[0], 1 / h[0]) and solution.iterations.max() == 3
    assert solution.x[1].sum() > 0  # still a direction of descent, unlike the exact solution


@pytest.mark.parametrize("make", [wp.SquaredDifferences, wp.TotalVariation])
def test_a_floor_and_a_shading_match_a_general_solver(make):
    shape = (5, 6)
    y, floor, shading = random(shape), 0.3 * random(shape, 1), np.exp(0.5 * random(shape, 2))
    D, q = difference_matrix(shape), shading.ravel()

    def objective(x):
        squares = np.square(D @ x).reshape(2, -1).sum(0)
        prior = squares / 2 if make is wp.SquaredDifferences else np.sqrt(squares + 1e-12)
        return np.sum((x - y.ravel()) ** 2) / 2 + 0.1 * q @ prior

    bounds = [(low, None) for low in floor.ravel()]
    expected = optimize.minimize(
        objective, floor.ravel() + 1, method="SLSQP", bounds=bounds, tol=1e-12
    ).x
    R, above = (
        make().shaded(torch.from_numpy(shading)[None, None]),
        torch.from_numpy(floor)[None, None],
    )
    method = wp.Variational(
        wp.Identity(shape), R, 0.1, nonnegative=True, above=above, tolerance=1e-8
    )
    solution = method.solve(torch.from_numpy(y)[None, None], with_slack=True)
    x = solution.x.numpy().ravel()
    assert (x >= floor.ravel()).all() and (x == floor.ravel()).sum() > 5
    assert np.abs(x - expected).max() < 2e-3 and solution.slack < 1e-2
