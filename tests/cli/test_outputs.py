"""A command replaces its own outputs, and other files only when it is told to."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from support import photo, random

import wellposed as wp

NOISY = (photo(24) + 0.03 * random((24, 24))).astype("f4")
DENOISE = "denoise in.npy --method tikhonov --noise 0.03"


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.png", "a.h5", "a.fits", "a.mrc"])
def test_only_a_marked_file_is_replaced_unasked(run, refused, name):
    np.save("in.npy", NOISY)
    Path(name).write_text("someone's only copy")
    refused(f"{DENOISE} -o {name}", "--overwrite")
    run(f"{DENOISE} -o {name} --overwrite")
    run(f"{DENOISE} -o {name} --weight 0.125")
    stored = Path(name).read_bytes()
    assert f"wellposed {wp.__version__}".encode() in stored and b"0.125" in stored


def test_a_report_and_a_model_are_not_written_over_other_files(run, refused):
    np.save("in.npy", NOISY)
    for name in ("a.html", "a.safetensors"):
        Path(name).write_text("<html>notes")
    refused(f"{DENOISE} -o a.npy --report a.html", "--overwrite")
    refused("train ridge in.npy --noise 0.1 -o a.safetensors", "--overwrite")
    run(f"{DENOISE} -o a.npy --report b.html")
    run(f"{DENOISE} -o a.npy --report b.html")


@pytest.mark.parametrize("suffix", ["tif", "npy"])
def test_the_originals_in_an_output_folder_stay(run, refused, suffix):
    for folder in ("noisy", "clean"):
        Path(folder).mkdir()
        (tifffile.imwrite if suffix == "tif" else np.save)(f"{folder}/a.{suffix}", NOISY)
    command = "denoise noisy -o clean/ --method tikhonov --noise"
    refused(f"{command} 0.03", f"a.{suffix} exists")
    run(f"{command} 0.03 --overwrite")
    run(f"{command} 0.03")
    refused(f"{command} 0.05", "different noise")
    run(f"{command} 0.05 --overwrite")


def test_a_mark_names_no_folder(run):
    Path("private").mkdir()
    np.save("in.npy", NOISY)
    np.save("private/psf.npy", wp.gaussian_psf(0.5, 3))
    run("deblur in.npy --psf private/psf.npy -o a.tif --method tikhonov --noise 0.03")
    assert b"psf.npy" in Path("a.tif").read_bytes() and b"private" not in Path("a.tif").read_bytes()


def test_a_file_is_the_users_once_they_have_made_it_from_ours(run, refused):
    np.save("in.npy", NOISY)
    run(f"{DENOISE} -o a.fits")
    fits.writeto("mine.fits", 2 * NOISY, fits.getheader("a.fits"))
    refused(f"{DENOISE} -o mine.fits", "--overwrite")
    run(f"{DENOISE} -o a.h5")
    with h5py.File("a.h5", "a") as file:
        file["labels"] = [1, 2]
    refused(f"{DENOISE} -o a.h5", "--overwrite")


def test_starting_over_leaves_no_slice_of_the_run_before(run):
    for count in (5, 2):
        np.save("in.npy", np.stack([NOISY] * count))
        run(f"{DENOISE} -o out/ --overwrite")
    assert len(list(Path("out").glob("*.tif"))) == 2
