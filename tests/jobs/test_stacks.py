"""Microscopes' stacks, from file to file."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage, signal
from support import random

import wellposed as wp
from wellposed.io.image import Image, Optics, Spacing
from wellposed.io.images import read_image, write_image
from wellposed.methods import tiled

SHAPE, VOXEL = (6, 20, 20), (0.3, 0.13, 0.13)
OPTICS = Optics(1.2, 1.515, wavelengths=(0.46, 0.67), names=("blue", "red"))
OPTIONS = "--psf widefield --na 1.2 --immersion 1.515 --spacing 0.3,0.13,0.13"


def stack(wavelength=0.46, flux=2e5, shape=SHAPE):
    """Of one bead, and `flux` is all the light that reaches the stack's planes."""
    scene = np.zeros(shape)
    scene[3, 10, 10] = flux
    psf = wp.microscope_psf(VOXEL, 1.2, wavelength, 1.515, shape=(11, 81, 81))
    psf /= psf[5].sum() * shape[0]
    light = signal.fftconvolve(ndimage.gaussian_filter(scene, (0.4, 1, 1)), psf, "same")
    return np.random.default_rng(0).poisson(light.clip(0) + 20).astype("u2")


def save_channels(name):
    values = np.stack([stack(0.46, 2e5), stack(0.67, 1e5)], 1)
    spacing = Spacing(0.13, 0.13, "um", 0.3)
    write_image(name, values, Image(values, spacing=spacing, axes="ZC", optics=OPTICS))


@pytest.mark.slow
def test_each_channel_gets_its_psf_and_keeps_its_axes_and_light(run):
    Path("in").mkdir()
    save_channels("in/cells.ome.tif")
    found = run("deblur in/cells.ome.tif --psf widefield -o sharp.ome.tif --json")
    assert found["ndim"] == 3 and found["shape"] == [6, 2, 20, 20] and found["certificate"]
    assert "0.46 µm" in found["notes"][0] and "0.67 µm" in " ".join(found["notes"])
    sharp = read_image("sharp.ome.tif")
    assert (sharp.axes, sharp.optics.wavelengths) == ("ZC", OPTICS.wavelengths)
    assert sharp.spacing.depth == pytest.approx(0.3)
    blue, red = (sharp.values - np.reshape(found["background"], (2, 1, 1))).sum((0, 2, 3))
    assert blue / red == pytest.approx(2, rel=0.05)
    assert sorted(path.name for path in Path().iterdir()) == ["in", "sharp.ome.tif"]

    run("deblur in --psf widefield -o out/")
    alone = read_image("out/cells.ome.tif")
    assert (
        alone.axes == "ZC" and np.abs(alone.values - sharp.values).max() < 0.01 * sharp.values.max()
    )


@pytest.mark.slow
def test_a_stack_is_measured_and_reported(run):
    tifffile.imwrite("in.tif", stack())
    labels = np.zeros(SHAPE, "u1")
    labels[2:5, 8:13, 8:13] = 7
    tifffile.imwrite("labels.tif", labels)
    run(
        f"deblur in.tif {OPTIONS} --wavelength 0.46 -o out.tif --measure labels.tif --report r.html"
    )
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["label"], row["pixels"]) == ("7", "75")
    assert abs(float(row["value"]) - float(row["shown"])) < 0.05 * float(row["value"])
    assert 0.5 * 2e5 / 75 < float(row["value"]) < 2e5 / 75  # the region is longer along z
    assert "across the slices at row 10" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--psf widefield --na 1.2", "give --wavelength, --immersion, --spacing"),
        (f"{OPTIONS} --wavelength 460", "wavelength"),
        (f"{OPTIONS} --wavelength 0.46,0.5", "each of the 1 channels"),
        (f"{OPTIONS} --wavelength 0.46 --pinhole 1", "--psf confocal"),
        ("--psf gaussian:1 --na 1.2", "--psf widefield"),
        ("--psf gaussian:1 --ndim 3", "three dimensions"),
        ("--psf gaussian:1 --spacing 0.3", "Z,Y,X"),
    ],
)
def test_what_is_missing_is_asked_for(refused, options, cause):
    tifffile.imwrite("in.tif", stack())
    refused(f"deblur in.tif -o out.tif {options}", cause)


