"""What every operator promises."""

import json

import numpy as np
import pytest
import torch
from support import error, matrix, random, real

import wellposed as wp


@pytest.fixture
def A(any_operator):
    return any_operator


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_adjoint_is_exact(A, dtype, bound):
    assert wp.dot_test(A, dtype) < bound


def test_adjoint_is_the_dense_transpose(A):
    y = A(random(A.image_shape))
    assert error(A.T(y).ravel(), matrix(A, A.image_shape).T @ real(y)) < 1e-12


def test_norm_is_the_largest_singular_value(A):
    assert A.norm == pytest.approx(np.linalg.norm(matrix(A, A.image_shape), 2), rel=1e-3)


def test_batches_kinds_and_precisions_are_kept(A):
    x = random((2, 3, *A.image_shape)).astype(np.float32)
    before, y = x.copy(), A(x)
    assert y.shape == (2, 3, *A.data_shape)
    assert y.real.dtype == A.T(y).dtype == np.float32
    assert error(y[1, 2], A(x[1, 2])) < 1e-6
    assert error(A(torch.from_numpy(x)).numpy(), y) == 0
    assert error(A(x[..., ::-1].astype(">f8")[..., ::-1]), y) < 1e-5
    assert np.array_equal(x, before)


def test_derivatives_of_second_order(A):
    x = torch.from_numpy(random(A.image_shape)).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: A.T(A(x.sin())).square(), x, fast_mode=True)
    assert torch.autograd.gradcheck(A, x, fast_mode=True)


def test_description_is_json(A):
    assert json.loads(json.dumps(A.describe()))["image_shape"] == list(A.image_shape)


def test_wrong_shape_is_named(A):
    with pytest.raises(wp.InputError, match=r"\(5, 5\)"):
        A(np.zeros((5, 5)))


def test_custom_operator_with_a_float64_matrix_serves_float32():
    M = torch.from_numpy(random((7, 12)))
    A = wp.CustomOperator(lambda x: M @ x.flatten(), (3, 4))
    assert error(A.T(np.ones(7, "f4")).ravel(), M.sum(0)) < 1e-6


@pytest.mark.parametrize(
    ("forward", "adjoint"),
    [
        (torch.tanh, None),
        (torch.relu, None),
        (lambda x: x + 1, None),
        (lambda x: x.roll(1, 0), lambda y: y),
    ],
)
def test_custom_operator_must_be_linear_with_an_exact_adjoint(forward, adjoint):
    with pytest.raises(wp.InputError, match="not linear"):
        wp.CustomOperator(forward, (6, 5), adjoint=adjoint)


def test_torch_func_transforms(A):
    x, y = torch.rand(3, *A.image_shape), A(torch.rand(A.image_shape))
    gradient = torch.func.grad(lambda x: (A(x) * y.conj()).real.sum())(x[0])
    assert error(gradient, A.T(y)) < 1e-5
    assert error(torch.vmap(A, in_dims=1)(x.transpose(0, 1)), A(x)) < 1e-6
    assert error(torch.func.jvp(A, (x[0],), (x[1],))[1], A(x[1])) < 1e-6


def test_an_operator_cannot_be_changed(A):
    for name in ("image_shape", "center", "psf", "weights"):
        if hasattr(A, name):
            with pytest.raises(AttributeError, match="fixed"):
                setattr(A, name, 1)
    if hasattr(A, "degrees"):
        with pytest.raises(ValueError, match="read-only"):
            A.degrees[0] = 1


def test_the_least_singular_value_is_a_lower_bound(A):
    weighted = wp.Weighted(A, 1.5 + np.tanh(random(A.data_shape)))
    for B in (A, weighted):
        K = matrix(B, B.image_shape) / B.norm
        assert B.least_singular_value**2 <= np.linalg.eigvalsh(K.T @ K)[0] + 1e-12
        assert (B.least_singular_value > 0) == A.circulant


def test_complex_weights_are_refused(A):
    with pytest.raises(wp.InputError, match="weights are real"):
        wp.Weighted(A, np.exp(1j * random(A.data_shape)))
