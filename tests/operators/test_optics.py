"""A microscope's PSF, against formulas, another program and a bead."""

import numpy as np
import pytest
import tifffile
from scipy.special import j1
from support import real_file

import wellposed as wp
from wellposed.instruments.microscope.psf import prepared_volume_psf

OIL = {"spacing": (0.2, 0.08, 0.08), "na": 1.4, "wavelength": 0.52, "immersion": 1.515}
LOW = {"na": 0.1, "wavelength": 0.5, "immersion": 1}


def oil(**changes):
    return wp.microscope_psf(**OIL | changes)


def airy(radius, wavelength=0.5):
    v = np.maximum(2 * np.pi * 0.1 * np.abs(radius) / wavelength, 1e-9)
    return (2 * j1(v) / v) ** 2


def test_a_low_aperture_gives_airys_pattern_and_a_sinc_along_the_axis():
    across = wp.microscope_psf((1, 0.05, 0.05), **LOW, shape=(1, 1, 601)).ravel()
    assert across / across.max() == pytest.approx(airy(0.05 * np.arange(-300, 301)), abs=2e-3)
    along = wp.microscope_psf((2, 0.05, 0.05), **LOW, shape=(301, 1, 1)).ravel()
    sinc = np.sinc(2 * np.arange(-150, 151) * (1 - np.sqrt(0.99)) / 0.5)
    assert along / along.max() == pytest.approx(sinc**2, abs=2e-3)


def test_each_plane_holds_the_same_light():
    light = oil(na=1.2, spacing=(0.5, 0.2, 0.2), shape=(41, 201, 201)).sum((1, 2))
    assert light == pytest.approx(1 / 41, rel=0.005)


@pytest.mark.parametrize("pinhole", [None, 1])
def test_a_voxel_holds_the_light_of_its_parts(pinhole):
    coarse = oil(spacing=(0.6, 0.3, 0.21), shape=(7, 9, 11), pinhole=pinhole)
    fine = oil(spacing=(0.2, 0.1, 0.07), shape=(21, 27, 33), pinhole=pinhole)
    binned = fine.reshape(7, 3, 9, 3, 11, 3).sum((1, 3, 5))
    assert coarse == pytest.approx(binned, abs=2e-3 * binned.max())


def test_a_larger_frame_changes_nothing_within_a_small_one():
    """The number of waves depends on the frame, so this fails if there are too few."""
    deep = {"sample": 1.33, "depth": 20, "spacing": (2, 0.1, 0.1)}
    small, large = oil(**deep, shape=(21, 1, 21)), oil(**deep, shape=(61, 1, 301))
    part = large[20:41, :, 140:161]
    assert small == pytest.approx(part / part.sum(), rel=1e-4)


def test_a_pinhole_goes_from_the_product_of_two_patterns_to_the_lasers():
    radius = 0.05 * np.arange(-100, 101)
    for pinhole, seen in [(0.01, airy(radius)), (20, 1)]:
        options = {"pinhole": pinhole, "excitation": 0.4, "shape": (1, 1, 201)}
        psf = wp.microscope_psf((1, 0.05, 0.05), **LOW, **options).ravel()
        assert psf / psf.max() == pytest.approx(airy(radius, 0.4) * seen, abs=2e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shape": (8, 12, 11)},
        {"pinhole": 1},
        {"sample": 1.33},
        {"sample": 1.33, "depth": 40},
        {"sample": 1.47, "depth": 40, "pinhole": 1, "shape": (20, 16, 16)},
        {"na": 0.8, "immersion": 1, "sample": 1.45, "depth": 50},
    ],
)
def test_the_brightest_voxel_is_the_origin(options):
    psf = oil(**options)
    assert psf.min() >= 0 and psf.sum() == pytest.approx(1)
    assert np.unravel_index(psf.argmax(), psf.shape) == tuple(k // 2 for k in psf.shape)
    assert np.less_equal(psf.shape, (65, 129, 129)).all()


def test_under_oil_the_fringes_of_a_watery_sample_lie_on_the_deep_side():
    """Outer rays are bent more, so the stage must go further to bring them into focus."""
    axis = oil(sample=1.33, depth=20, shape=(41, 1, 1)).ravel()
    assert np.all(np.diff(axis[:21]) > 0) and np.any(np.diff(axis[20:]) > 0)


@pytest.mark.parametrize(
    ("na", "immersion", "sample", "depth"),
    [(1.4, 1.515, 1.515, 0), (0.85, 1, 1, 0), (1.25, 1.515, 1.33, 10), (1.4, 1.515, 1.33, 5)],
)
def test_psfmodels_agrees(na, immersion, sample, depth):
    psfmodels = pytest.importorskip("psfmodels")
    z = 1.1 * depth + 0.02 * np.arange(-60, 61)
    optics = {"NA": na, "ni": immersion, "ni0": immersion, "ns": sample}
    theirs = psfmodels.vectorial_psf(z, nx=11, dxy=0.05, pz=depth, wvl=0.52, params=optics)
    ours = wp.microscope_psf(
        (0.02, 0.05, 0.05), na, 0.52, immersion, sample=sample, depth=depth, shape=(81, 11, 11)
    )
    # Their planes are not centered on the focus.
    windows = (theirs[k : k + 81] for k in range(41))
    assert min(np.abs(ours - each / each.sum()).sum() for each in windows) < 0.025


def test_psfmodels_agrees_on_a_confocal():
    psfmodels = pytest.importorskip("psfmodels")
    optics = {"NA": 1.4, "ns": 1.515, "ni": 1.515, "ni0": 1.515, "ex_wvl": 0.488, "em_wvl": 0.52}
    theirs = psfmodels.confocal_psf(0.05 * np.arange(-12, 13), nx=41, dxy=0.03, **optics)
    ours = oil(spacing=(0.05, 0.03, 0.03), pinhole=1, excitation=0.488, shape=theirs.shape)
    assert np.abs(ours - theirs / theirs.sum()).sum() < 0.025


def test_a_measured_bead_agrees():
    """The real lens has coma and spherical aberration, and the bead has a size."""
    name = "stacks/psf_wl520nm_z300nm_x130nm_na0.85_n1.0.tif"
    bead = prepared_volume_psf(tifffile.imread(real_file(name))).psf
    assert bead.sum((1, 2)) == pytest.approx(1 / 25, rel=0.1)
    assert bead[12].argmax() == bead[12].size // 2

    def distance(na):
        psf = wp.microscope_psf((0.3, 0.13, 0.13), na, 0.52, 1, shape=bead.shape)
        return np.abs(np.fft.rfftn(psf - bead)).max()

    assert distance(0.85) < 0.08
    assert distance(0.85) < min(distance(0.7), distance(0.95))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("na", 1.6),
        ("na", np.nan),
        ("wavelength", 520),
        ("wavelength", 5.2e-7),
        ("wavelength", "green"),
        ("immersion", 0.5),
        ("sample", 133),
        ("depth", -1),
        ("pinhole", 50),
        ("excitation", 488),
        ("spacing", (200, 80, 80)),
        ("spacing", (2e-7, 8e-8, 8e-8)),
        ("spacing", (0.1, 0.1)),
        ("spacing", 0.1),
        ("shape", (9, 9)),
        ("shape", (0, 9, 9)),
        ("shape", (9.5, 9, 9)),
        ("shape", (5000, 5000, 5000)),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(wp.InputError, match=rf"^{name}\b[^\n]*$"):
        oil(**{"pinhole": 1, name: value})
