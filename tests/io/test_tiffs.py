"""A TIFF's values, planes and lengths mean what its tags, ImageJ and OME say."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from pytest import approx
from support import random

import wellposed as wp

PLANE = (500 + 10 * random((16, 20))).astype("u2")
QUICKLY = "--method tikhonov --noise 10"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewritten(source, target):
    image = wp.read_image(source)
    wp.write_image(target, image.values.astype("f4"), image)
    return wp.read_image(target)


def test_imagejs_calibration_is_applied():
    def saved(calibration):
        planes = np.stack([PLANE, PLANE])
        tifffile.imwrite("a.tif", planes, imagej=True, metadata=calibration | {"vunit": "HU"})
        return "a.tif"

    image = wp.read_image(saved({"cf": 1, "c0": -1000, "c1": 2, "c2": 0.001}))
    assert image.values[1] == approx(-1000 + 2.0 * PLANE + 0.001 * PLANE.astype(float) ** 2)
    assert image.unit == "HU"
    with pytest.raises(wp.InputError, match="calibration"):
        wp.read_image(saved({"cf": 7, "c0": 1}))


def test_where_zero_is_white_numbers_and_look_are_kept():
    tifffile.imwrite("a.tif", PLANE, photometric="miniswhite")
    again = rewritten("a.tif", "b.tif")
    assert again.inverted and np.array_equal(again.values, PLANE)
    assert np.array_equal(rewritten("a.tif", "b.png").values, 65535 - PLANE)


@pytest.mark.parametrize("mode", ["YCbCr", "LAB"])
def test_other_color_spaces_become_rgb(mode):
    colors = np.array([[(200, 40, 30), (30, 160, 60), (60, 80, 190), (128, 128, 128)]], "u1")
    PIL.Image.fromarray(colors).convert(mode).save("a.tif")
    assert np.abs(wp.read_image("a.tif").values - colors.astype(int)).max() <= 3


@pytest.mark.parametrize(
    ("photometric", "extra"), [("minisblack", 1), ("minisblack", 4), ("rgb", 1)]
)
def test_bands_that_are_no_alpha_are_planes(photometric, extra):
    bands = np.dstack([PLANE + k for k in range(extra + (3 if photometric == "rgb" else 1))])
    options = {"planarconfig": "contig", "extrasamples": ["unspecified"] * extra}
    tifffile.imwrite("a.tif", bands, photometric=photometric, **options)
    again = rewritten("a.tif", "b.tif")
    assert again.alpha is None and again.axes == "C"
    assert np.array_equal(np.dstack(again.values), bands)


def test_premultiplied_colors_are_divided_by_their_alpha():
    pixels = np.tile(np.array([20, 40, 51, 51], "u1"), (4, 5, 1))
    tifffile.imwrite("a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert wp.read_image("a.tif").samples()[0, 0].tolist() == [100, 200, 255, 51]


def test_pages_stay_in_order_however_each_is_compressed():
    with tifffile.TiffWriter("a.tif") as file:
        for k in range(6):
            file.write(PLANE + k, metadata=None, compression="lzw" if k % 2 else None)
    assert (wp.read_image("a.tif").values - PLANE)[:, 0, 0].tolist() == list(range(6))


def ome(planes, slices, channels=1, uuid=""):
    kinds = "".join(f'<Channel ID="Channel:0:{c}" SamplesPerPixel="1"/>' for c in range(channels))
    return (
        '<?xml version="1.0"?>'
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {uuid}>'
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="20" '
        f'SizeY="16" SizeZ="{slices}" SizeC="{channels}" SizeT="1">{kinds}{"".join(planes)}'
        "</Pixels></Image></OME>"
    )


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("order", [(5, 4, 3, 2, 1, 0), (0, 3, 1, 4, 2, 5), (0, 2, 1, 3, 4, 5)])
def test_ome_planes_lie_where_they_are_listed(order, compression):
    listed = (
        f'<TiffData IFD="{k}" FirstC="{n // 3}" FirstZ="{n % 3}" PlaneCount="1"/>'
        for k, n in enumerate(order)
    )
    pages, options = np.stack([PLANE + n for n in order]), {"compression": compression}
    tifffile.imwrite("a.ome.tif", pages, description=ome(listed, 3, 2), metadata=None, **options)
    assert (wp.read_image("a.ome.tif").values - PLANE)[..., 0, 0].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_an_ome_set_is_read_once_and_whole(run, refused):
    Path("set").mkdir()
    uuids = {name: f"urn:uuid:{k:08}-0000-0000-0000-000000000000" for k, name in enumerate("cab")}
    listed = [
        f'<TiffData FirstZ="{z}" PlaneCount="1">'
        f'<UUID FileName="{name}.ome.tif">{uuid}</UUID></TiffData>'
        for z, (name, uuid) in enumerate(uuids.items())
    ]
    for z, (name, uuid) in enumerate(uuids.items()):
        xml = ome(listed, 3, uuid=f'UUID="{uuid}"')
        tifffile.imwrite(f"set/{name}.ome.tif", PLANE + 100 * z, description=xml, metadata=None)
    run(f"denoise set -o a.npy {QUICKLY}")
    assert np.load("a.npy").mean((1, 2)) == approx([500, 600, 700], abs=2)
    Path("set/b.ome.tif").unlink()
    refused(f"denoise set/a.ome.tif -o b.npy {QUICKLY}", "b.ome.tif is missing")


def test_ome_positions_are_a_stack():
    with tifffile.TiffWriter("a.ome.tif") as file:
        for k in range(2):
            file.write(np.stack([PLANE + k] * 5), metadata={"axes": "ZYX"})
    assert (wp.read_image("a.ome.tif").values - PLANE)[..., 0, 0].tolist() == [[0] * 5, [1] * 5]


@pytest.mark.parametrize("target", ["b.tif", "b.ome.tif", "b.h5", "b.mrc"])
@pytest.mark.parametrize("dialect", ["ome", "imagej"])
def test_each_length_has_its_own_unit(dialect, target):
    metadata = {"unit": "Å".encode("unicode_escape").decode().replace("x", "u00"), "zunit": "nm"}
    metadata |= {"spacing": 3, "finterval": 250, "tunit": "ms"}
    if dialect == "ome":
        metadata = {"PhysicalSizeX": 4, "PhysicalSizeXUnit": "Å", "PhysicalSizeZ": 0.003}
        metadata |= {"PhysicalSizeY": 0.5, "PhysicalSizeYUnit": "nm", "TimeIncrement": 0.25}
    options = {dialect: True, "resolution": (1 / 4, 1 / 5)}
    tifffile.imwrite("a.tif", np.stack([PLANE] * 5), metadata=metadata | {"axes": "ZYX"}, **options)
    again = rewritten("a.tif", target)
    spacing = again.spacing.in_unit("nm")
    assert (spacing.across, spacing.down, spacing.depth) == approx((0.4, 0.5, 3), rel=1e-5)
    if target.endswith("tif"):
        with tifffile.TiffFile(target) as file:
            assert again.interval == 0.25 and file.is_ome == ("ome" in target)


@pytest.mark.parametrize("options", [{"imagej": True}, {"compression": "zlib", "metadata": None}])
def test_a_stack_that_was_cut_short_is_refused(options):
    tifffile.imwrite("a.tif", np.stack([PLANE] * 6), **options)
    with tifffile.TiffFile("a.tif") as file:
        end = file.pages[3].dataoffsets[0] if "imagej" in options else file.pages[3].offset
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:end])
    with pytest.raises(wp.InputError, match="truncated"):
        wp.read_image("a.tif")


@pytest.mark.parametrize(("axes", "positions"), [("CZ", 1), ("C", 2), ("TZC", 2)])
def test_axes_that_imagej_cannot_hold_are_kept_as_ome(axes, positions):
    with tifffile.TiffWriter("a.ome.tif") as file:
        for _ in range(positions):
            metadata = {"axes": axes + "YX", "PhysicalSizeX": 2, "PhysicalSizeZ": 7}
            file.write(np.tile(PLANE, (2,) * len(axes) + (1, 1)), metadata=metadata)
    again = rewritten("a.ome.tif", "b.tif")
    assert again.axes == "Q" * (positions > 1) + axes and again.spacing.depth == 7
