import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import PIL.Image
import pytest
import tifffile
from support import error, phantom, photo, psnr

import wellposed as wp


@pytest.fixture(autouse=True)
def files(run):
    PIL.Image.fromarray((255 * photo()).round().astype("u1")).save("photo.png")
    np.save("phantom.npy", phantom())


def test_help_and_import_load_no_pytorch():
    code = """if True:
        import sys, wellposed.cli
        try: wellposed.cli.main(["ct", "--help"])
        finally: print(*sys.modules)"""
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert "--views" in output
    assert not {"torch", "numpy", "numba"} & set(output.split())


@pytest.mark.slow
def test_demo(run):
    scores = run("demo -o here --json")["psnr"]
    assert all(row["wellposed"] == max(row.values()) for row in scores.values())
    assert PIL.Image.open("here/demo.png").width > 1000


def test_simulate_then_denoise(run):
    run("simulate photo.png -o noisy.tif --noise 0.1")
    result = run("denoise noisy.tif -o clean.tif --reference photo.png --json")
    assert result["noise"] == pytest.approx(0.1, rel=0.1)
    assert result["psnr"] == pytest.approx(psnr(tifffile.imread("clean.tif"), photo()), abs=0.05)
    assert result["psnr"] > 25


def test_png_keeps_its_depth_and_units(run):
    run("simulate photo.png -o blurred.png --psf gaussian:1.5 --boundary reflect --noise 0.01")
    notes = run("deblur blurred.png -o sharp.png --psf gaussian:1.5 --noise 0.01")
    assert "2.55" in notes and "weight" in notes and "Proved" in notes
    blurred, sharp = (np.asarray(PIL.Image.open(name)) for name in ("blurred.png", "sharp.png"))
    assert sharp.dtype == np.uint8
    assert psnr(sharp / 255, photo()) > psnr(blurred / 255, photo()) + 2


def test_simulate_then_ct_with_a_fan(run):
    geometry = "--source-to-axis 200 --source-to-detector 300 --bin-width 1.2"
    run(f"simulate phantom.npy -o sino.tif --angles 0:360:6 {geometry} --noise 0.05")
    result = run(
        f"ct sino.tif -o x.npy --angles 0:360 {geometry} --size 64 --reference phantom.npy --json"
    )
    assert result["psnr"] > 30


def test_scan_selection_keeps_the_detectors_coordinates(run):
    A = wp.ParallelBeam((64, 64), np.arange(0, 180, 2), 100, center=46.4)
    integrals = A(0.05 * phantom())
    with h5py.File("scan.h5", "w") as file:
        file["exchange/data"] = 9000 * np.exp(-np.stack([0 * integrals, integrals], 1))
        file["exchange/data_white"], file["exchange/theta"] = np.full((1, 2, 100), 9000), A.degrees
    assert run("ct scan.h5 -o all.tif --method fbp --json")["shape"] == [2, 100, 100]
    result = run("ct scan.h5 -o x.tif --views ::2 --slices 1 --bins 10:90 --binning 2 --json")
    assert result["center"] == pytest.approx(46.4, abs=0.2)
    expected = 0.05 * phantom().reshape(32, 2, 32, 2).mean((1, 3))
    assert error(tifffile.imread("x.tif")[4:-4, 4:-4], expected) < 0.2


def test_train_then_use(run):
    Path("clean").mkdir()
    for size in (60, 70):
        np.save(f"clean/{size}.npy", photo(size))
    run('train ridge clean -o my.safetensors --noise 0.1 --steps 3 --sizes {"count":4}')
    assert run("denoise photo.png -o a.png --method my.safetensors --json")["converged"]
    assert not list(Path().glob("*.checkpoint"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("denoise missing.png -o a.png", "missing.png: no such file"),
        ("denoise cut.png -o a.png", "truncated"),
        ("denoise cut.tif -o a.png", "truncated"),
        ("denoise cut.npy -o a.png", "truncated"),
        ("ct cut.h5 -o a.tif", "truncated"),
        ("denoise pickle.npy -o a.png", "pickle.npy"),
        ("denoise nan.npy -o a.png", "NaN"),
        ("denoise photo.png -o photo.png", "also an input"),
        ("denoise photo.png -o link.png", "also an input"),
        ("denoise photo.png -o a.jpg", "can be written"),
        ("denoise photo.png -o nowhere/a.png", "nowhere"),
        ("denoise photo.png -o a.png --method magic", "convex"),
        ("denoise photo.png -o a.png --method fbp", "for CT"),
        ("denoise photo.png -o a.png --weight -1", "weight"),
        ("denoise photo.png -o a.png --noise nan", "noise"),
        ("denoise photo.png -o a.png --noise much", "--noise"),
        ("denoise photo.png -o a.png --device tpu", "--device"),
        ("denoise photo.png -o a.png --reference phantom.npy", "shape"),
        ("denoise photo.png", "--output"),
        ("deblur photo.png -o a.png --psf zero.npy", "sums to zero"),
        ("deblur photo.png -o a.png --psf gaussian:x", "gaussian:SIGMA"),
        ("deblur photo.png -o phantom.npy --psf phantom.npy", "also an input"),
        ("ct phantom.npy -o a.tif", "--angles"),
        ("ct phantom.npy -o a.tif --angles 0:180:2", "90 angles"),
        ("ct phantom.npy -o a.tif --angles 0:3.14", "radians"),
        ("ct phantom.npy -o a.tif --angles 0:180 --views 5:5", "nothing is selected"),
        ("ct phantom.npy -o a.tif --angles 0:180 --size 99999", "limit"),
        ("simulate photo.png -o a.tif --noise 25", "from 0 to 1"),
        ("train ridge empty -o m.safetensors --noise 0.1", "no images"),
    ],
)
def test_bad_input(refused, command, cause):
    tifffile.imwrite("whole.tif", photo())
    with h5py.File("whole.h5", "w") as file:
        file["exchange/data"] = np.ones((9, 9, 99))
    for name in ("photo.png", "whole.tif", "phantom.npy", "whole.h5"):
        Path("cut").with_suffix(Path(name).suffix).write_bytes(Path(name).read_bytes()[:3000])
    np.save("pickle.npy", np.array([{}]))
    np.save("nan.npy", np.full((9, 9), np.nan))
    np.save("zero.npy", [[1, -1]])
    Path("link.png").symlink_to("photo.png")
    Path("empty").mkdir()
    refused(command, cause)
