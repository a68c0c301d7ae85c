"""Stacks under a wide-field PSF, against direct convolution, the truth and Richardson-Lucy."""

from functools import cache

import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage, signal
from support import error, matrix, psnr, random, real_file

import wellposed as wp
from wellposed import spaces
from wellposed.instruments.microscope.survey import dropped_planes
from wellposed.methods import tiled
from wellposed.methods.tempered import Tempered
from wellposed.operators.blur import scene_shape
from wellposed.training import specimens

SPACING = (0.3, 0.13, 0.13)
SHAPE = (14, 36, 36)
OFFSET = 100
PSF = wp.microscope_psf(SPACING, 1.2, 0.52, 1.515, shape=(15, 25, 25))


def ball(shape, center, radius):
    places = (np.indices(shape).T - center) * np.divide(SPACING, SPACING[1])
    return radius >= np.linalg.norm(places, axis=-1).T


def seen(scene, psf=PSF, seed=0):
    light = signal.fftconvolve(scene, psf, "same").clip(0)
    return (OFFSET + np.random.default_rng(seed).poisson(light + 5)).astype("f4")


@cache
def cells():
    """A hollow ball and a solid one, their stack, and its result."""
    shell = ball(SHAPE, (7, 13, 13), 8) & ~ball(SHAPE, (7, 13, 13), 5)
    truth = 1500 * ndimage.gaussian_filter(shell + 1.0 * ball(SHAPE, (6, 27, 26), 4), 0.6)
    y = seen(truth)
    return truth + OFFSET + 5, y, wp.deblur(y, PSF, spacing=SPACING)


