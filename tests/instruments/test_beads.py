"""3-D PSFs as they are computed and stored, and as they are measured on beads."""

from functools import cache

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from support import random, real_file

import wellposed as wp
from wellposed.instruments.camera.psf import pixel_ratio
from wellposed.instruments.microscope.psf import HALFWAY, prepared_volume_psf

VOXEL, FINER = np.array([0.2, 0.1, 0.1]), 3
OPTICS = {
    "wide-field": {},
    "deep": {"sample": 1.4, "depth": 12},
    "confocal": {"pinhole": 1},
}
SINGLES = [(10, 30, 33.33), (10.33, 61.67, 70), (9.67, 25.33, 72.67), (10, 70.67, 28)]


def computed(kind="wide-field", shape=(21, 61, 61), voxel=VOXEL):
    return wp.microscope_psf(voxel, 1.2, 0.52, 1.515, shape=shape, **OPTICS[kind])


@cache
def fine(kind):
    """The light in a whole voxel, at every third of one."""
    psf = computed(kind, (31 * FINER, 101 * FINER, 101 * FINER), VOXEL / FINER)
    return ndimage.uniform_filter(psf.astype(np.float32), FINER) / psf.max()


def stack_of(centers, heights, kind="wide-field", shape=(21, 96, 96), level=100, seed=0):
    """With photon noise and a camera's noise."""
    light, psf = np.full(shape, level, float), fine(kind)
    for center, height in zip(centers, np.broadcast_to(heights, len(centers)), strict=True):
        places = [
            FINER * np.arange(n) - round(FINER * c) + m // 2
            for n, c, m in zip(shape, center, psf.shape, strict=True)
        ]
        inside = [(p >= 0) & (p < m) for p, m in zip(places, psf.shape, strict=True)]
        light[np.ix_(*inside)] += (
            height * psf[np.ix_(*map(np.compress, inside, places, strict=True))]
        )
    photons = np.random.default_rng(seed).poisson(light)
    return photons + np.rint(0.03 * level * random(shape, seed + 1))


