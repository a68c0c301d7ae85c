import numpy as np
import pytest
import torch
from scipy.sparse.linalg import lsqr
from support import OPERATORS, matrix, measured, random

import wellposed as wp
from wellposed.methods.network import Front
from wellposed.networks.certified import Certified, Nonexpansive
from wellposed.operators.fourier import squared_norm_bound


def dense_gain(method):
    A = method.operator
    return A.norm * np.linalg.norm(matrix(method, A.data_shape), 2)


def test_the_bound_on_an_operators_norm_is_one(A):
    true = np.linalg.norm(matrix(A, A.image_shape), 2)
    assert true <= A.norm_bound * (1 + 1e-9) and (A.norm_bound < 1.15 * true or A.complex_data)


@pytest.mark.parametrize("name", ["landweber:7", "chebyshev:1", "chebyshev:9", "capped:3"])
def test_linear_stabilizers_keep_their_bounds(A, name):
    method = wp.stabilizer(name, A)
    if A.complex_data:  # nothing bounds a custom operator's norm, and only Tikhonov needs no bound
        assert (method.certificate is not None) == (name == "capped:3")
        return
    assert dense_gain(method) <= method.certificate.gain * (1 + 1e-6)
    assert name != "capped:3" or method.certificate.gain <= 3


def test_the_bound_is_tight_where_singular_values_are_dense():
    method = wp.stabilizer("chebyshev:10", wp.Blur(wp.gaussian_psf(1.3), (24, 24), "periodic"))
    assert dense_gain(method) == pytest.approx(method.certificate.gain, rel=0.01)


def test_cgls_is_lsqr_and_has_no_proof():
    A = OPERATORS["parallel"]()
    method, y = wp.stabilizer("cgls:3:0.01", A), measured(A)
    expected = lsqr(matrix(A, A.image_shape), y.ravel(), damp=0.1 * A.norm, iter_lim=3)[0]
    assert np.allclose(method(y).ravel(), expected) and method.certificate is None


@pytest.mark.parametrize("name", ["magic:3", "cgls", "cgls:0", "landweber:2.5", "capped:-1"])
def test_bad_names(name):
    with pytest.raises(wp.InputError):
        wp.stabilizer(name, wp.Identity((4, 4)))


def test_a_filter_banks_bound_holds_between_its_samples():
    filters = torch.from_numpy(random((2, 5, 5)))
    true = torch.fft.fft2(filters, (1000, 1000)).abs().square().sum(0).max()
    assert true <= squared_norm_bound(filters, 24) and squared_norm_bound(filters) < 1.02 * true


@pytest.mark.parametrize("name", ["periodic", "open", "parallel", "identity"])
@pytest.mark.parametrize("seed", range(2))
def test_a_certified_network_keeps_its_gain_whatever_its_weights(name, seed):
    torch.manual_seed(seed)
    A, network = (
        OPERATORS[name](),
        Certified(3, iterations=4, size=3).double().requires_grad_(False),
    )
    for parameter in network.parameters():
        parameter += torch.randn_like(parameter)
    method = wp.Network(A, network.eval(), 0.5, {}, Front("stabilizer", "capped:3"))
    jacobian = torch.autograd.functional.jacobian(method, torch.from_numpy(0.01 * measured(A)))
    assert 0.5 < A.norm * torch.linalg.matrix_norm(jacobian.flatten(0, 1).flatten(1), 2) <= 3.0001
    assert method.certificate.gain == 3


def test_a_layer_never_expands():
    layer, x = Nonexpansive(5).double(), torch.from_numpy(1e-4 * random((1, 1, 14, 14)))
    layer.taps.data += 0.3 * torch.randn_like(layer.taps)
    values = torch.linalg.eigvalsh(torch.autograd.functional.jacobian(layer, x).view(196, 196))
    assert -1 <= values.min() < -0.5 and values.max() <= 1 + 1e-9
