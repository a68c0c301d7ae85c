import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal
from support import error, random

import wellposed as wp

shapes = st.tuples(st.integers(1, 9), st.integers(1, 9))


@given(shapes, shapes)
def test_blur_is_scipys_convolution(psf_shape, extra):
    psf, x = random(psf_shape), random(np.add(psf_shape, extra) - 1, seed=1)
    for boundary, mode in [("periodic", "wrap"), ("reflect", "reflect")]:
        assert (
            error(wp.Blur(psf, x.shape, boundary)(x), ndimage.convolve(x, psf, mode=mode)) < 1e-10
        )
    assert error(wp.Blur(psf, x.shape, "open")(x), signal.convolve2d(x, psf, "valid")) < 1e-10


@pytest.mark.parametrize("boundary", ["periodic", "reflect"])
def test_psf_larger_than_the_image(boundary):
    A = wp.Blur(wp.gaussian_psf(3), (5, 7), boundary)
    assert np.allclose(A(np.ones((5, 7))), 1)
    assert wp.dot_test(A) < 1e-5


def test_a_point_psf_returns_the_frame():
    psf = np.zeros((4, 6))
    psf[2, 3] = 1
    A, x = wp.Blur(psf, (9, 9), "open"), random((9, 9))
    assert np.allclose(A(x), A.frame(x))
