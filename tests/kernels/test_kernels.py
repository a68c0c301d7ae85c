import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import random

import wellposed as wp
from wellposed.kernels.plain import PlainProjector
from wellposed.kernels.rays import Projector
from wellposed.networks.certified import Nonexpansive
from wellposed.operators.pixel_driven import PixelDriven

angles = st.lists(
    st.sampled_from([0.0, 45, 90, 135, 180, 270]) | st.floats(-400, 400), min_size=1, max_size=3
)


@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 70)),
    degrees=angles,
    bins=st.integers(1, 90),
    bin_width=st.sampled_from([0.3, 1, 2.7]),
    center=st.none() | st.floats(-200, 200),
    fan=st.booleans(),
)
def test_tuned_projectors_equal_the_plain_one(shape, degrees, bins, bin_width, center, fan):
    beam, distances = (wp.FanBeam, (90, 120)) if fan else (wp.ParallelBeam, ())
    A = beam(shape, degrees, bins, *distances, bin_width=bin_width, center=center)
    plain = Projector(A.rays(), PlainProjector)
    x, y = (torch.from_numpy(random((3, *s))) for s in (A.image_shape, A.data_shape))
    for dtype, tolerance in [(torch.float64, 1e-5), (torch.float32, 2e-4)]:
        assert (A(x.to(dtype)) - plain.forward(x)).abs().max() < tolerance
        assert (A.T(y.to(dtype)) - plain.adjoint(y)).abs().max() < tolerance


def test_backprojection_for_fbp_has_an_exact_transpose():
    A = wp.FanBeam((21, 17), np.arange(0, 360, 20), 15, 40, 60, center=5.5)
    assert wp.dot_test(PixelDriven(A), torch.float64) < 1e-12


@pytest.mark.parametrize(("size", "shape"), [(5, (53, 37)), (2, (2, 3)), (15, (50, 64))])
def test_a_certified_layer_is_the_same_without_gradients(size, shape):
    layer, x = Nonexpansive(size), torch.from_numpy(random((2, 1, *shape))) / 1000
    expected = layer(x)
    with torch.no_grad():
        assert (layer(x) - expected).abs().max() < 1e-15 < 1e-5 < (x - expected).abs().max()


@pytest.mark.slow
def test_kernels_are_cached_when_the_install_cannot_be_written(tmp_path):
    package = tmp_path / "site/wellposed"
    shutil.copytree(Path(wp.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "kernels/cpu/__pycache__").touch()  # blocks root as well
    home = {
        "PYTHONPATH": str(package.parent),
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
    }
    code = "import numpy, wellposed; wellposed.FanBeam((4, 4), [0], 4, 9, 9)(numpy.ones((4, 4)))"
    subprocess.run([sys.executable, "-c", code], env=os.environ | home, check=True)
    assert list(tmp_path.rglob("march*.nbi"))
