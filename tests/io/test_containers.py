"""FITS, HDF5, MATLAB and MRC: nothing of a file is dropped or made up."""

from pathlib import Path

import astropy
import h5py
import hdf5plugin
import mrcfile
import numpy as np
import pytest
from astropy import wcs
from astropy.io import fits
from pytest import approx
from scipy.io import savemat
from support import random, real_file

import wellposed as wp

PLANE = 100 + random((16, 20))
QUICKLY = "--method tikhonov --noise 1"
SAMPLES = sorted(Path(astropy.__file__).parent.rglob("*.fits*"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_every_sample_reads_as_astropy_reads_it():
    count = 0
    for path in (path for path in SAMPLES if path.stat().st_size < 1e6):
        try:
            values = wp.read_image(path).values
        except wp.InputError as refusal:
            assert any(
                cause in str(refusal) for cause in ("no image", "name one", "formats", "SIMPLE")
            )
            continue
        with fits.open(path) as file:
            images = [unit.data for unit in file if unit.is_image and unit.data is not None]
        for own in [values] if any(x.shape == values.shape for x in images) else values:
            assert any(np.array_equal(own, x, equal_nan=True) for x in images), path
        count += 1
    assert count > 20


def test_blank_values_are_nan_and_gzip_is_undone():
    unit = fits.PrimaryHDU(np.array([[-32768, 5], [6, 7]], "i2"))
    unit.header.update(BSCALE=1, BZERO=32768, BLANK=-32768)
    unit.writeto("a.fits.gz")
    assert np.array_equal(wp.read_image("a.fits.gz").values[0], [np.nan, 32773], equal_nan=True)


def test_several_images_stay_extensions_with_their_own_headers(run):
    chips = [fits.ImageHDU(PLANE + k, fits.Header({"CRPIX1": k}), f"CHIP{k}") for k in (1, 2)]
    primary = fits.PrimaryHDU(header=fits.Header({"OBJECT": "M1"}))
    fits.HDUList([primary, *chips, fits.ImageHDU(PLANE, name="ERR")]).writeto("a.fits")
    run(f"denoise a.fits -o b.fits {QUICKLY}")
    with fits.open("b.fits") as file:
        file.verify("exception")
        assert file[0].header["OBJECT"] == "M1" and len(file) == 3
        for k in (1, 2):
            assert file[f"CHIP{k}"].header["CRPIX1"] == k
            assert file[k].data.mean() == approx(PLANE.mean() + k, abs=0.01)


def test_images_of_different_shapes_must_be_named():
    fits.HDUList([fits.PrimaryHDU(PLANE), fits.ImageHDU(PLANE.T, name="TURNED")]).writeto("a.fits")
    with pytest.raises(wp.InputError, match="PRIMARY, TURNED: name one"):
        wp.read_image("a.fits")
    assert np.array_equal(wp.read_image("a.fits:turned").values, PLANE.T)


@pytest.mark.parametrize(
    ("inherit", "kept"), [(True, {"OBJECT", "CROTA2"}), (None, {"OBJECT"}), (False, set())]
)
def test_an_extension_inherits_as_it_says(inherit, kept):
    primary = fits.PrimaryHDU(header=fits.Header({"OBJECT": "M1", "CROTA2": 5.0}))
    own = fits.Header({} if inherit is None else {"INHERIT": inherit})
    fits.HDUList([primary, fits.ImageHDU(PLANE, own)]).writeto("a.fits")
    assert {"OBJECT", "CROTA2"} & set(wp.read_image("a.fits").header) == kept


def test_the_tables_of_sky_coordinates_are_kept():
    sky = wcs.WCS(naxis=2)
    sky.cpdis1 = sky.cpdis2 = wcs.DistortionLookupTable(
        np.eye(3, dtype="f4"), (1, 1), (1, 1), (8, 8)
    )
    file = sky.to_fits()
    file[0].data = PLANE
    file.writeto("a.fits")
    image = wp.read_image("a.fits")
    wp.write_image("b.fits", image.values, image)
    with fits.open("b.fits") as file:
        assert wcs.WCS(file[0], file).all_pix2world([[3, 4]], 0) == approx(
            sky.all_pix2world([[3, 4]], 0)
        )


def test_a_dataset_is_reached_through_any_link_and_filter():
    with h5py.File("part.h5", "w") as file:
        file.create_dataset("frames", data=PLANE, **hdf5plugin.Bitshuffle())
    with h5py.File("a.h5", "w") as file:
        file["outer"], file["alias"] = (
            h5py.ExternalLink("part.h5", "frames"),
            h5py.SoftLink("/outer"),
        )
    for source in ("a.h5", "a.h5:outer", "a.h5:/alias"):
        assert np.array_equal(wp.read_image(source).values, PLANE)
    Path("part.h5").unlink()
    for source in ("a.h5", "a.h5:outer", "a.h5:/alias"):
        with pytest.raises(wp.InputError, match=r"part\.h5:frames, which is missing"):
            wp.read_image(source)


def virtual(path, source):
    layout = h5py.VirtualLayout(PLANE.shape, "f8")
    layout[:] = h5py.VirtualSource(source, "frames", PLANE.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("frames", layout)


def test_a_virtual_dataset_needs_all_its_sources():
    Path("moved").mkdir()
    with h5py.File("moved/part.h5", "w") as file:
        file["frames"] = PLANE
    virtual("moved/middle.h5", "/once/here/part.h5")
    virtual("moved/a.h5", "middle.h5")
    assert np.array_equal(wp.read_image("moved/a.h5").values, PLANE)
    Path("moved/part.h5").unlink()
    with pytest.raises(wp.InputError, match=r"part\.h5"):
        wp.read_image("moved/a.h5")


def test_a_matlab_stack_is_cut_along_the_axis_that_its_shape_shows(run, refused):
    stack = np.stack([PLANE[:, :16] + 10 * k for k in range(9)])
    for values in (stack, np.dstack(stack)):
        savemat("a.mat", {"stack": values})
        run(f"denoise a.mat -o b.npy {QUICKLY}")
        assert np.load("b.npy").mean((1, 2)) == approx(stack.mean((1, 2)), abs=0.01)
    savemat("a.mat", {"stack": random((16, 18, 20))})
    refused(f"denoise a.mat -o b.npy {QUICKLY}", "along which axis")


@pytest.mark.parametrize("target", ["b.npy", "b.fits", "b.h5", "b.mrc"])
def test_files_of_mixed_types_make_one_stack(run, target):
    Path("in").mkdir()
    for k, dtype in enumerate(("u1", "f8", "f4")):
        np.save(f"in/{k}.npy", np.rint(PLANE + 10 * k).astype(dtype))
    run(f"denoise in -o {target} {QUICKLY}")
    assert wp.read_image(target).values.mean((1, 2)) == approx([100, 110, 120], abs=0.2)


def test_mrc_has_its_axes_and_imods_unsigned_bytes():
    volume = np.arange(24, dtype="u1").reshape(2, 3, 4) * 10
    with mrcfile.new("a.mrc", volume.transpose(2, 0, 1).copy().view("i1")) as file:
        file.header.maps, file.header.mapr, file.header.mapc = 1, 3, 2
    with Path("a.mrc").open("r+b") as file:
        file.seek(152)
        file.write((1146047817).to_bytes(4, "little"))
    assert np.array_equal(wp.read_image("a.mrc").values, volume)
    wp.write_image("b.mrc", volume.astype("f4"))
    assert mrcfile.validate("b.mrc") and np.array_equal(mrcfile.read("b.mrc"), volume)


def test_a_real_tilt_series_brings_its_angles():
    scan = wp.read_scan(real_file("scans/tilt/HAADF.ali"), slices=slice(100, 101))
    assert scan.projections.shape == (77, 1, 256) and scan.degrees[[0, -1]].tolist() == [-76, 76]


def test_an_mrc_map_keeps_its_place():
    with mrcfile.new("a.mrc", random((4, 5, 6)).astype("f4")) as file:
        file.voxel_size, file.header.origin, file.nstart = 1, (10, 20, 30), (-5, 0, 2)
    image = wp.read_image("a.mrc")
    wp.write_image("b.mrc", image.values, image)
    with mrcfile.open("b.mrc") as file:
        assert file.header.origin.item() == (10, 20, 30) and file.nstart.item() == (-5, 0, 2)
        assert file.voxel_size.item() == (1, 1, 1)


@pytest.mark.parametrize("name", ["a.fits", "a.ome.tif", "a.mrc"])
@pytest.mark.parametrize("dtype", ["bool", "i1", "u2", "i8", "f2"])
def test_values_of_any_type_are_written(name, dtype):
    wp.write_image(name, values := PLANE.astype(dtype))
    assert np.array_equal(wp.read_image(name).values, values)


def test_each_slice_of_a_cube_knows_its_place(run):
    fits.writeto("a.fits", np.stack([PLANE] * 3), fits.Header({"CRPIX3": 1, "CDELT3": 5}))
    run(f"denoise a.fits -o out/ --format fits {QUICKLY}")
    assert [fits.getval(path, "CRPIX3") for path in sorted(Path("out").glob("*.fits"))] == [
        1,
        0,
        -1,
    ]


def test_a_file_that_the_input_draws_on_is_an_input(refused):
    with h5py.File("part.h5", "w") as file:
        file["frames"] = PLANE
    virtual("a.h5", "part.h5")
    refused(f"denoise a.h5 -o part.h5 --overwrite {QUICKLY}", "also an input")
