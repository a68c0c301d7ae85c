"""The verdict flags a wrong model, and passes the ordinary errors of a right one."""

from pathlib import Path

import numpy as np
import pytest
from scans import HALF_TURN, integrals, noisy
from scipy import ndimage
from support import photo, random, real_file

import wellposed as wp

PSF = wp.gaussian_psf(1.5)
BLURRED = ndimage.convolve(photo(128), PSF) + 0.01 * random((128, 128))
SINOGRAM, SHUFFLED = noisy(integrals()), np.random.default_rng(0).permutation(HALF_TURN)
UNALIGNED = noisy(integrals(center=47.5 + 4 * random((len(HALF_TURN), 1))))
JUMPING = noisy(integrals(center=45 + 5 * (HALF_TURN[:, None] > 90)))
FULL_TURN = noisy(integrals(2 * HALF_TURN))

SOUND = {
    "denoising": lambda: wp.denoise(photo() + 0.05 * random((96, 96))),
    "deblurring": lambda: wp.deblur(BLURRED, PSF),
    "scan": lambda: wp.ct(SINOGRAM, HALF_TURN),
}
WRONG = {
    "wide PSF": (lambda: wp.deblur(BLURRED, wp.gaussian_psf(3)), "--psf"),
    "center": (lambda: wp.ct(SINOGRAM, HALF_TURN, center=52.5, method="ridge-ct"), "--center"),
    "center of fbp": (lambda: wp.ct(SINOGRAM, HALF_TURN, center=42.5, method="fbp"), "--center"),
    "shuffled": (lambda: wp.ct(SINOGRAM, SHUFFLED, method="ridge-ct"), "--angles"),
    "shuffled for fbp": (lambda: wp.ct(SINOGRAM, SHUFFLED, method="fbp"), "--angles"),
    "jump": (lambda: wp.ct(JUMPING, HALF_TURN, method="ridge-ct"), "jumps by 5 bins after 90°"),
    "full turn": (lambda: wp.ct(FULL_TURN, HALF_TURN, method="ridge-ct"), "span 360°"),
    "unaligned": (lambda: wp.ct(UNALIGNED, HALF_TURN, method="ridge-ct"), "aligned"),
}


@pytest.mark.parametrize("solve", SOUND.values(), ids=SOUND)
def test_a_right_model_leaves_the_noise(solve):
    result = solve()
    assert result.fits and result.verdict == "The result fits the data."
    assert 0.6 < result.misfit < 1.3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::wellposed.ConvergenceWarning")
@pytest.mark.parametrize(("solve", "cause"), WRONG.values(), ids=WRONG)
def test_a_wrong_model_is_flagged_with_its_cause(solve, cause):
    with pytest.warns(wp.FitWarning, match=cause):
        result = solve()
    assert not result.fits and result.misfit > 1.3 and np.isfinite(result.image).all()


def test_beam_hardening_is_no_cause_for_alarm():
    hardened = integrals() - 0.1 * integrals() ** 2
    assert wp.ct(noisy(hardened, 1e6), HALF_TURN, method="ridge-ct").fits


@pytest.mark.parametrize("center", [47.5, 44.2])
def test_half_a_turn_of_a_symmetric_sample_is_no_full_turn(center):
    rods = [(x, y, 6, 0.05) for x in (-15, 15) for y in (-15, 15)]
    assert wp.ct(noisy(integrals(center=center, discs=rods)), HALF_TURN, method="fbp").fits


@pytest.mark.slow
def test_a_real_disc_that_drifts_makes_a_full_turn():
    scan = wp.read_scan(real_file("scans/htc2022/htc2022_solid_disc_full.mat"))
    assert wp.ct(scan, method="fbp", size=32).fits


def test_a_given_weight_excuses_a_loose_fit():
    result = wp.denoise(photo() + 0.01 * random((96, 96)), method="tv", weight=3)
    assert result.fits and "given weight" in result.verdict and result.misfit > 5


@pytest.mark.slow
def test_a_command_writes_everything_before_it_fails(run):
    Path("in").mkdir()
    np.save("in/a.npy", photo(128) + 0.01 * random((128, 128)))  # which is not blurred
    np.save("in/b.npy", ndimage.gaussian_filter(photo(128), 3) + 0.01 * random((128, 128)))
    printed = run("deblur in -o out/ --psf gaussian:3 --report r.html", status=1)
    assert printed.startswith("In 1 of 2 images, the result does not fit the data")
    assert len(list(Path("out").glob("[ab].*"))) == 2
    assert "does not fit the data" in Path("r.html").read_text("utf-8")


def test_a_full_turn_that_is_given_as_half_a_turn_is_flagged(run):
    line = f"ct {real_file('scans/neutron.tif')} -o x.npy --flats air --binning 4 --method fbp"
    assert "span 360°" in run(line + " --angles 0:180", status=1)


@pytest.mark.parametrize("name", ["tooth.h5", "htc2022/htc2022_tb_full.mat"])
def test_real_scans_pass(run, name):
    line = f"ct {real_file('scans') / name} -o x.npy --binning 4 --views ::3 --json"
    assert run(line)["verdict"] == "The result fits the data."
