"""An audit finds the same gain however a method is handed to it, and no false proof passes."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper, save
from support import photo, random
from torch import nn

import wellposed as wp
from wellposed.cli.signing import shortened

QUICK = {"trials": 2, "levels": ()}
SIDE = 24
IDENTITY = wp.Identity((SIDE, SIDE))
BLUR = wp.Blur(wp.gaussian_psf(1.3), (SIDE, SIDE), "periodic")
IMAGE = torch.tensor(photo(SIDE)).float()[None, None]


class Twitchy(nn.Module):
    """It multiplies a change of up to 0.002 around one image by 9, and passes the rest."""

    def forward(self, y):
        return y + 8 * (y - IMAGE).clamp(-0.002, 0.002)


def as_black_box(method):
    return lambda y: method(torch.tensor(y)).numpy()


@pytest.mark.parametrize("wrap", [lambda f: f, as_black_box], ids=["module", "black box"])
def test_the_gain_is_reported_for_each_size_of_perturbation(wrap):
    audit = wp.audit(wrap(Twitchy()), IDENTITY, IMAGE.numpy(), noise=0.1, effort=0.3, **QUICK)
    gains = {(each.around, each.size): each.gain for each in audit.sizes}
    assert audit.gain.worst == gains["clean", 0.01] == pytest.approx(9, rel=0.02)
    assert gains["clean", 1] == pytest.approx(1 + 8 * 0.002 / 0.1, rel=0.02)
    assert len(gains) == 6 and gains["noisy", 0.01] > 2


@pytest.mark.slow
def test_a_shipped_network_is_searched_as_a_strangers_is_and_a_black_box_nearly():
    network = wp.load("nn-blur", BLUR)
    own, wrapped, hidden = (
        wp.audit(method, BLUR, images, noise=0.01, effort=0.5, **QUICK).gain.worst
        for method, images in [
            (network, IMAGE),
            (lambda y: network(y), IMAGE),
            (as_black_box(network), IMAGE.numpy()),
        ]
    )
    assert own == pytest.approx(wrapped, rel=0.05) and hidden > 0.75 * own


def test_a_module_gets_its_channels_first_whatever_the_images_have():
    images = random((3, SIDE, SIDE, 3))

    def gain(module, images, **options):
        return wp.audit(module, IDENTITY, images, noise=0.1, effort=0.3, **QUICK, **options).gain

    gray = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Conv2d(2, 1, 1))
    assert gain(gray, images[..., 0]) == gain(gray, images[:, None, ..., 0])
    color = nn.Conv2d(3, 3, 3, padding=1)
    first = gain(color, np.moveaxis(images, -1, 1))
    assert gain(color, images, channel_axis=-1).worst == pytest.approx(first.worst, rel=0.01)
    only_without = nn.Sequential(nn.Unflatten(1, (1, SIDE)), gray, nn.Flatten(1, 2))
    assert gain(only_without, images[..., 0]).worst > 0


def test_a_printed_audit_is_a_short_table():
    audit = wp.audit(wp.Tikhonov(BLUR, 0.1, floor=0.12), images=IMAGE, noise=0.1, **QUICK)
    assert len(str(audit).splitlines()) < 10 and audit.verdict in str(audit)
    assert "a floor of 0.05 times the noise" in audit.verdict


def noisy_result(**options):
    y = BLUR(photo(SIDE)) + 0.02 * random((SIDE, SIDE))
    return y, wp.reconstruct(y, BLUR, noise=0.02, **options)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["convex", "tikhonov-differences"])
def test_a_certificate_that_claims_half_the_gain_found_is_caught(method):
    y, result = noisy_result(method=method)
    options = {"data": y, "noise": 0.02, "effort": 0.2, **QUICK}
    honest = wp.audit(result.method, **options)
    assert not honest.certificate_violated and honest.gain.worst <= honest.gain.proven
    part = result.method.parts[0]
    vars(part)["certificate"] = replace(part.certificate, gain=honest.gain.worst / 2)
    assert wp.audit(part, **options).certificate_violated
    assert wp.audit(part, data=y, noise=0.02).certificate_violated


def test_a_floor_does_not_hide_a_false_gain_nor_a_true_one_accuse():
    def method(y):
        return 4 * y + 0.01 * np.sin(1000 * y)

    options = {"data": photo(SIDE), "noise": 0.1, "effort": 0.1, **QUICK}
    for gain, floor, is_false in [(0, 0, True), (1, np.inf, True), (2, 24, True), (4, 0.12, False)]:
        method.certificate = wp.Certificate(gain, "it says so", floor=floor)
        assert wp.audit(method, **options).certificate_violated == is_false


def test_a_solvers_own_error_is_not_reported_as_gain():
    y, result = noisy_result(max_gain=6, tolerance=0.02)
    audit = wp.audit(result.method, data=y, noise=0.002, effort=0.2, **QUICK)
    assert audit.gain.worst <= audit.gain.proven and not audit.certificate_violated


def write_onnx(name, shape, weights):
    """Each pixel's last axis times a matrix, or all of the input times a number."""
    node = helper.make_node("MatMul" if np.ndim(weights) else "Mul", ["y", "w"], ["x"])
    y, x = (helper.make_tensor_value_info(each, TensorProto.FLOAT, shape) for each in "yx")
    tensor = numpy_helper.from_array(np.array(weights, "f4"), "w")
    graph = helper.make_graph([node], "g", [y], [x], [tensor])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), name)


