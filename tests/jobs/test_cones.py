"""Scans that are solved as volumes, in memory and from the files of laboratory scanners."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tifffile
from cones import projections, voxels
from scipy import ndimage
from support import error, psnr, random

import wellposed as wp
from wellposed.choices import held_out_views
from wellposed.jobs import corrected
from wellposed.jobs import slabs as job
from wellposed.methods import slabs

SIZE, DISTANCES, MU = 32, (70, 140), 0.04
DEGREES = np.arange(40) * 9.0
CONE = {"source_to_axis": 70, "source_to_detector": 140, "bin_width": 2}
OPTIONS = "--angles 0:360 --source-to-axis 70 --source-to-detector 140 --bin-width 2"
TRUTH = MU * voxels((SIZE,) * 3)


def scan(degrees=DEGREES, noise=0.01, **geometry):
    y = MU * projections(SIZE, degrees, (SIZE, SIZE), DISTANCES, (2, 2), **geometry)
    return y + noise * random(y.shape).astype("f4")


@cache
def solved():
    return wp.ct(scan(), DEGREES, **CONE)


@pytest.fixture
def thin_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "USUAL", 1)
    monkeypatch.setattr(slabs, "LARGEST", 25 * SIZE**2)
    monkeypatch.setattr(job, "FDK_SLAB", 1)
    monkeypatch.setattr(job, "FEWEST_FDK_SLICES", 12)
    monkeypatch.setattr(corrected, "CHUNK_VALUES", 5000)


@pytest.mark.slow
def test_a_cone_is_solved_better_than_by_fdk_and_keeps_its_bound():
    y, result = scan(), solved()
    fdk = wp.ct(y, DEGREES, method="fbp", **CONE).image
    assert psnr(result.image, TRUTH) > psnr(fdk, TRUTH) + 5.5
    proof, change = result.certificate, 0.05 * random(y.shape, 3).astype("f4")
    moved = proof.operator_norm * np.linalg.norm(result.method(y + change) - result.image)
    assert 0 < moved <= proof.gain * (np.linalg.norm(change) + proof.floor)
    assert proof.floor <= result.noise * y.size**0.5


@pytest.mark.slow
@pytest.mark.parametrize("method", ["tv", "tikhonov", "sharp"])
def test_other_methods_solve_a_cone(method):
    result = wp.ct(scan(), DEGREES, method=method, **CONE)
    assert result.converged and error(result.image, TRUTH) < 0.15
    assert (result.certificate is None) == (method == "sharp")


@pytest.mark.slow
def test_the_axis_the_direction_and_the_flaws_are_found():
    degrees = np.arange(90) * 4.0
    y = MU * projections(48, degrees, (56, 60), (100, 200), (2, 2), center=31.7, tilt=2)
    y += 0.005 * random(y.shape).astype("f4")
    cone = {"source_to_axis": 100, "source_to_detector": 200, "bin_width": 2, "size": (48,) * 3}
    ideal = wp.ct(y, degrees, center=31.7, tilt=2, repair=False, air=False, rings=False, **cone)
    y += 0.2
    y[:, 30, 40] += 0.3
    y[17, 25, 20] += 2
    found, truth = wp.ct(y, -degrees, **cone), MU * voxels((48,) * 3)
    assert found.center == pytest.approx(31.7, abs=0.15) and found.tilt == pytest.approx(2, abs=0.3)
    assert all(word in " ".join(found.notes) for word in ("negated", "Air", "Stripes", "Zingers"))
    assert error(found.image, truth) < min(0.07, 1.03 * error(ideal.image, truth))


def test_the_ends_of_a_long_sample_are_as_good_as_fdks():
    tall = [(0, 0, z, 0.7, 0.2) for z in np.arange(-3, 3.1, 0.25)]
    y, truth = scan(balls=tall), MU * voxels((SIZE,) * 3, tall)
    ours, fdk = (wp.ct(y, DEGREES, method=name, **CONE).image for name in ("convex", "fbp"))
    assert all(error(ours[k], truth[k]) < error(fdk[k], truth[k]) for k in (0, -1))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_direction_is_found_for_a_sample_far_from_the_sources_plane(sign):
    y = scan(balls=[(0.1, 0.2, 0.85, 0.3, 1)], noise=0.004)
    notes = wp.ct(y, sign * DEGREES, method="fbp", **CONE).notes
    assert ("negated" in " ".join(notes)) == (sign < 0)


def test_the_middle_row_alone_is_a_fan_whose_direction_is_found(run):
    balls = [(0.4, 0.3, 0, 0.3, 1), (-0.5, 0.1, 0, 0.15, 2), (0, -0.6, 0, 0.1, 3)]
    y = MU * projections(48, np.arange(90) * 4.0, (3, 60), DISTANCES, (2, 2), balls=balls)
    np.save("y", y + 0.004 * random(y.shape))
    fan = OPTIONS.replace("0:360", "0:-360")
    told = run(f"ct y.npy {fan} --ndim 2 --slices 1 --method fbp -o x.npy --json")
    assert "negated" in " ".join(told["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["convex", "fbp"])
@pytest.mark.parametrize("dead", [0, np.nan])
def test_a_dead_row_and_a_dead_column_spoil_neither_a_slice_nor_the_axis(method, dead):
    y = scan()
    y[:, 12], y[..., 12] = dead, dead
    result = wp.ct(y, DEGREES, method=method, mask="nan", **CONE)
    assert result.tilt == 0 and "Dead rows" in " ".join(result.notes)
    assert result.image[12, 18:24, 14:20].mean() == pytest.approx(MU, rel=0.1)


def test_too_short_an_arc_is_noted():
    notes = (
        wp.ct(scan()[:n], DEGREES[:n], method="fbp", center=15.5, **CONE).notes for n in (20, 24)
    )
    assert ["needs 205°" in " ".join(each) for each in notes] == [True, False]


def test_a_parallel_volume_gains_by_its_neighbors():
    x = ndimage.gaussian_filter(1.0 * (ndimage.gaussian_filter(random((12, 40, 40)), 2) > 0), 0.8)
    x *= np.hypot(*np.indices((40, 40)) - 19.5) < 17
    A = wp.ParallelBeam((40, 40), np.arange(16) * 11.25, 40)
    y = A(x).swapaxes(0, 1) + 0.5 * random((16, 12, 40))
    whole, by_slices = (wp.ct(y, A.degrees, ndim=ndim) for ndim in (None, 2))
    assert psnr(whole.image, x) > psnr(by_slices.image, x) + 1.5


@pytest.mark.parametrize("is_flat", [False, True])
def test_total_variation_must_win_on_a_slab_as_well_as_on_a_row(is_flat, monkeypatch):
    monkeypatch.setattr(held_out_views, "is_unsure", lambda *_: True)
    if not is_flat:
        won = held_out_views.Outcome(1, True, held_out_views.Outcome(1, False))
        monkeypatch.setattr(held_out_views, "tried_on_views", lambda *_: won)
    x = ndimage.gaussian_filter(random((7, 40, 40)), 2)
    x = 0.1 * (x[[3] * 7] > 0) if is_flat else x - x.min()
    x *= np.hypot(*np.indices((40, 40)) - 19.5) < 17
    A = wp.ParallelBeam((40, 40), np.arange(24) * 7.5, 40)
    y = A(x).swapaxes(0, 1) + (0.01 if is_flat else 0.2) * random((24, 7, 40))
    assert wp.ct(y, A.degrees, center=19.5).plans[0].is_flat == is_flat


@pytest.mark.slow
def test_slabs_leave_no_seams_and_the_command_solves_the_same(run, request):
    y, at_once = scan(), solved().image
    request.getfixturevalue("thin_slabs")
    whole = wp.ct(y, DEGREES, **CONE)
    assert len(whole.method.parts[0].slabs) > 2
    seams = np.square(whole.image - at_once).mean((1, 2))
    assert seams.max() < 0.1 * np.square(at_once - TRUTH).mean()
    np.save("y", y)
    told = run(f"ct y.npy {OPTIONS} -o x.npy --json")
    assert told["ndim"] == 3 and error(np.load("x.npy"), whole.image) < 1e-4
    assert told["certificate"]["gain"] == pytest.approx(whole.certificate.gain)
    assert told["certificate"]["floor"] == pytest.approx(whole.certificate.floor)


@pytest.mark.slow
def test_a_preview_is_a_part_of_the_volume(run):
    np.save("y", scan())
    run(f"ct y.npy {OPTIONS} --slices 22 -o one.npy --report report.html")
    run(f"ct y.npy {OPTIONS} --slices 8:23:14 -o two.npy")
    assert error(np.load("one.npy"), solved().image[22]) < 0.01
    assert error(np.load("two.npy"), solved().image[8:23:14]) < 0.01
    assert "slice 22" in Path("report.html").read_text()


def test_streamed_fdk_is_that_in_memory(run, thin_slabs):
    y = scan(center=16.4, tilt=2) + 0.1
    np.save("y", y)
    told = run(f"ct y.npy {OPTIONS} --method fbp -o x.npy --json")
    inside = np.hypot(*np.indices((SIZE, SIZE)) - 15.5) < 15
    expected = wp.ct(y, DEGREES, method="fbp", **CONE).image
    assert error(np.load("x.npy")[:, inside], expected[:, inside]) < 0.02
    assert told["certificate"] and told["fits"] and "Air" in " ".join(told["notes"])


def test_a_volume_may_pass_the_limit_of_one_image(run, monkeypatch):
    monkeypatch.setattr("wellposed.spaces.LARGEST_IMAGE", SIZE**3 // 2)
    monkeypatch.setattr("wellposed.instruments.scanner.judge.CONE_BINS", 16)
    np.save("y", scan())
    assert run(f"ct y.npy {OPTIONS} --method fbp -o x/ --json")["shape"] == [SIZE] * 3


def test_an_interrupted_volume_resumes_at_its_slab(run, thin_slabs):
    np.save("y", scan())
    run(f"ct y.npy {OPTIONS} -o slices/")
    before = {
        path: (path.stat().st_mtime_ns, tifffile.imread(path))
        for path in Path("slices").glob("*.tif")
    }
    (lost := Path("slices/slice_00020.tif")).unlink()
    assert "31 of 32 are finished" in run(f"ct y.npy {OPTIONS} -o slices/")
    assert [path for path, (time, _) in before.items() if path.stat().st_mtime_ns != time] == [lost]
    assert np.array_equal(tifffile.imread(lost), before[lost][1])


@pytest.mark.slow
def test_two_processes_share_the_slabs(run, thin_slabs):
    np.save("y", scan())
    Path("two.py").write_text(
        "from wellposed.cli import main\nfrom wellposed.methods import slabs\n"
        f"slabs.USUAL, slabs.LARGEST = 1, {slabs.LARGEST}\nmain()"
    )
    launcher = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    command = f"ct y.npy {OPTIONS} --device cpu -o"
    subprocess.run([sys.executable, *f"{launcher} two.py {command} two.npy".split()], check=True)
    run(f"{command} one.npy")
    assert error(np.load("two.npy"), np.load("one.npy")) < 1e-4


@pytest.mark.slow
def test_a_region_through_slices_is_measured_with_its_error(run):
    z, rows, columns = np.indices(TRUTH.shape) - 15.5
    ball = np.sqrt((z - 4.8) ** 2 + (rows - 3.2) ** 2 + (columns - 5.6) ** 2) < 2.6
    A = wp.ConeBeam(TRUTH.shape, DEGREES, (SIZE, SIZE), *DISTANCES, bin_width=2)
    y = (A(TRUTH) + 0.01 * random(A.data_shape)).astype("f4")
    m = wp.measure(wp.ct(y, DEGREES, **CONE), y, ball)
    beyond = (len(m.region) - SIZE) // 2
    truth = (m.region * np.pad(TRUTH, ((beyond, beyond), (0, 0), (0, 0)))).sum()
    assert abs(m.value - truth) < 3 * m.error < 0.05 * truth and m.correlation > 0.85
    np.save("y", y)
    np.save("labels", ball.astype("u1"))
    (row,) = run(f"ct y.npy {OPTIONS} --measure labels.npy -o x.npy --json")["measurements"]
    assert row["value"] == pytest.approx(m.value, rel=1e-3)
    assert row["error"] == pytest.approx(m.error, rel=0.05)


NIKON = """[XTekCT]
Name=part
InputSeparator=_
SrcToObject=7,0
SrcToDetector=14.0
DetectorPixelsX=32
DetectorPixelsY=32
DetectorPixelSizeX=0.2
DetectorPixelSizeY=0.2
WhiteLevel=60000.0
Projections=40
InitialAngle=30
AngularStep=9
Units=mm
[Xrays]
XraykV=160
"""
BRUKER = """[System]
Camera Pixel Size (um)=100
[Acquisition]
Filename Prefix=part_
Number Of Files=   40
Number Of Rows= 32
Number Of Columns= 32
Camera binning=2x2
Optical Axis (line)= 17.5
Object to Source (mm)=7
Camera to Source (mm)=14
Image Pixel Size (um)=100
Reference Intensity=60000
Rotation Step (deg)=9.000
Rotation Direction=CC
Study Date and Time=27 Apr 2023  11h:57m:50s
"""


def laboratory(name, header, degrees, **geometry):
    Path("scan").mkdir()
    Path("scan", name).write_bytes(header.replace("\n", "\r\n").encode("latin-1"))
    for k, view in enumerate(scan(degrees, **geometry), 1):
        tifffile.imwrite(f"scan/part_{k:04d}.tif", (60_000 * np.exp(-view)).astype("u2"))
    tifffile.imwrite("scan/part_rec0001.tif", np.zeros((9, 9), "u1"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["scan/part.xtekct", "scan"])
def test_a_nikon_scan_needs_no_options(run, source):
    laboratory("part.xtekct", NIKON, -30 - DEGREES)
    told = run(f"ct {source} -o x.tif --json")
    image = wp.read_image("x.tif")
    assert error(image.values, 10 * TRUTH) < 0.08 and "negated" not in " ".join(told["notes"])
    assert image.spacing.depth == pytest.approx(0.1) == image.spacing.across


@pytest.mark.slow
def test_a_bruker_scan_has_its_optical_axis_off_the_middle(run):
    laboratory("part_.log", BRUKER, DEGREES, row=13.5)
    run("ct scan/part_.log -o x.npy")
    assert error(np.load("x.npy")[:-2], 10 * TRUTH[2:]) < 0.08
    assert error(wp.ct(wp.read_scan("scan/part_.log")).image, np.load("x.npy")) < 1e-3
    part = wp.ct(wp.read_scan("scan/part_.log", slices=slice(10, 30)), method="fbp").image
    assert error(part[8], wp.ct(wp.read_scan("scan"), method="fbp").image[18]) < 0.05


def test_binning_a_cone_gives_cubes(run):
    laboratory("part.xtekct", NIKON, -30 - DEGREES)
    run("ct scan --binning 2 --no-air -o x.tif")
    image = wp.read_image("x.tif")
    assert error(image.values, 10 * MU * voxels((16,) * 3)) < 0.12
    assert image.spacing.depth == pytest.approx(0.2) == image.spacing.across


def test_info_advises_a_binning_for_a_long_job(run, monkeypatch):
    laboratory("part.xtekct", NIKON, -30 - DEGREES)
    told = run("info scan --json")
    assert told["kind"] == "cone-beam scan" and told["advice"] is None
    monkeypatch.setattr("wellposed.cli.facts.HOUR", told["estimated_ct_seconds"] / 14)
    assert "--binning 3" in run("info scan")


def test_a_header_that_does_not_match_its_files_is_refused(run, refused):
    laboratory("part.xtekct", NIKON, DEGREES)
    refused("ct scan --ndim 2 -o x.tif", "cone beam")
    Path("scan/part_0007.tif").unlink()
    refused("ct scan/part.xtekct -o x.tif", "holds 39 files")
    Path("scan/part.xtekct").write_text(NIKON.replace("Projections=40", ""))
    refused("ct scan/part.xtekct -o x.tif", "does not state Projections")
