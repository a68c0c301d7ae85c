"""The cone beam and FDK, against exact balls, the fan beam and plain PyTorch."""

import numpy as np
import pytest
import torch
from cones import projections, voxels
from support import DEGREES, OPERATORS, blobs, cone_beam, error, matrix, random

import wellposed as wp
from wellposed.kernels import plain_cones
from wellposed.kernels.cpu import cone
from wellposed.methods.tempered import Tempered
from wellposed.operators import VolumeBeam, fdk
from wellposed.regularizers.total_variation import rounded_total_variation

DISTANCES = (150, 300)


@pytest.mark.parametrize(
    ("pitch", "center", "row", "tilt"),
    [((2, 2), None, None, 0), ((1.5, 2.4), 55.3, 48.8, 0), ((2, 2), 51.1, 57.5, 4)],
)
def test_balls_cast_their_exact_shadows(pitch, center, row, tilt):
    detector = {"row_height": pitch[0], "bin_width": pitch[1], "center": center, "center_row": row}
    A = wp.ConeBeam((96, 96, 96), DEGREES, (112, 108), *DISTANCES, tilt=tilt, **detector)
    exact = projections(96, DEGREES, (112, 108), DISTANCES, pitch, center, row, tilt)
    assert error(A(voxels(A.image_shape, fine=2)), exact) < 0.015


def test_the_middle_row_is_the_fan():
    A = wp.ConeBeam((5, 11, 14), DEGREES, (9, 19), 30, 45, bin_width=1.4, center=9.6)
    x = random(A.image_shape)
    assert error(A(x)[:, 4], OPERATORS["fan"]()(x[2])) < 1e-8


def test_parallel_rows_are_the_slices_sinograms():
    plane, x = OPERATORS["parallel"](), random((3, 11, 14))
    assert error(VolumeBeam(plane, 3, 3, row_height=0.5)(x), plane(x).swapaxes(0, 1)) < 1e-8


@pytest.mark.parametrize("row_height", [0.5, 1.4, 4])
def test_the_kernels_agree_with_plain_pytorch(row_height, monkeypatch):
    monkeypatch.setattr(cone, "MOST_SLICES", 32)
    A = wp.ConeBeam(
        (37, 26, 51), DEGREES[:7], (45, 40), 60, 90, bin_width=1.4, row_height=row_height
    )
    x, y = (torch.from_numpy(random((2, *shape))) for shape in (A.image_shape, A.data_shape))
    tuned = A._projector(x)
    plain = plain_cones.PlainConeProjector(tuned.cone)
    assert error(tuned.forward(x), plain.forward(x)) < 1e-12
    assert error(tuned.adjoint(y), plain.adjoint(y)) < 1e-12
    one, other = torch.zeros_like(x), torch.zeros_like(x)
    cone.backproject(tuned.cone.pixel_map, tuned.cone.heights, y, one)
    plain_cones.backproject(tuned.cone.pixel_map, tuned.cone.heights, y, other)
    assert error(one, other) < 1e-12


@pytest.mark.parametrize(
    ("degrees", "bins", "center", "tilt"),
    [
        (np.arange(120) * 3, 56, None, 0),
        (np.arange(120) * -3, 56, 29.2, 3),
        (np.arange(70) * 3 + 20, 56, None, 0),
        (np.arange(120) * 3, 36, 8, 0),
    ],
    ids=["full", "tilted", "short", "offset"],
)
def test_fdk_gives_the_attenuation(degrees, bins, center, tilt, monkeypatch):
    monkeypatch.setattr(fdk, "PART", 50_000)
    A = wp.ConeBeam(
        (49, 48, 48), degrees, (56, bins), *DISTANCES, bin_width=2, center=center, tilt=tilt
    )
    x = wp.FBP(A)(projections(48, degrees, (56, bins), DISTANCES, (2, 2), center, tilt=tilt))
    truth = voxels(A.image_shape)
    assert np.abs(x[24, 27:36, 12:24].mean((0, 1)) - 1) < 0.01
    inside = np.hypot(*np.indices((48, 48)) - 23.5) < 22
    assert error(x[:, inside], truth[:, inside]) < 0.13


@pytest.mark.parametrize("tilt", [0, 3, -20])
def test_the_norm_has_a_proved_bound(tilt):
    A = cone_beam(tilt)
    assert 1 <= A.norm_bound / np.linalg.norm(matrix(A, A.image_shape), 2) < 2.5


def test_fdk_keeps_its_certificate_and_has_its_transpose():
    A = cone_beam()
    method = wp.FBP(A)
    K = matrix(method, A.data_shape)
    assert 1 <= method.certificate.gain / (A.norm * np.linalg.norm(K, 2)) < 7
    y, v = torch.zeros(A.data_shape).double().requires_grad_(), random(A.image_shape)
    (method(y) * torch.from_numpy(v)).sum().backward()
    assert error(y.grad.ravel(), K.T @ v.ravel()) < 1e-12


@pytest.mark.parametrize("tilt", [0, 5])
def test_a_slab_holds_all_that_its_rows_see(tilt):
    A = wp.ConeBeam(
        (40, 16, 16), DEGREES, (44, 26), 40, 60, bin_width=1.5, center_row=20, tilt=tilt
    )
    x, kept = 1 + blobs(A.image_shape), range(29, 32)
    rows = A.rows_seeing(kept)
    x_kept = np.zeros_like(x)
    x_kept[kept] = x[kept]
    assert A(x_kept)[:, rows].sum() > 0.999 * A(x_kept).sum() and len(rows) < 22
    seen = A.slices_seen(rows)
    part = A.part(seen, rows)(np.pad(x, ((0, 20), (0, 0), (0, 0)))[seen])
    assert error(part, A(x)[:, rows]) < 0.02


def test_the_tempered_solution_is_that_of_dense_algebra_and_keeps_its_gain():
    A = cone_beam()
    B = matrix(A, A.image_shape) / A.norm
    impulses = torch.eye(len(B), dtype=torch.float64).view(-1, 1, *A.data_shape)
    T = Tempered(A, 0.1, 20, 0).temper(impulses).flatten(1).numpy()
    strengths = np.linalg.eigvalsh(T)
    assert np.allclose(T, T.T) and 0 < strengths[0] < 0.11 and strengths[-1] < 1 + 1e-12
    exact, y = (
        np.linalg.solve(B.T @ T @ B + np.eye(B.shape[1]) / 40**2, B.T @ T),
        random(A.data_shape),
    )
    method = wp.Variational(A, rounded_total_variation(), 0, ceiling=0.1, max_gain=20, floor=1e-3)
    assert np.linalg.norm(exact, 2) <= method.certificate.gain == pytest.approx(20)
    assert np.linalg.norm(A.norm * method(y).ravel() - exact @ y.ravel()) <= 20 * 1e-3 / 2


def test_astras_cone_is_read():
    astra = pytest.importorskip("astra")
    theirs = astra.create_proj_geom("cone", 1.4, 1.1, 9, 19, np.deg2rad(DEGREES), 30, 15)
    shifted = astra.geom_postalignment(theirs, (2, -1))
    A = wp.interop.from_astra(shifted, astra.create_vol_geom(11, 14, 5))
    detector = {"bin_width": 1.4, "row_height": 1.1, "center": 7, "center_row": 5}
    B, x = (
        wp.ConeBeam((5, 11, 14), DEGREES + 1e-9, (9, 19), 30, 45, **detector),
        random((5, 11, 14)),
    )
    assert isinstance(A, wp.ConeBeam) and error(A(x), B(x)) < 0.02
