"""The same data in every format and spelling gives the same array, or a message."""

from pathlib import Path

import h5py
import numpy as np
import PIL.Image
import pydicom
import pydicom.data
import pytest
import tifffile
from astropy.io import fits
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from support import photo

import wellposed as wp
from wellposed.cli import parse
from wellposed.instruments.camera.psf import prepared_psf
from wellposed.io.curves import SRGB, profile_for
from wellposed.io.image import Spacing

STACK = np.random.default_rng(0).integers(0, 60000, (2, 20, 24)).astype("u2")
fuzz = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def hdf5(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("some/where", data=values, **options)
        file["exposure"] = [0.1]


def mat73(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["image"] = values.T
        file["image"].attrs["MATLAB_class"] = np.bytes_("uint16")
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def paged(path, values):
    for page in values:
        tifffile.imwrite(path, page, append=True)


SAVERS = {
    "plain.tif": tifffile.imwrite,
    "big.TIFF": lambda p, v: tifffile.imwrite(p, v, bigtiff=True, byteorder=">"),
    "packed.tif": lambda p, v: tifffile.imwrite(p, v, compression="zlib", tile=(16, 16)),
    "imagej.tif": lambda p, v: tifffile.imwrite(p, v, imagej=True),
    "a.ome.tif": lambda p, v: tifffile.imwrite(p, v, ome=True),
    "paged.tif": paged,
    "fortran.npy": lambda p, v: np.save(p, np.asfortranarray(v)),
    "a.npz": lambda p, v: np.savez_compressed(p, image=v, gain=2),
    "five.mat": lambda p, v: savemat(p, {"s": {"image": v, "name": "x"}}),
    "seven.mat": mat73,
    "a.h5": lambda p, v: hdf5(p, v, compression="gzip"),
    "a.fits": fits.writeto,
    "extension.fits": lambda p, v: fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(v)]).writeto(
        p
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_values(name, tmp_path):
    SAVERS[name](tmp_path / name, STACK)
    image = wp.read_image(tmp_path / name)
    assert np.array_equal(image.values, STACK) and image.full_scale == 65535


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.filterwarnings("ignore")
def test_damaged_files_get_a_message(name, tmp_path):
    SAVERS[name](path := tmp_path / name, STACK)
    whole, rng, refusals = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(12):
        damaged = bytearray(whole[: rng.integers(len(whole))] if rng.random() < 0.5 else whole)
        if name.endswith(("npy", "npz", "tif")) and damaged:
            damaged[rng.integers(min(200, len(damaged)))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            assert wp.read_image(path).values.ndim > 1
        except wp.InputError as error:
            refusals += name in str(error)
    assert refusals


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".h5", ".fits"])
def test_outputs_hold_values_exactly(suffix, tmp_path):
    values = (STACK.reshape(2, 2, 10, 24) - 3e4).astype("f4") / 7
    wp.write_image(tmp_path / f"a{suffix}", values)
    assert np.array_equal(wp.read_image(tmp_path / f"a{suffix}").values, values)


def test_several_arrays_must_be_named(tmp_path):
    np.savez(tmp_path / "a.npz", first=STACK[0], second=STACK[1])
    with pytest.raises(wp.InputError, match="first, second: name one"):
        wp.read_image(tmp_path / "a.npz")
    assert np.array_equal(wp.read_image(f"{tmp_path}/a.npz:second").values, STACK[1])


def test_size_is_refused_from_the_header(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (10**6, 10**6), "f4", chunks=(8, 8))
    with pytest.raises(wp.InputError, match="limit"):
        wp.read_image(tmp_path / "a.h5")


def test_pixel_size_and_header_reach_the_output(run):
    metadata = {"unit": "micron", "spacing": 2.5, "axes": "ZYX"}
    tifffile.imwrite("a.tif", STACK, imagej=True, resolution=(4, 5), metadata=metadata)
    assert "slice by slice" in run("denoise a.tif -o b.tif --method tikhonov")
    assert wp.read_image("b.tif").spacing == Spacing(0.2, 0.25, "um", 2.5)
    fits.writeto("a.fits", STACK[0], fits.Header({"BUNIT": "adu", "CRVAL1": 83.6}))
    run("denoise a.fits -o b.fits --method tikhonov")
    assert (fits.getval("b.fits", "CRVAL1"), fits.getval("b.fits", "BUNIT")) == (83.6, "adu")
    assert fits.getdata("b.fits").mean() == pytest.approx(STACK[0].mean(), rel=0.01)
    PIL.Image.fromarray(STACK[0]).save("a.png", dpi=(254, 254))
    run("denoise a.png -o b.png --method tikhonov")
    assert PIL.Image.open("b.png").info["dpi"] == pytest.approx((254, 254))


def test_a_dicom_series_is_stacked_by_position(run):
    Path("series").mkdir()
    file = pydicom.dcmread(pydicom.data.get_testdata_file("CT_small.dcm", download=False))
    for name, height in [("IM1", 4), ("IM2", 0), ("IM10", 2)]:
        file.ImagePositionPatient, file.RescaleIntercept = [0, 0, height], 100 * height
        file.save_as(f"series/{name}")
    run("denoise series -o a.tif --method tikhonov")
    stack = wp.read_image("a.tif")
    assert np.diff(stack.values.mean((1, 2))) == pytest.approx([200, 200], abs=1)
    assert (stack.spacing.across, stack.spacing.depth) == pytest.approx((0.661468, 2))


def test_srgb_is_deblurred_in_linear_light(run):
    A = wp.Blur(wp.gaussian_psf(1.5), (64, 64), "open")
    light = 240 * np.kron(photo(16) > 0.5, np.ones((4, 4))) + 4
    seen = PIL.Image.fromarray(SRGB.from_linear(A(light), 255).round().astype("u1"))
    seen.save("tagged.png", icc_profile=profile_for(None, color=False))
    seen.save("untagged.png")
    errors = []
    for name in ("tagged.png", "untagged.png", "tagged.png --linear"):
        run(f"deblur {name} -o out.png --psf gaussian:1.5")
        out = wp.read_image("out.png")
        assert out.srgb == name.startswith("tagged")
        errors.append(np.std(SRGB.to_linear(out.values, 255) - A.frame(light)))
    assert errors[0] < 0.6 * errors[1] and errors[1] == errors[2]


@pytest.mark.parametrize(
    "text",
    [
        "0\n22.5\n45\n67.5\n",
        "\ufeffangle (°)\r\n\r\n0\r\n22,5\r\n45\r\n67,5\r\n\r\n",
        "0,0\n22,5\n45,0\n67,5",
        "0,22.5,45,67.5",
        "[0, 22.5, 45, 67.5]",
        "0;22,5;45;67,5;",
        "# made by hand\n0\t22,5\t45\t67,5 # four",
        "view,angle\n1,0\n2,22.5\n3,45\n4,67.5",
        '"0,0","22,5","45,0","67,5"',
        "theta [rad]\n0\n0.3926991\n0.7853982\n1.178097",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_angle_lists(text, encoding, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert parse.angles(str(tmp_path / "a.txt"), 4) == pytest.approx([0, 22.5, 45, 67.5], abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "0.5 1 2\n3 4 5.5",
        "a,b,c\n0.5,1,2\n\n3,4,5.5\n",
        "0,5;1;2\n3;4;5,5",
        "0,5\t1\t2\n3\t4\t5,5",
        ",0,1,2\n0,0.5,1,2\n1,3,4,5.5",
        "1,2,4\n6,8,11",
    ],
)
def test_psf_tables(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert np.allclose(parse.psf(str(tmp_path / "a.csv")), np.array([[1, 2, 4], [6, 8, 11]]) / 32)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,0\n1,5\n2,9", "could be a decimal"),
        ("0\n1O\n20", "line 2"),
        ("0,,20", "missing"),
        ("", "no line"),
    ],
)
def test_unclear_lists_are_named(text, cause, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(wp.InputError, match=cause):
        parse.angles(str(tmp_path / "a.txt"), 3)


@fuzz
@given(
    text=st.text('0123456789,.;:\t\n -e"#[nai', max_size=24),
    name=st.sampled_from(["", "disk:", "motion:"]),
)
def test_any_text_gives_values_or_a_message(text, name, tmp_path):
    (path := tmp_path / "a.txt").write_text(text)
    for read, arguments in [
        (parse.angles, (str(path), 3)),
        (parse.angles, (text, 3)),
        (parse.psf, (name + text[:2] + text[2:].partition(":")[1] if name else str(path),)),
    ]:
        try:
            assert np.isfinite(read(*arguments)).all()
        except wp.InputError as error:
            assert str(error)


def test_named_psfs():
    assert 1 / parse.psf("disk:4").max() == pytest.approx(16 * np.pi, rel=0.02)
    assert np.allclose(parse.psf("motion:5")[3], [0, 0.2, 0.2, 0.2, 0.2, 0.2, 0])
    assert parse.psf("motion:7:45")[2, 6] > 0 == parse.psf("motion:7:45")[2, 2]
    assert parse.psf("airy:3")[15, 18] < 1e-9 < parse.psf("airy:3")[15, 19]


@pytest.mark.parametrize("noise", [0, 2])
def test_a_measured_psf_is_cleaned_and_centered(noise):
    true = wp.gaussian_psf(1.5, 31)
    bead = (
        20_000 * np.roll(true, (4, -6), (0, 1))
        + 300
        + noise * np.random.default_rng(0).normal(size=(31, 31))
    )
    found = prepared_psf(bead).psf
    margins = [((41 - n) // 2,) * 2 for n in found.shape]
    assert np.abs(np.pad(found, margins) - np.pad(true, 5)).sum() < 0.04


@pytest.mark.parametrize(
    "psf",
    [
        np.ones((9, 9)),
        wp.gaussian_psf(3, 11),
        wp.gaussian_psf(1.3, 11),
        wp.airy_psf(2),
        wp.airy_psf(2.7, 21),
        wp.disk_psf(4),
    ],
)
def test_a_computed_psf_is_left_alone(psf):
    assert np.allclose(prepared_psf(psf).psf, psf / psf.sum(), atol=1e-12)
