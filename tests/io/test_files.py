import h5py
import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pydicom.data
import pytest
import tifffile

import wellposed as wp
from wellposed.io.image import Image
from wellposed.io.images import read_image, write_image
from wellposed.storage import atomic

rng = np.random.default_rng(0)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_every_bit_survives(tmp_path, suffix, dtype, samples):
    pixels = rng.integers(0, np.iinfo(dtype).max, (6, 7, samples), dtype)
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(pixels))
    image = read_image(tmp_path / "in.png")
    write_image(tmp_path / f"out{suffix}", image.values.astype("f4"), image)
    assert np.array_equal(np.atleast_3d(read_image(tmp_path / f"out{suffix}").samples()), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(rng.integers(0, 255, (6, 9, 3), np.uint8)).save(
        tmp_path / "a.jpg", exif=exif
    )
    with PIL.Image.open(tmp_path / "a.jpg") as file:
        assert np.array_equal(
            read_image(tmp_path / "a.jpg").values, PIL.ImageOps.exif_transpose(file)
        )


def test_palette_png_is_color(tmp_path):
    picture = PIL.Image.fromarray(rng.integers(0, 255, (6, 9, 3), np.uint8)).quantize(16)
    picture.save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png").values, picture.convert("RGB"))


def test_planar_color_and_gray_stacks_are_told_apart(tmp_path):
    values = rng.random((3, 6, 7), np.float32)
    tifffile.imwrite(tmp_path / "rgb.tif", values, photometric="rgb", planarconfig="separate")
    tifffile.imwrite(tmp_path / "stack.tif", values, photometric="minisblack", compression="lzw")
    assert np.array_equal(read_image(tmp_path / "rgb.tif").values, np.moveaxis(values, 0, -1))
    assert np.array_equal(read_image(tmp_path / "stack.tif").values, values)


def test_dicom_is_in_hounsfield_units():
    from pathlib import Path

    path = Path(pydicom.data.get_testdata_file("CT_small.dcm", download=False))
    assert np.array_equal(read_image(path).values, pydicom.dcmread(path).pixel_array - 1024)


def test_float_png_is_stretched_not_clipped(tmp_path):
    values = np.array([[-300.0, 0, 900]])
    write_image(tmp_path / "a.png", values, Image(values))
    assert read_image(tmp_path / "a.png").values.tolist() == [[0, 16384, 65535]]


def test_scan_is_corrected_and_repaired(tmp_path):
    integrals = np.broadcast_to(np.linspace(0, 2, 12), (5, 2, 12))
    counts = 100 + 1000 * np.exp(-integrals)
    counts[3, 1, 4] = 90
    flats = np.full((2, 2, 12), 1100.0)
    flats[:, 0, 7] = 100
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["exchange/data"], file["exchange/data_white"] = counts, flats
        file["exchange/data_dark"] = np.full((1, 2, 12), 100)
        file["exchange/theta"] = np.deg2rad([0, 36, 72, 108, 144])
        file["exchange/theta"].attrs["units"] = np.bytes_("rad")
    scan = wp.read_scan(tmp_path / "a.h5")
    assert scan.repaired == 6
    assert np.allclose(scan.projections, integrals, atol=1e-5)
    assert np.allclose(scan.degrees, [0, 36, 72, 108, 144])


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(wp.InputError, match="No space"), atomic(tmp_path / "a") as partial:
        partial.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