@pytest.mark.parametrize("in_slabs", [False, True])
@pytest.mark.parametrize(("size", "margin"), [((9, 14, 30), (2, 3, 1)), ((20, 3, 4), (0, 5, 0))])
def test_a_blur_with_narrow_margins_is_a_crop_of_a_convolution(size, margin, in_slabs, monkeypatch):
    monkeypatch.setattr(spaces, "SLAB", 50 if in_slabs else spaces.SLAB)
    psf = random(size)
    A = wp.Blur(psf, scene_shape((5, 8, 9), size, margin), "open", margin=margin)
    x = random(A.image_shape, 1)
    starts = (k // 2 + before for k, (before, _) in zip(size, A.margins, strict=True))
    window = tuple(slice(start, start + n) for start, n in zip(starts, (5, 8, 9), strict=True))
    assert error(A(x), signal.convolve(x, psf)[window]) < 1e-12
    assert wp.dot_test(A, torch.float64) < 1e-12


def test_the_tempered_solution_is_that_of_dense_algebra_and_keeps_its_gain():
    psf, margin = PSF[5:10, 8:17, 8:17], (1, 2, 1)
    A = wp.Blur(psf, scene_shape((3, 6, 7), psf.shape, margin), "open", margin=margin)
    impulses = torch.eye(126, dtype=torch.float64).view(126, 1, 3, 6, 7)
    T = Tempered(A, 0.02, 30, 0).temper(impulses).flatten(1).numpy()
    strengths = np.linalg.eigvalsh(T)
    assert np.allclose(T, T.T) and 0 < strengths[0] < 0.03 and strengths[-1] < 1 + 1e-12
    B = matrix(A, A.image_shape) / A.norm
    exact = np.linalg.solve(B.T @ T @ B + np.eye(B.shape[1]) / 60**2, B.T @ T)
    assert np.linalg.norm(exact, 2) <= 30
    ridge = wp.Ridge(4, 3, rank=3).requires_grad_(False)
    method, y = (
        wp.Variational(A, ridge, 0, ceiling=0.02, max_gain=30, floor=1e-3),
        random((3, 6, 7)),
    )
    distance = np.linalg.norm(A.norm * method(y).ravel() - exact @ y.ravel())
    assert method.certificate.gain == pytest.approx(30) and distance <= 30 * 1e-3 / 2


@pytest.mark.slow
def test_it_beats_richardson_lucy_at_its_best_on_a_part_of_a_sample():
    scene = 1000 * specimens.bodies(np.random.default_rng(0), (26, 52, 52), (2.3, 1, 1))
    window = spaces.middle(scene.shape, SHAPE)
    truth, y = scene[window] + OFFSET + 5, seen(scene)[window]
    result = wp.deblur(y, PSF, spacing=SPACING)
    x, best = np.full(SHAPE, y.mean()), -np.inf
    cover = signal.fftconvolve(np.ones(SHAPE), PSF[::-1], "same")
    for _ in range(300):
        ratio = (y - OFFSET) / (signal.fftconvolve(x, PSF, "same") + 5)
        x *= signal.fftconvolve(ratio, PSF[::-1], "same") / cover
        best = max(best, psnr(x + OFFSET + 5, truth))
    assert psnr(result.image, truth) > best + 1.5
    assert result.fits and result.misfit < 1.3 and result.certificate is not None


def test_photon_noise_and_the_background_are_found():
    truth, _, result = cells()
    assert result.background == pytest.approx(OFFSET + 5, abs=5)
    light = signal.fftconvolve(truth - OFFSET - 5, PSF, "same") + 5
    for where in (light < 20, light > 200):
        assert np.square(result.noise[where]).mean() == pytest.approx(light[where].mean(), rel=0.35)


@pytest.mark.slow
@pytest.mark.parametrize("planes", [slice(None), 7], ids=["stack", "picture"])
def test_a_given_background_that_is_too_high_is_noted(planes):
    y, psf = cells()[1][planes], PSF[planes]
    told = [wp.deblur(y, psf, background=level, method="tikhonov") for level in (OFFSET, 200)]
    assert ["too high" in " ".join(each.notes) for each in told] == [False, True]


def test_the_solver_starts_nearer_to_its_end_than_to_the_data():
    _, y, result = cells()
    first = result.method.solve(torch.from_numpy(y)[None, None], callback=lambda x: True).x
    first = result.method.view(first)[0, 0].numpy()
    assert np.linalg.norm(first - result.image) < 0.5 * np.linalg.norm(y - result.image)


def test_the_computed_pair_keeps_the_bound():
    _, y, result = cells()
    proof, change = result.certificate, 30 * random(SHAPE, 5).astype("f4")
    moved = np.linalg.norm(result.method(y + change) - result.image)
    assert 0 < moved <= proof.gain * (np.linalg.norm(change) + proof.floor)
    assert proof.floor <= np.linalg.norm(result.noise)


def test_light_from_beyond_the_ends_stays_outside():
    scene = 4000.0 * ball((26, 36, 36), (2, 18, 18), 4) + 1000 * ball((26, 36, 36), (14, 10, 24), 4)
    y = seen(scene)[6:20]
    result = wp.deblur(y, PSF, spacing=SPACING)
    haze, left = (each[:3, 14:23, 14:23].mean() - OFFSET - 5 for each in (y, result.image))
    assert result.fits and left < 0.2 * haze


@pytest.mark.slow
def test_channels_keep_their_light_and_their_own_noise():
    beads = ball(SHAPE, (7, 12, 12), 2.5) + 0.5 * ball(SHAPE, (7, 24, 25), 2.5)
    y = np.stack([seen(20_000 * beads), seen(3000 * beads, seed=1)], 1)
    result = wp.deblur(y, PSF, spacing=SPACING, channel_axis=1)
    assert result.image.shape == y.shape and result.weight.shape == (2,)
    for channel, peak in enumerate((20_000, 3000)):
        light = result.image[:, channel] - result.background[channel]
        for around in (ball(SHAPE, (7, 12, 12), 6), ball(SHAPE, (7, 24, 25), 6)):
            assert light[around].sum() == pytest.approx(peak * beads[around].sum(), rel=0.03)


def test_faults_of_the_camera_do_not_ring():
    truth, y, clean = cells()
    y = y.copy()
    y[:, 30, 5] += 300  # a hot pixel
    y[3, 4, 30] += 5000  # a cosmic ray
    result = wp.deblur(y, PSF, spacing=SPACING)
    assert result.repaired == SHAPE[0] + 1 and clean.repaired == 0
    assert psnr(result.image, truth) > psnr(clean.image, truth) - 0.2


def test_saturated_and_missing_voxels_count_as_unmeasured():
    truth, y, clean = cells()
    y = y.clip(max=np.quantile(y, 0.995).round())
    y[5, 20:23, 4:9] = np.nan
    result = wp.deblur(y, PSF, spacing=SPACING, mask="nan")
    assert "saturated" in " ".join(result.notes)
    assert psnr(result.image, truth) > psnr(clean.image, truth) - 1.5


@pytest.mark.slow
@pytest.mark.parametrize(("planes", "level"), [([6], 0), ([7], OFFSET), ([11, 12, 13], 0)])
def test_dropped_planes_count_as_unmeasured(planes, level):
    truth, y, clean = cells()
    y = y.copy()
    y[planes] = level + 0.02 * level * random(SHAPE[1:])
    result = wp.deblur(y, PSF, spacing=SPACING)
    assert f"unmeasured: {len(planes)}." in " ".join(result.notes) and not clean.notes
    assert psnr(result.image, truth) > psnr(clean.image, truth) - 1


def test_a_stack_with_most_voxels_missing_keeps_its_background_and_gets_sharper():
    psf = ndimage.gaussian_filter(np.pad([[[1.0]]], 3), 1.2)
    truth = 200.0 * (ball(SHAPE, (7, 12, 12), 5) | ball(SHAPE, (6, 25, 24), 5))
    y, mask = seen(truth, psf), random(SHAPE, 3) > 0.5
    result = wp.deblur(y, psf, mask=mask)
    assert result.background == pytest.approx(OFFSET + 5, abs=1.5)
    assert psnr(result.image, truth + OFFSET + 5) > psnr(y, truth + OFFSET + 5) + 1


def test_empty_planes_beside_a_confocals_sample_are_not_taken_for_dropped_ones():
    psf = wp.microscope_psf(SPACING, 1.4, 0.52, 1.515, pinhole=0.5, shape=(9, 15, 15))
    y = seen(5000.0 * ball(SHAPE, (3, 18, 18), 2), psf)
    assert not dropped_planes(y, psf).any()


def test_a_region_counts_the_light_from_far_beyond_the_ends():
    psf = wp.microscope_psf(SPACING, 1.2, 0.52, 1.515, shape=(35, 25, 25))
    scene = 3000 * specimens.bodies(np.random.default_rng(1), (48, 60, 60), (2.3, 1, 1))
    y = signal.fftconvolve(scene, psf, "valid").astype("f4")
    result = wp.deblur(y, psf, spacing=SPACING, noise=10, background=0)
    m = wp.measure(result, y, ball(SHAPE, (2, 18, 18), 3))
    assert m.value == pytest.approx((m.region * scene).sum(), abs=0.1 * m.error)


def test_a_psf_that_is_far_too_wide_does_not_fit():
    y = seen(2e5 * ndimage.gaussian_filter(1.0 * (random(SHAPE) > 2.9), 0.5))
    wide = ndimage.gaussian_filter(np.pad(np.ones((1, 1, 1)), 7), 2.5)
    with pytest.warns(wp.FitWarning, match="voxel size"):
        assert wp.deblur(y, wide, spacing=SPACING).plans[0].psf_error > 1.5


def test_a_sample_without_a_dark_field_keeps_its_level():
    truth = 1000 + 2000 * ndimage.gaussian_filter(random(SHAPE), 1.5)
    result = wp.deblur(seen(truth), PSF, spacing=SPACING)
    assert (result.image - OFFSET).mean() == pytest.approx(truth.mean(), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("beyond", [(8, 16, 16), (16, 32, 32)])
def test_a_dense_sample_that_ends_or_goes_on_does_not_pile_light_at_its_faces(beyond):
    psf = wp.microscope_psf(SPACING, 1.4, 0.52, 1.515, shape=(39, 65, 65))
    size = [n + 2 * more for n, more in zip(SHAPE, beyond, strict=True)]
    scene = ndimage.gaussian_filter(
        2000 - 1600.0 * (specimens.bodies(np.random.default_rng(0), size, (2.3, 1, 1)) > 0.3), 1
    )
    window = spaces.middle(size, SHAPE)
    truth, y = scene[window] + OFFSET + 5, seen(scene, psf)[window]
    means = (wp.deblur(y, psf, spacing=SPACING).image / truth.mean((1, 2))[:, None, None]).mean(
        (1, 2)
    )
    assert np.ptp(means) < 0.15


def test_a_psf_centered_between_voxels_does_not_move_the_sample():
    fine = wp.microscope_psf(np.divide(SPACING, 2), 1.2, 0.52, 1.515, shape=(29, 49, 49))
    even = ndimage.uniform_filter(fine, 3)[1::2, 1::2, 1::2]
    truth, y, _ = cells()
    result = wp.deblur(y, even, spacing=SPACING)
    found, true = (
        ndimage.center_of_mass((x - OFFSET - 5).clip(0) ** 2) for x in (result.image, truth)
    )
    assert np.abs(np.subtract(found, true)).max() < 0.2


@pytest.mark.slow
def test_the_measured_bead_is_hollow_and_has_no_layers():
    y, psf = (tifffile.imread(real_file(f"stacks/bead_{name}.tif")) for name in ("data", "kernel"))
    x = wp.deblur(y, psf, spacing=(0.16, 0.0645, 0.0645)).image
    assert x[25, 31, 31] < 0.6 * x[25].max()
    along_z = x[:, 30:33, 30:33].mean((1, 2))
    assert len(signal.find_peaks(along_z, prominence=0.05 * along_z.max())[0]) <= 2


def test_a_region_is_measured_without_bias():
    truth, y, result = cells()
    m = wp.measure(result, y, ball(SHAPE, (6, 27, 26), 3))
    light = truth - OFFSET - 5
    whole = np.pad(light, [((n - k) // 2,) * 2 for n, k in zip(m.region.shape, SHAPE, strict=True)])
    assert abs(m.value - OFFSET - 5 - (m.region * whole).sum()) < 3 * m.error + 5
    assert m.correlation > 0.75 and m.error < 0.1 * m.value


@pytest.mark.slow
def test_blocks_leave_no_seams(monkeypatch):
    truth = 1000 * ndimage.gaussian_filter(
        1.0 * (ndimage.gaussian_filter(random((8, 24, 230)), 2) > 0.05), 0.6
    )
    y = seen(truth)
    whole = wp.deblur(y, PSF, spacing=SPACING)
    monkeypatch.setattr(tiled, "LARGEST_WHOLE", 1000)
    blocks = wp.deblur(y, PSF, spacing=SPACING)
    assert len(blocks.method.parts[0].parts) == 2 and blocks.fits
    assert blocks.certificate is not None
    seam, wrong = blocks.image - whole.image, whole.image - truth - OFFSET - 5
    assert np.square(seam).mean((0, 1)).max() < 0.1 * np.square(wrong).mean()


def test_the_prior_follows_the_spacing():
    ridge = wp.Ridge(8, 3, rank=3).requires_grad_(False)
    along_z = torch.from_numpy(random((1, 1, 9, 1, 1))).expand(1, 1, 9, 6, 6) / 1000
    even, coarse = (ridge.on(spaces.Space((9, 6, 6), (step, 1, 1)))(along_z) for step in (1, 4))
    assert coarse == pytest.approx(even / 16, rel=1e-3)


@pytest.mark.parametrize("shape", [(1, 5, 9), (7, 20, 19)])
def test_the_fused_derivatives_of_a_volume_are_autograds(shape):
    ridge = wp.Ridge(8, 3, levels=2, rank=3).double().requires_grad_(False)
    R = ridge.on(spaces.Space(shape, (2, 1, 1))).shaded(
        torch.from_numpy(random((1, 1, *shape))).exp()
    )
    x, v = torch.from_numpy(random((2, 2, 1, *shape), 1))
    leaf = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(R(leaf).sum(), leaf, create_graph=True)
    assert torch.allclose(R.gradient(x), gradient)
    assert torch.allclose(R.hessian(x)(v), torch.autograd.grad(gradient, leaf, v)[0])
