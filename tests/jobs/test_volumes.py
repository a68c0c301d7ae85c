"""Scans in every format, streamed, interrupted and shared among processes."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import torch
from scipy.io import savemat
from support import error, phantom, photo

import wellposed as wp
from wellposed.io.images import WRITERS
from wellposed.jobs import volume
from wellposed.storage import read_tensors

A = wp.ParallelBeam((32, 32), np.arange(0, 180, 9), 40, center=18.6)
TRUTH = 0.1 * phantom(32) * np.linspace(0.5, 1, 7)[:, None, None]
COUNTS = (100 + np.random.default_rng(0).poisson(20_000 * np.exp(-A(TRUTH).swapaxes(0, 1)))).astype(
    "u2"
)
FLAT, DARK = (np.full((2, 7, 40), level, "u2") for level in (20_100, 100))


@pytest.fixture(autouse=True)
def scan(run, monkeypatch):
    monkeypatch.setattr(volume, "CHUNK_SLICES", 4)
    with h5py.File("scan.h5", "w") as file:
        for name, values in {
            "data": COUNTS,
            "data_white": FLAT,
            "data_dark": DARK,
            "theta": A.degrees,
        }.items():
            file[f"exchange/{name}"] = values


def nxtomo():
    with h5py.File("scan.nx", "w") as file:
        entry = file.create_group("entry0000")
        frames = np.concatenate([DARK, FLAT[:1], COUNTS[:9], FLAT[1:], COUNTS[9:], COUNTS[:1]])
        entry.create_dataset("instrument/detector/data", data=frames, compression="gzip")
        entry["instrument/detector/image_key"] = keys = np.repeat(
            [2, 1, 0, 1, 0, 3], [2, 1, 9, 1, 11, 1]
        )
        entry["sample/rotation_angle"] = np.deg2rad(A.degrees[(np.cumsum(keys == 0) - 1).clip(0)])
        entry["sample/rotation_angle"].attrs["units"] = "rad"
        entry["instrument/detector/x_pixel_size"] = 1000.0
        entry["instrument/detector/x_pixel_size"].attrs["units"] = np.bytes_("micron")
    return "scan.nx"


def folder():
    Path("white_oak/darks").mkdir(parents=True)
    for name, frames in {"oak_": COUNTS, "Flat": FLAT, "darks/": DARK}.items():
        for k, frame in enumerate(frames):
            tifffile.imwrite(f"white_oak/{name}{k}.tif", frame, compression="zlib")
    np.savetxt("white_oak/angles.txt", A.degrees)
    return "white_oak"


def stacks():
    tifffile.imwrite("counts.tif", COUNTS)
    np.save("flats.npy", FLAT)
    tifffile.imwrite("darks.tif", DARK[0])
    return "counts.tif --flats flats.npy --darks darks.tif --angles 0:180"


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: "scan.h5", nxtomo, folder, stacks])
def test_every_format_gives_the_volume_that_python_gives(make, run):
    run(f"ct {make()} -o a.tif --method fbp")
    expected = wp.ct(wp.read_scan("scan.h5"), method="fbp").image
    assert error(tifffile.imread("a.tif"), expected) < 1e-5
    assert not list(Path().glob(".*"))


@pytest.mark.slow
def test_one_set_of_choices_and_three_kinds_of_output(run):
    result = run("ct scan.h5 -o slices/ --size 32 --slices 1:6:2 --json")
    assert (
        result["center"] == pytest.approx(18.6, abs=0.2)
        and result["certificate"]["norm"] == "weighted"
    )
    slices = np.stack([tifffile.imread(f"slices/slice_0000{k}.tif") for k in (1, 3, 5)])
    assert (
        error(slices, wp.ct(wp.read_scan("scan.h5", slices=slice(1, 6, 2)), size=32).image) < 1e-3
    )
    assert error(slices, TRUTH[1:6:2]) < 0.3
    run("ct scan.h5 -o a.h5 --size 32 --slices 1:6:2 --report a.html")
    assert np.array_equal(wp.read_image("a.h5").values, slices) and Path("a.html").exists()


def test_dead_and_stuck_pixels_are_repaired():
    expected = wp.read_scan("scan.h5").projections
    with h5py.File("scan.h5", "r+") as file:
        for name in ("data", "data_white"):
            file[f"exchange/{name}"][:, 2, 3], file[f"exchange/{name}"][:, 4, 36] = 103, 65535
    scan = wp.read_scan("scan.h5")
    assert scan.repaired == 40 and np.abs(scan.projections - expected).max() < 0.15


def test_htc_files_bring_their_geometry(run):
    fan = wp.FanBeam((32, 32), np.arange(0, 361, 6), 48, 40, 60, bin_width=0.3, pixel_size=0.2)
    given = {"distanceSourceOrigin": 40, "distanceSourceDetector": 60, "angles": fan.degrees}
    given |= {"pixelSize": 0.075, "pixelSizePost": 0.3, "distanceUnit": "mm"}
    savemat("a.mat", {"CtDataFull": {"sinogram": fan(phantom(32)), "parameters": given}})
    run("ct a.mat -o a.tif --size 32")
    image = wp.read_image("a.tif")
    assert error(image.values, phantom(32)) < 0.2 and image.spacing.across == pytest.approx(0.2)


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out/", "out.tif"])
@pytest.mark.parametrize(
    ("fault", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space"), 2)]
)
def test_an_interrupted_volume_resumes(output, fault, status, run, refused, monkeypatch):
    command, calls, write = "ct scan.h5 --method fbp -o", [], WRITERS[".tif"].write
    run(f"{command} whole.tif")

    def failing(path, *arguments, **options):
        calls.append(path)
        if len(calls) == 6:
            path.write_bytes(b"half")
            raise fault
        write(path, *arguments, **options)

    monkeypatch.setitem(WRITERS, ".tif", WRITERS[".tif"]._replace(write=failing))
    run(f"{command} {output}", status)
    assert not Path("out.tif").exists() and not list(Path().rglob("slice_00005*"))
    refused(f"{command} {output} --center 19", "different center")
    assert "5 of 7 are finished" in run(f"{command} {output}")
    found = tifffile.imread(sorted(Path("out").glob("*.tif")) or "out.tif")
    assert np.array_equal(found, tifffile.imread("whole.tif")) and len(calls) == 8 + (
        output == "out.tif"
    )


def test_a_folder_of_photos(run, refused):
    Path("in/deep").mkdir(parents=True)
    np.save("in/a.npy", photo(20))
    Path("in/deep/b.tif").write_bytes(b"broken")
    assert "b.tif" in run("denoise in -o out/ --method tikhonov", 2)
    tifffile.imwrite("in/deep/b.tif", photo(30))
    assert "1 of 2 are finished" in run("denoise in -o out/ --method tikhonov")
    assert np.allclose(
        tifffile.imread("out/deep/b.tif"), wp.denoise(photo(30), method="tikhonov").image
    )
    refused("denoise in -o in/", "also an input")
    refused("denoise in -o in/a.npy", "input folder")


def test_info(run):
    found = run("info scan.h5 --json")
    assert found["shape"] == [20, 7, 40] and found["center"] == pytest.approx(18.6, abs=0.2)
    assert found["estimated_ct_seconds"] > 0
    np.save("a.npy", 0.5 + 0.1 * np.random.default_rng(0).normal(size=(64, 64)))
    assert run("info a.npy --json")["noise"] == pytest.approx(0.1, rel=0.1)


TWO = """
import os, sys
from wellposed import distributed
from wellposed.cli import main
from wellposed.jobs import workspace

