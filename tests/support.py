"""Small problems, and oracles that share no code with the library."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data, transform

import wellposed as wp

PSF = np.random.default_rng(0).random((4, 3)) / 6  # even, lopsided, and not of unit sum
DEGREES = np.array([0, 45, 90, 135, 180, 270, 17.3, -61, 101.5, 200.2, 333])
SHAPE = (11, 14)


def _masked_fourier(x):
    return torch.fft.fft2(x, norm="ortho").flatten()[::2]


OPERATORS = {
    "identity": lambda: wp.Identity(SHAPE),
    "periodic": lambda: wp.Blur(PSF, SHAPE, "periodic"),
    "reflect": lambda: wp.Blur(PSF, SHAPE, "reflect"),
    "open": lambda: wp.Blur(PSF, SHAPE, "open"),
    "parallel": lambda: wp.ParallelBeam(
        SHAPE, DEGREES, 17, bin_width=0.6, pixel_size=0.5, center=7.3
    ),
    "fan": lambda: wp.FanBeam(SHAPE, DEGREES, 19, 30, 45, bin_width=1.4, center=9.6),
    "masked": lambda: wp.Weighted(wp.Blur(PSF, SHAPE, "reflect"), random(SHAPE) > -0.5),
    "fourier": lambda: wp.CustomOperator(_masked_fourier, SHAPE),
}


def cone_beam(tilt=3):
    detector = {"bin_width": 1.4, "center": 5.6, "center_row": 2.2, "tilt": tilt}
    return wp.ConeBeam((4, 6, 7), DEGREES, (7, 11), 20, 30, **detector)


def real_file(name):
    """A path in the folder that `make test DATA=...` names. Without it, the test is skipped."""
    if not (path := Path(os.environ.get("WELLPOSED_DATA", "data"), name).absolute()).exists():
        pytest.skip(f"there is no {name}")
    return path


def random(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def real(y):
    """Data as a flat real vector."""
    y = np.asarray(y).ravel()
    return np.concatenate([y.real, y.imag]) if np.iscomplexobj(y) else y


def matrix(function, shape):
    """The dense matrix of a linear function of batches."""
    size = int(np.prod(shape))
    return np.stack([real(column) for column in function(np.eye(size).reshape(size, *shape))], 1)


def difference_matrix(shape):
    """Forward differences, down then across, with zero rows at the far edges."""
    down, across = (np.vstack([np.diff(np.eye(n), axis=0), np.zeros(n)]) for n in shape)
    return np.vstack([np.kron(down, np.eye(shape[1])), np.kron(np.eye(shape[0]), across)])


def blobs(shape, seed=0):
    """A non-negative image with zeros in it."""
    smooth = ndimage.gaussian_filter(random(shape, seed), 1.5)
    return np.maximum(smooth, 0) / smooth.max()


def measured(A, noise=0.03, seed=0):
    y = A(blobs(A.image_shape, seed))
    return y + noise * A.norm * random(y.shape, seed + 100)


def photo(size=96):
    return transform.resize(data.camera()[60:316, 140:396], (size, size), anti_aliasing=True)


def phantom(size=64):
    return transform.resize(data.shepp_logan_phantom(), (size, size), anti_aliasing=True)


def psnr(image, truth):
    return -10 * np.log10(np.mean((np.asarray(image) - truth) ** 2))


def error(a, b):
    return np.linalg.norm(np.asarray(a) - np.asarray(b)) / np.linalg.norm(np.asarray(b))


def ellipse(size, pixel_size=1.0):
    """An off-center ellipse of density 1, as an image and as (center, half-axes) in (x, y)."""
    center, axes = (
        np.array([0.12, -0.08]) * size * pixel_size,
        np.array([0.3, 0.2]) * size * pixel_size,
    )
    fine = (np.arange(4 * size) - (4 * size - 1) / 2) * pixel_size / 4
    inside = ((fine - center[0]) / axes[0]) ** 2 + ((-fine[:, None] - center[1]) / axes[1]) ** 2 < 1
    return transform.downscale_local_mean(inside.astype(float), 4), (center, axes)


def chords(shape, A):
    """The exact line integrals of that ellipse, from ASTRA's published geometry."""
    center, axes = shape
    theta, u = np.deg2rad(A.degrees)[:, None], (np.arange(A.bins) - A.center) * A.bin_width
    along, ray = (
        np.stack(v, -1) for v in ([np.cos(theta), np.sin(theta)], [-np.sin(theta), np.cos(theta)])
    )
    point, direction = u[:, None] * along, ray
    if isinstance(A, wp.FanBeam):
        point, direction = -A.source_to_axis * ray, A.source_to_detector * ray + u[:, None] * along
    p, d = (
        (point - center) / axes,
        direction / np.linalg.norm(direction, axis=-1, keepdims=True) / axes,
    )
    a, b, c = (d * d).sum(-1), (p * d).sum(-1), (p * p).sum(-1) - 1
    return 2 * np.sqrt(np.maximum(b * b - a * c, 0)) / a


def in_a_new_process(function, **environment):
    """What a test module's function returns, if it changes its process or may end it."""
    file = inspect.getfile(function)
    paths = [environment.pop("PYTHONPATH", ""), Path(__file__).parent, Path(file).parent]
    environment["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    call = f"{Path(file).stem}.{function.__name__}()"
    code = f"import json, {Path(file).stem}; print(json.dumps({call}, default=float))"
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