def framed(psf, shape):
    """Cropped or padded about its origin."""
    padded = np.pad(psf, [(max(n - k, 0),) * 2 for n, k in zip(shape, psf.shape, strict=True)])
    starts = [k // 2 - n // 2 for n, k in zip(shape, padded.shape, strict=True)]
    return padded[tuple(slice(k, k + n) for k, n in zip(starts, shape, strict=True))]


def errors(found, true):
    """The largest difference between the transfer functions, and that between the planes' light,
    over the brightest plane's."""
    found = framed(found, true.shape)
    found = found / found.sum()
    planes = np.abs((found - true).sum((1, 2))).max() / true.sum((1, 2)).max()
    return np.abs(np.fft.rfftn(found - true)).max(), planes


def assert_recovered(stack, kind="wide-field", transfer=0.03, planes=0.06, shape=(19, 81, 81)):
    found = prepared_volume_psf(stack)
    assert found.is_cut_out and found.psf.min() >= 0 and found.psf.sum() == pytest.approx(1)
    assert np.all(np.less(errors(found.psf, computed(kind, shape)), (transfer, planes)))
    return " ".join(found.notes)


def lopsided(side=128):
    """With coma, so that it has no symmetry. A small `side` wraps its wings into a floor."""
    v, u = np.meshgrid(*[np.fft.fftfreq(side) / 0.22] * 2, indexing="ij")
    square = u**2 + v**2
    phases = np.arange(-8, 9)[:, None, None] * square + (3 * square - 2) * u + v * u
    fields = np.fft.ifft2((square < 1) * np.exp(1j * phases))
    return framed(np.fft.fftshift(np.abs(fields) ** 2, (1, 2)), (17, 48, 48))


def gaussian(shape, widths, shift=0):
    offsets = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2 - shift
    return np.exp(-0.5 * np.square(offsets / widths).sum(-1))


def assert_unchanged(psf):
    found = prepared_volume_psf(psf)
    assert not found.notes and not found.is_cut_out
    assert np.abs(framed(found.psf, psf.shape) - psf / psf.sum()).sum() < 2e-4


@pytest.mark.parametrize(
    "make",
    [
        computed,
        lambda: computed("deep", (20, 12, 12)),
        lambda: computed("confocal"),
        lopsided,
        lambda: lopsided(48),
        lambda: gaussian((16, 32, 32), (2, 1, 1.5), (1, -3, 2)),
        lambda: gaussian((9, 11, 11), (4, 5, 5), (0, 1, 0)).astype(np.float32),
        lambda: np.ones((9, 9, 9)),
        lambda: np.random.default_rng(0).random((3, 4, 5)),
        lambda: np.exp(-np.indices((9, 9, 9)).sum(0) / 1.5),
    ],
)
def test_a_clean_psf_is_left_alone(make):
    assert_unchanged(make())


@pytest.mark.parametrize("name", ["bars_kernel", "bead_kernel"])
def test_a_published_psf_is_only_moved_from_between_its_voxels(name):
    psf = tifffile.imread(real_file(f"stacks/{name}.tif")).astype(float)
    found = prepared_volume_psf(psf)
    assert found.notes == (HALFWAY,) and not found.is_cut_out
    moved = ndimage.shift(psf / psf.sum(), 0.5, order=1)
    assert np.abs(framed(found.psf, psf.shape) - moved).sum() < 0.15


def test_fft_order_is_undone():
    psf = computed("deep", (20, 32, 33))
    found = prepared_volume_psf(np.fft.ifftshift(psf))
    assert "FFT order" in found.notes[0] and np.allclose(found.psf, psf)


@pytest.mark.parametrize("planes", [np.s_[12:], np.s_[:-13]])
def test_a_focus_far_from_the_middle_is_centered(planes):
    psf = computed("deep", (41, 21, 21))[planes]
    found = prepared_volume_psf(psf)
    assert "centered" in found.notes[0]
    assert found.psf[len(found.psf) // 2, 10, 10] == pytest.approx(psf.max() / psf.sum())
    assert not prepared_volume_psf(psf, repairs=False).notes


@pytest.mark.parametrize("theirs", [(0.1, 0.04, 0.04), (0.25, 0.07, 0.12)])
def test_other_voxels_are_resampled(theirs):
    given = computed(shape=[2 * int(2.4 / step) + 1 for step in theirs], voxel=theirs)
    found = prepared_volume_psf(given, pixel_ratio(theirs, VOXEL, 3))
    assert "resampled" in found.notes[0] and found.psf.min() >= 0
    assert max(errors(found.psf, computed(shape=(21, 41, 41)))) < 0.02


def test_bad_psfs_are_refused():
    for given, stretch, cause in [
        (np.ones((5, 5)), None, "3-D"),
        (np.zeros((9, 9, 9)), None, "zero"),
        (computed(), np.array([1000, 1, 1]), "check both sizes"),
    ]:
        with pytest.raises(wp.InputError, match=cause):
            prepared_volume_psf(given, stretch)


@pytest.mark.parametrize("center", [(10.33, 45.33, 50.67), (10, 15, 80)])
def test_one_bead_keeps_its_cone_and_loses_its_background(center):
    assert "background" in assert_recovered(stack_of([center], 10_000))


def test_a_cone_that_overflows_its_frame_is_no_background():
    stack = stack_of([(10, 16, 15.67)], 10_000, shape=(21, 32, 32))
    assert_recovered(stack, transfer=0.04, shape=(19, 31, 31))


def test_noise_leaves_no_pedestal():
    found = prepared_volume_psf(stack_of([(10.33, 45.33, 50.67)], 10_000, "confocal")).psf
    true = computed("confocal", (21, 97, 97))
    core = (21, 21, 21)
    assert framed(found, core).sum() == pytest.approx(framed(true, core).sum(), abs=0.05)


def test_a_few_counted_photons_are_enough():
    stack = stack_of(SINGLES, 300, "confocal", level=0.05)
    assert "4 of 4" in assert_recovered(stack, "confocal", transfer=0.04)


def test_beads_on_an_uneven_flickering_background_are_averaged():
    stack = stack_of(SINGLES, [5000, 4000, 6000, 3000]) + np.arange(96) / 2 + random((21, 1, 1))
    assert "4 of 4" in assert_recovered(stack)


def test_an_aberration_keeps_its_direction():
    """A bead is centered on its core's middle, which is not quite its brightest point."""
    assert_recovered(stack_of(SINGLES, 5000, "deep"), "deep", transfer=0.04)


def test_an_asymmetric_bead_stays_so():
    true = lopsided()
    found = prepared_volume_psf(5000 * true / true.max() + 100 + 3 * random(true.shape)).psf
    first, second = (np.abs(np.fft.rfftn(framed(p, (17, 45, 45)))) for p in (found, true))
    assert np.abs(first / first.max() - second / second.max()).max() < 0.05


def test_bad_beads_and_hot_pixels_are_left_out():
    clump, saturated, cut = [(10, 48, 48), (10, 49.33, 50)], (10, 8, 50), [(10, 50, 1), (0, 88, 50)]
    heights = [5000, 4000, 6000, 3000, 4000, 4000, 60_000, 5000, 5000]
    stack = stack_of([*SINGLES, *clump, saturated, *cut], heights).clip(0, 2**14 - 1)
    stack[:, 40, 20] += 3000
    stack[3, 33, 36] = 9000
    notes = assert_recovered(stack, transfer=0.05)
    for words in ("4 of 8", "1 clumped", "1 saturated", "2 cut by the edge", "22 hot"):
        assert words in notes


def test_a_stack_with_no_good_bead_says_so():
    stack = stack_of([(10, 24, 24)], 20_000, shape=(21, 48, 48))
    assert "saturated" in prepared_volume_psf(stack.clip(0, 4095)).notes[1]
    assert "no bead" in prepared_volume_psf(100 + random((15, 40, 40))).notes[0]
