"""However a scan is stored, it reads as the same line integrals."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from pytest import approx
from support import real_file

import wellposed as wp

DEGREES = np.arange(0, 180, 15.0)
INTEGRALS = np.random.default_rng(0).uniform(0, 1, (12, 5, 14))
VIEWS = 10 + 1000 * np.exp(-INTEGRALS)
FLAT, DARK = np.full((1, 5, 14), 1010.0), np.full((1, 5, 14), 10.0)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(source, **options):
    scan = wp.read_scan(source, **options)
    assert scan.projections == approx(INTEGRALS, abs=1e-5) and scan.degrees == approx(DEGREES)
    part = wp.read_scan(source, slices=slice(1, 4, 2), **options)
    assert part.projections == approx(INTEGRALS[:, 1:4:2], abs=1e-5)


def nexus(path, views=VIEWS, entry="entry", detector="detector", more=()):
    with h5py.File(path, "a") as file:
        group = file.create_group(entry)
        group[f"instrument/{detector}/data"] = np.concatenate([FLAT, views, DARK])
        group[f"instrument/{detector}/image_key"] = [1, *[0] * 12, 2]
        angles = "sample/rotation_angle" if detector == "detector" else f"{detector}/stage_theta"
        group[angles] = [0, *DEGREES, 0]
        for name, value, attributes in more:
            group[name] = value
            group[name].attrs.update(attributes)
    return path


def half_turn(axis):
    attributes = {"transformation_type": "rotation", "units": "deg", "vector": np.eye(3)[axis]}
    return f"instrument/detector/transformations/r{axis}", 180, attributes


GRAVITY = "instrument/detector/transformations/gravity", np.nan, {}


@pytest.mark.parametrize(
    ("more", "flipped"),
    [
        ([("instrument/detector/x_flipped", True, {})], 2),
        ([("instrument/detector/y_flipped", True, {})], 1),
        ([half_turn(1)], 2),
        ([half_turn(0), half_turn(1)], (1, 2)),
        ([half_turn(2), GRAVITY], 2),
        ([half_turn(1), GRAVITY], 1),
    ],
)
def test_a_flipped_detector(more, flipped):
    check(nexus("a.nx", np.flip(VIEWS, flipped), more=more))


def test_entries_are_named_if_there_are_several():
    nexus(nexus("a.nx", VIEWS[::-1], "first"), entry="second", detector="pco")
    with pytest.raises(wp.InputError, match="first, second: name one"):
        wp.read_scan("a.nx")
    check("a.nx:second")
    with h5py.File("master.nx", "w") as file:
        file["scan"] = h5py.ExternalLink("a.nx", "second")
    check("master.nx")
    Path("a.nx").unlink()
    with pytest.raises(wp.InputError, match=r"a\.nx:second, which is missing"):
        wp.read_scan("master.nx")


def test_a_scan_takes_only_the_fields_that_it_lacks():
    np.save("dark.npy", DARK[0])
    with pytest.raises(wp.InputError, match="its own darks"):
        wp.read_scan(nexus("a.nx"), darks="dark.npy")
    with h5py.File("a.nx", "a") as file:
        file["entry/instrument/detector/image_key"][-1] = 3
    check("a.nx", darks="dark.npy")


@pytest.mark.parametrize(
    ("width", "heights"), [(2, [-6, -3, 0, 3, 6]), (np.nan, [-2, -1, 0, 1, 2])]
)
def test_rows_may_be_higher_than_bins_are_wide(width, heights):
    sizes = {"x": width, "y": 6}
    more = [(f"instrument/detector/{a}_pixel_size", n, {"units": "um"}) for a, n in sizes.items()]
    scan = wp.read_scan(nexus("a.nx", more=more))
    assert scan.heights == approx(heights) and bool(scan.geometry) == (width == 2)


def test_a_real_beamlines_file_with_broken_links_to_other_detectors():
    scan = wp.read_scan(real_file("scans/diad/k11-18014.nxs"), slices=slice(10, 11))
    assert scan.projections.shape == (3001, 1, 26) and np.ptp(scan.degrees) == approx(180, abs=0.1)


def exchange(views=VIEWS, axes="theta:y:x", **more):
    order = [("theta", "y", "x").index(axis) for axis in axes.split(":")]
    with h5py.File("a.h5", "w") as file:
        for name, stack in {"data": views, "data_white": FLAT, "data_dark": DARK}.items():
            file[f"exchange/{name}"] = stack.transpose(order)
        file["exchange/data"].attrs["axes"] = axes
        file["exchange"].update(more)
    return "a.h5"


@pytest.mark.parametrize("axes", ["y:theta:x", "x:y:theta", "theta:x:y"])
def test_data_exchange_in_any_order(axes):
    check(exchange(axes=axes, theta=DEGREES))


def test_data_exchange_without_angles_and_with_shifts():
    down, across = np.arange(12) % 3 - 1, np.arange(12) % 5 - 2
    views = np.stack([np.roll(v, s, (0, 1)) for v, *s in zip(VIEWS, down, across, strict=True)])
    scan = wp.read_scan(
        exchange(views, data_shift_x=across, data_shift_y=down), slices=slice(1, 4, 2)
    )
    assert scan.projections[..., 2:-2] == approx(INTEGRALS[:, 1:4:2, 2:-2], abs=1e-5)
    assert scan.degrees[[0, -1]].tolist() == [0, 180]


@pytest.mark.parametrize(
    "name", ["v{k}", "v_{angle:.2f}_{k:02}", "v_{angle:.1f}deg", "v_{angle:+.0f}"]
)
def test_each_file_of_a_folder_gets_its_own_angle(name):
    degrees = np.random.default_rng(0).permutation(np.arange(-82, 90, 15.0))
    for folder in ("scan/views", "scan/preview"):
        Path(folder).mkdir(parents=True)
    for k, angle in enumerate(degrees):
        tifffile.imwrite(f"scan/views/{name.format(k=k, angle=angle)}.tif", np.full((2, 9), angle))
    tifffile.imwrite("scan/preview/slice.tif", np.zeros((9, 9)))
    np.savetxt("scan/angles.txt", degrees)
    scan = wp.read_scan("scan")
    assert np.array_equal(scan.projections[:, 0, 0], scan.degrees)


@pytest.mark.parametrize(
    ("names", "cause"),
    [("a_1_0 a_1_1 a_2_0 a_2_1", "two scans"), ("a0 a1 a2 a4 a5", "missing after the number 2")],
)
def test_a_folder_holds_one_whole_scan(refused, names, cause):
    Path("scan").mkdir()
    for name in names.split():
        np.save(f"scan/{name}.npy", INTEGRALS[0])
    refused("ct scan --angles 0:180 -o out.npy", cause)
