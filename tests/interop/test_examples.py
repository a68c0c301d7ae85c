"""The examples assert their own results, against the real libraries."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from skimage import transform
from support import blobs, error, matrix, random

import wellposed as wp

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.stem)
def test_example(script, capsys):
    peer = script.stem.removeprefix("with_")
    if peer in ("astra", "deepinv") and not find_spec(peer):
        pytest.skip(f"{peer} is not installed")
    runpy.run_path(str(script))
    assert capsys.readouterr().out


def test_scipy_gets_the_same_matrix(A):
    M, dense = wp.interop.to_scipy(A), matrix(A, A.image_shape)
    ours = M @ np.eye(M.shape[1])
    assert np.allclose(ours.T @ ours, dense.T @ dense)
    assert np.allclose(M.T @ (y := random(M.shape[0])), ours.T @ y)
    assert np.allclose(M @ (x := random(M.shape[1]) + 1j * random(M.shape[1], 1)), ours @ x)


def test_scipy_and_complex_images():
    dense, x = random((7, 12)) + 1j * random((7, 12), 1), random((3, 4)) * (1 + 2j)
    A = wp.interop.from_scipy(dense, (3, 4), complex=True)
    assert np.allclose(A(x), dense @ x.ravel())
    assert np.allclose(wp.interop.to_scipy(A) @ x.ravel().view(float), A(x).view(float))


@pytest.mark.parametrize("circle", [True, False])
@pytest.mark.parametrize("shape", [(32, 32), (33, 33), (35, 35), (33, 32), (32, 35), (36, 33)])
def test_radon_is_matched_to_the_pixel(shape, circle):
    x, theta = np.pad(blobs(np.subtract(shape, 16)), 8), [0, 30, 90, 140]
    sinogram = transform.radon(x, theta, circle)
    assert error(wp.interop.from_radon(x.shape, theta, len(sinogram))(x), sinogram.T) < 0.02


def test_an_astra_window_off_the_axis():
    astra = pytest.importorskip("astra")
    volume, x = astra.create_vol_geom(20, 30, -5, 10, -3, 7), blobs((20, 30)).astype("f4")
    rays = astra.geom_postalignment(astra.create_proj_geom("parallel", 0.7, 40, np.arange(7.0)), 2)
    theirs = astra.OpTomo(astra.create_projector("linear", rays, volume)).FP(x)
    assert error(wp.interop.from_astra(rays, volume)(x), theirs) < 1e-3
    with pytest.raises(wp.InputError, match="parallel3d"):
        wp.interop.from_astra({"type": "parallel3d"}, volume)