distributed.leave = lambda: None  # the commands share one group
if sys.argv[1] == "killed" and os.environ["RANK"] == "1":
    write, written = workspace.write_image, []

    def once(*arguments, **options):
        os.kill(os.getpid(), 9) if written else written.append(write(*arguments, **options))

    workspace.write_image = once
for command in sys.argv[2:]:
    try:
        main(command.split())
    except SystemExit as stopped:
        assert not stopped.code
"""


def torchrun(*arguments):
    Path("two.py").write_text(TWO)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    return subprocess.run(
        [*launcher, "two.py", *arguments], capture_output=True, text=True, timeout=200
    )


@pytest.mark.slow
def test_two_processes_give_what_one_gives_even_if_one_is_killed(run):
    np.save("clean.npy", np.stack([photo(48), photo(48).T, phantom(48)]))
    ct = "ct scan.h5 --method tikhonov --ndim 2 --device cpu -o {}.tif"
    train = "train {} clean.npy --noise 0.1 --steps 2 --batch 3 --device cpu -o {{}}-{}.safetensors"
    methods = ("nn", "acr-sc", "ridge")
    commands = [ct, *(train.format(method, method) for method in methods)]
    assert torchrun("killed", ct.format("two")).returncode != 0
    kept = {path: path.stat().st_mtime_ns for path in Path(".two.tif.parts").glob("*.tif")}
    assert Path(".two.tif.parts/slice_00003.tif") in kept and not Path("two.tif").exists()
    done = torchrun("whole", *(command.format("two") for command in commands))
    assert done.returncode == 0, done.stderr
    for command in commands:
        run(command.format("one"))
    assert error(tifffile.imread("two.tif"), tifffile.imread("one.tif")) < 1e-4
    for method in methods:
        one, two = (
            read_tensors(f"{name}-{method}.safetensors", "model")[0] for name in ("one", "two")
        )
        # A bias before a batch norm has no gradient, and Adam takes full steps along its rounding.
        gaps = torch.cat(
            [
                (one[k] - two[k]).abs().flatten()
                for k in one
                if "bias" not in k and "running" not in k and "batches" not in k
            ]
        )
        assert gaps.quantile(0.99) < 1e-4