def test_a_psf_file_with_other_voxels_is_resampled(run):
    values = stack()
    write_image(
        "in.ome.tif", values, Image(values, spacing=Spacing(0.13, 0.13, "um", 0.3), axes="Z")
    )
    fine = wp.microscope_psf((0.1, 0.065, 0.065), 1.2, 0.46, 1.515, shape=(33, 61, 61)).astype("f4")
    write_image("psf.tif", fine, Image(fine, spacing=Spacing(65, 65, "nm", 100), axes="Z"))
    found = run("deblur in.ome.tif --psf psf.tif -o out.tif --json")
    assert found["fits"] and "0.3333 × 0.5 × 0.5" in found["notes"][0]
    assert np.unravel_index(tifffile.imread("out.tif").argmax(), SHAPE) == (3, 10, 10)


@pytest.mark.parametrize(
    ("step", "axes", "options", "ndim"),
    [
        (3, "Z", "", 3),
        (3.5, "Z", "", 2),
        (3, "T", "", 2),
        (None, None, "", 2),
        (3, "Z", "--ndim 2", 2),
        (None, None, "--ndim 3", 3),
        (None, None, "--spacing 2,1,1", 3),
    ],
)
def test_denoise_takes_close_slices_as_a_volume(run, step, axes, options, ndim):
    y = random((2, 16, 16)).astype("f4")
    write_image("in.tif", y, Image(y, spacing=Spacing(1, 1, "um", step), axes=axes))
    assert run(f"denoise in.tif -o out/ --noise 1 --json {options}")["ndim"] == ndim
    assert [path.name for path in sorted(Path("out").glob("*.tif"))] == [
        "slice_00000.tif",
        "slice_00001.tif",
    ]


def test_a_large_stack_resumes_at_its_blocks(run, monkeypatch):
    monkeypatch.setattr(tiled, "LARGEST_WHOLE", 1000)
    monkeypatch.setitem(tiled.TILE, 3, 12)
    monkeypatch.setitem(tiled.OVERLAP, 3, 2)
    tifffile.imwrite("in.tif", random((5, 16, 30)).astype("f4"), photometric="minisblack")
    command, solve, solved = "denoise in.tif --ndim 3 -o ", wp.Variational.solve, []

    def interrupted(self, y, *arguments, **options):
        if self.regularizer.smooth and not self.regularizer.quadratic:
            solved.append(y.shape)
            if len(solved) == 3:
                raise KeyboardInterrupt
        return solve(self, y, *arguments, **options)

    run(command + "whole.tif")
    monkeypatch.setattr(wp.Variational, "solve", interrupted)
    run(command + "resumed.tif", status=130)
    run(command + "resumed.tif")
    assert len(solved) == 2 * 3 + 1
    assert np.array_equal(tifffile.imread("resumed.tif"), tifffile.imread("whole.tif"))
    assert not list(Path().glob(".*"))


IN_SMALL_BLOCKS = """
import os, wellposed as wp, wellposed.cli
from wellposed.methods import tiled
tiled.LARGEST_WHOLE, tiled.TILE[3], tiled.OVERLAP[3] = 1000, 12, 2
solve = wp.Variational.solve
def counted(self, *arguments, **options):
    if not self.regularizer.quadratic:
        print("block by", os.environ["RANK"], flush=True)
    return solve(self, *arguments, **options)
wp.Variational.solve = counted
wellposed.cli.main()
"""


@pytest.mark.slow
def test_two_processes_share_the_blocks_of_one_stack(run, monkeypatch):
    tifffile.imwrite("in.tif", random((5, 16, 30)).astype("f4"), photometric="minisblack")
    Path("small.py").write_text(IN_SMALL_BLOCKS)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    launcher += ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = "denoise in.tif --ndim 3 --device cpu -o "
    told = subprocess.check_output(
        [*launcher, "small.py", *(command + "two.tif").split()], text=True
    )
    assert told.count("block by 0") == told.count("block by 1") == 3
    monkeypatch.setattr(tiled, "LARGEST_WHOLE", 1000)
    monkeypatch.setitem(tiled.TILE, 3, 12)
    monkeypatch.setitem(tiled.OVERLAP, 3, 2)
    run(command + "one.tif")
    assert np.allclose(tifffile.imread("two.tif"), tifffile.imread("one.tif"), atol=1e-5)
