import gzip
import struct
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from support import blobs, photo


@pytest.fixture(autouse=True)
def data(run):
    for folder in ("mnist", "ct/train", "ct/test"):
        Path("data", folder).mkdir(parents=True)
    digits = np.stack([255 * blobs((12, 12), seed) for seed in range(40)]).astype("u1")
    with gzip.open("data/mnist/t10k-images-idx3-ubyte.gz", "wb") as file:
        file.write(struct.pack(">4I", 2051, *digits.shape) + digits.tobytes())
    for name, size in [("train/a", 56), ("train/b", 64), ("train/c", 72), ("test/d", 48)]:
        np.save(f"data/ct/{name}.npy", photo(size))


@pytest.mark.slow
def test_mnist_resumes_and_refuses_other_settings(run, refused):
    command = "reproduce mnist --data data --preset quick -o out"
    rows = run(f"{command} --json")["rows"]
    assert rows["ACR-SC"]["psnr"] > 16
    assert rows["ACR-SC, Bregman"]["proved_gain"] >= rows["ACR-SC"]["proved_gain"] == 1
    assert "22.72" in Path("out/mnist.md").read_text()
    assert run(f"{command} --json")["rows"] == rows  # times too, so nothing was measured again
    refused(f"{command} --seed 1", "different seed")


@pytest.mark.slow
def test_ct_table_then_rate(run):
    rows = run("reproduce ct-table --data data --preset quick -o out --json")["rows"]
    assert {"FBP", "TV", "U-Net", "LPD", "AR", "ACR", "ACR-SC", "convex"} < set(rows)
    assert rows["ACR-SC"]["psnr"] > rows["FBP"]["psnr"]
    curves = run("reproduce rate --data data --preset quick -o out --json")["rows"]
    assert len(curves) == 6 and all(curve["bound_holds"] for curve in curves.values())
    assert all(PIL.Image.open(f"out/{name}.png").width > 500 for name in ("ct-table", "rate"))


def test_missing_data_is_named(refused):
    refused("reproduce mnist --data elsewhere", "t10k-images")


@pytest.mark.slow
def test_training_on_measured_data_and_using_the_model(run):
    Path("measured").mkdir()
    run("simulate data/ct/test/d.npy -o measured/a.npy --angles 0:180:6 --noise 0.3")
    scan = "--angles 0:180 --crop 48 --noise 0.3 --preset quick --null-penalty 1"
    figures = run(f"train acr-sc data/ct/train -o m.safetensors --measured measured {scan} --json")
    assert 0 < figures["defect_ratio"] < 2
    options = "--method m.safetensors --bregman --max-gain 40 --json"
    result = run(f"ct measured/a.npy -o x.tif --angles 0:180 --size 48 {options}")
    assert result["certificate"]["gain"] <= 40.0001
