import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import error, random

import wellposed as wp
from wellposed.regularizers.in_planes import InPlanes, Term

REGULARIZERS = [
    wp.SquaredNorm(),
    wp.SquaredDifferences(),
    wp.SquaredDifferences(True),
    wp.Ridge(8, 3),
    wp.TotalVariation(),
]


@given(
    shape=st.tuples(
        st.integers(1, 2), st.sampled_from([1, 3]), st.integers(1, 50), st.integers(1, 40)
    ),
    size=st.sampled_from([3, 5, 9, 15]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_fused_ridge_derivatives_equal_autograds(shape, size, dtype):
    ridge = wp.Ridge(8, size).requires_grad_(False)
    ridge.log_heights += torch.tensor([0.5, -1])
    x, v = (torch.from_numpy(random(shape, seed)) for seed in (0, 1))
    gradient, product = torch.autograd.functional.vjp(
        lambda x: torch.autograd.grad(ridge(x).sum(), x, create_graph=True)[0], x, v
    )
    tolerance = 1e-12 if dtype == torch.float64 else 1e-5
    assert (ridge.gradient(x.to(dtype)) - gradient).abs().max() < tolerance
    assert (ridge.hessian(x.to(dtype))(v.to(dtype)) - product).abs().max() < tolerance


@pytest.mark.parametrize("R", REGULARIZERS[:-1], ids=str)
def test_gradient_is_the_slope_of_the_value(R):
    x, v = (torch.from_numpy(random((2, 3, 7, 9), seed)) for seed in (0, 1))
    with torch.no_grad():
        slope = (R(x + 1e-6 * v) - R(x - 1e-6 * v)) / 2e-6
        assert error((R.gradient(x) * v).sum((1, 2, 3)), slope) < 1e-6


@pytest.mark.parametrize("R", REGULARIZERS, ids=str)
def test_convexity(R):
    a, b = (torch.from_numpy(random((200, 1, 3, 3), seed)) for seed in (0, 1))
    assert (R((a + b) / 2) <= (R(a) + R(b)) / 2).all()


@pytest.mark.parametrize("parent", [wp.TotalVariation, wp.SquaredDifferences, wp.Ridge])
def test_a_subclass_cannot_keep_shortcuts_for_another_value(parent):
    def times(factor):
        return type("Scaled", (parent,), {"forward": lambda R, x: factor * parent.forward(R, x)})()

    wp.Variational(wp.Identity((8, 8)), times(1), 0.1)
    with pytest.raises(wp.InputError, match="Scaled has its own forward"):
        wp.Variational(wp.Identity((8, 8)), times(3), 0.1)


def _in_planes(ridge):
    colors = torch.linalg.qr(torch.from_numpy(random((3, 3)))).Q
    return InPlanes(colors, [Term(ridge, 1, 1), Term(ridge, 2, 0.5), Term(ridge, 0.3, 3)])


@pytest.mark.parametrize("convex", [True, False])
@pytest.mark.parametrize("wrap", [lambda ridge: ridge, _in_planes])
@pytest.mark.parametrize("items", [1, 2])
def test_a_ridge_that_follows_the_noise_has_its_values_derivatives(convex, wrap, items):
    ridge = wp.Ridge(8, 3, levels=2, convex=convex).double().requires_grad_(False)
    x, v = torch.from_numpy(random((2, 2, 3, 9, 21)))
    shading, bands = (torch.from_numpy(random(s, 1)).exp() for s in [(items, 3, 9, 21), (6, 6)])
    R = wrap(ridge.for_spectrum(bands)).shaded(shading)
    ready, leaf = R.prepared(x), x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(R(leaf).sum(), leaf, create_graph=True)
    assert torch.allclose(ready.gradient(x), gradient)
    assert torch.allclose(ready.hessian(x)(v), torch.autograd.grad(gradient, leaf, v)[0])


def test_even_shading_is_a_change_of_scale():
    ridge, x = wp.Ridge(8, 3, levels=2), torch.from_numpy(random((1, 1, 8, 8))).float()
    assert torch.allclose(ridge.shaded(torch.full_like(x, 3))(x), 9 * ridge(x / 3))