@pytest.fixture
def files(run):
    np.save("images.npy", np.stack([photo(SIDE), photo(SIDE).T]))
    Path("theirs.py").write_text(
        "import sys, torch\n"
        "calls = []\n"
        "def fragile(y):\n"
        "    print('working')\n"
        "    calls.append(1)\n"
        "    return y * [1][len(calls) > 14]\n"
        "quitting = lambda y: sys.exit(1)\n"
        "color = torch.nn.Conv2d(3, 3, 1)\n"
        "color.weight.data = torch.diag(torch.tensor([1.0, 5, 1])).view(3, 3, 1, 1)\n"
    )


OPTIONS = "images.npy --noise 0.1 --effort 0.3 --trials 1"


@pytest.mark.parametrize(
    ("shape", "weights"),
    [
        (["n", 1, "h", "w"], 3),
        ([1, 16, 20], 3),
        ([4, 3, 16, 16], 3),
        ([16, 16, 3], np.diag([1, 3, 1])),
        ([16, "w"], 3),
        (["n", "h", "w", 3], np.diag([1, 3, 1])),
    ],
    ids=[
        "free",
        "fixed and no channels",
        "color in fours",
        "one picture",
        "one plane",
        "channels last",
    ],
)
def test_onnx_files(run, files, shape, weights):
    write_onnx("m.onnx", shape, weights)
    (audit,) = run(f"audit m.onnx {OPTIONS} --json")["audits"]
    assert audit["gain"]["worst"] == pytest.approx(3, rel=0.01)


def test_an_onnx_file_in_python(run):
    write_onnx("m.onnx", ["n", 1, "h", "w"], 3)
    audit = wp.audit("m.onnx", IDENTITY, photo(SIDE), noise=0.1, effort=0.1, **QUICK)
    assert audit.gain.worst == pytest.approx(3, rel=0.01) and audit.name == "m.onnx"


def test_a_color_module_makes_the_command_read_color(run, files):
    found = run(f"audit theirs:color tikhonov {OPTIONS} --json")["audits"]
    assert [audit["gain"]["worst"] for audit in found] == pytest.approx([5, 1], rel=0.05)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("theirs:fragile", "IndexError"),
        ("theirs:quitting", "SystemExit"),
        ("model.pth", "MODULE:NAME"),
        ("model.onnx", "no ONNX model"),
    ],
)
def test_a_model_that_cannot_be_run_ends_with_status_2(run, files, method, cause):
    Path("model.pth").write_bytes(b"PK")
    Path("model.onnx").write_bytes(b"PK")
    assert cause in run(f"audit {method} {OPTIONS}", status=2).splitlines()[-1]


def test_the_record_names_the_bytes_and_no_absolute_path(run, files, tmp_path):
    def digest(path):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()

    write_onnx("m.onnx", ["n", 1, "h", "w"], 3)
    record = run(f"audit {tmp_path}/m.onnx {OPTIONS} --seed 4 --report a.html --json")["provenance"]
    assert record["weights"] == {"m.onnx": digest("m.onnx")}
    assert record["inputs"] == {"images.npy": digest("images.npy")}
    assert (record["version"], record["seed"], record["effort"]) == (wp.__version__, 4, 0.3)
    assert record["command"].startswith("wellposed audit m.onnx images.npy")
    page = Path("a.html").read_text()
    assert digest("m.onnx") in page and record["date"] in page and str(tmp_path) not in page

    record = run("denoise images.npy -o x.npy --json")["provenance"]
    shipped = Path(wp.__file__).parent / "weights/ridge-photo.safetensors"
    assert record["weights"][shipped.name] == digest(shipped)


def test_an_onnx_model_that_mixes_its_batch_is_named(run):
    nodes = [
        helper.make_node("ReduceMean", ["y"], ["m"]),
        helper.make_node("Sub", ["y", "m"], ["x"]),
    ]
    y, x = (helper.make_tensor_value_info(v, TensorProto.FLOAT, ["n", 1, "h", "w"]) for v in "yx")
    opset = [helper.make_opsetid("", 17)]
    graph = helper.make_graph(nodes, "g", [y], [x])
    save(helper.make_model(graph, opset_imports=opset, ir_version=9), "m.onnx")
    images = np.stack([photo(SIDE), 2 * photo(SIDE)])
    audit = wp.audit("m.onnx", IDENTITY, images, noise=0.1, effort=0.1, **QUICK)
    assert audit.batch_dependent and audit.gain.worst == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        ("-o/home/me/x.tif", "-ox.tif"),
        ("--psf=/home/Doe, Jo/p.tif", "--psf=p.tif"),
        ("/home/me/d.h5:/entry/data", "d.h5:/entry/data"),
        ("tv,/home/me/a.onnx,/home/me/b.py:net", "tv,a.onnx,b.py:net"),
        ("scans/1,2.tif", "scans/1,2.tif"),
    ],
)
def test_absolute_paths_are_cut_from_the_command(typed, recorded):
    assert shortened(typed) == recorded
