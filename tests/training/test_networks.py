import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from support import PSF, blobs, error, photo, psnr, random

import wellposed as wp
from wellposed.training import supervised
from wellposed.training.examples import Examples

BLUR = wp.Blur(wp.gaussian_psf(1.3, 11), (32, 32), "periodic")
IMAGES = [photo(size) for size in (48, 64, 80, 96)]
TINY = {"sizes": {"widths": [4, 8], "residual": True}, "steps": 4, "batch": 2}
VERSION_1 = Path(__file__).parents[1] / "version1"


def own_network():
    return torch.nn.Sequential(torch.nn.Conv2d(1, 1, 5, padding=2, padding_mode="circular"))


def test_the_papers_unet():
    with torch.device("meta"):
        network = wp.UNet((64, 128, 256, 512, 1024), residual=False)
    assert sum(parameter.numel() for parameter in network.parameters()) == 34_523_969


@pytest.mark.parametrize("method", ["nn", "strenn", "certified"])
def test_any_operator_trains_saves_and_loads(A, method, tmp_path):
    images, sizes = (
        [blobs((20, 20), k) for k in range(3)],
        {"sizes": {"iterations": 2}} if method == "certified" else {},
    )
    trained = wp.train(method, A, images, noise=0.01, **TINY | sizes | {"steps": 2})
    trained.save(tmp_path / "model")
    y = A(blobs(A.image_shape))
    assert np.allclose(wp.load(tmp_path / "model", A)(y), trained(y), atol=1e-5)
    assert (trained.certificate is not None) == (method == "certified")


def test_the_three_choices_decide_what_is_learned(monkeypatch):
    made, init = [], Examples.__init__
    monkeypatch.setattr(Examples, "__init__", lambda s, *a, **k: made.append(s) or init(s, *a, **k))
    teacher, front = wp.Tikhonov(BLUR, 0.1), wp.stabilizer("landweber:3", BLUR)
    for method, options in [
        ("nn", {"noise": 0}),
        ("nn", {"noise": 0.1}),
        (
            "strenn",
            {"noise": 0.1, "inject": "after", "teacher": teacher, "stabilizer": "landweber:3"},
        ),
    ]:
        wp.train(method, BLUR, IMAGES, **options, **TINY)
    clean, noisy, taught = made
    assert error(clean.inputs, BLUR(clean.targets)) < 1e-5
    assert float((noisy.inputs - clean.inputs).std()) * noisy.scale == pytest.approx(0.1, rel=0.05)
    assert error(taught.targets, teacher(clean.inputs)) < 1e-5
    assert error(taught.inputs, front(clean.inputs)) < 1e-5


def test_patches_keep_a_lopsided_blur_the_right_way_up():
    A = wp.Blur(PSF, (40, 40), "periodic")
    examples = Examples(A, [torch.tensor(x).float() for x in IMAGES], 0, lambda y: y, (16, 16), 20)
    target, z = examples.batch(16, torch.Generator().manual_seed(0))
    inner = wp.Blur(PSF, (16, 16), "open")
    assert error(inner.frame(z), inner(target)) < 1e-5


def test_own_module_learns_a_teacher_from_measurements_alone(tmp_path):
    y = np.stack([BLUR(blobs((32, 32), k)) + 0.02 * random((32, 32), k) for k in range(9)])
    network, teacher = own_network(), wp.Tikhonov(BLUR, 0.1)
    before = network[0].weight.clone()
    trained = wp.train(
        "renn",
        BLUR,
        measured=y[1:],
        noise=0.02,
        teacher=teacher,
        network=network,
        steps=300,
        rate=0.03,
    )
    assert error(trained(y[0]), teacher(y[0])) < 0.08 and torch.equal(network[0].weight, before)
    trained.save(tmp_path / "model")
    assert np.allclose(
        wp.load(tmp_path / "model", BLUR, network=own_network())(y[0]), trained(y[0])
    )
    assert np.allclose(wp.load(tmp_path / "model", BLUR)(y[0]), trained(y[0]))


def test_renn_from_a_folder_of_measurements(run, refused):
    Path("measured").mkdir()
    for k in range(3):
        np.save(f"measured/{k}.npy", BLUR(blobs((32, 32), k)) + 0.01 * random((32, 32), k))
    options = "-o m.safetensors --psf gaussian:1.3 --noise 0.01 --preset quick --measured measured"
    refused(f"train nn {options}", "teacher")
    assert run(f"train renn {options} --teacher convex --json")["steps"] == 10


def test_mixed_precision_gives_nearly_the_same_step(monkeypatch):
    def image(mixed):
        monkeypatch.setattr(supervised, "has_bfloat16", lambda device: mixed)
        return wp.train("nn", BLUR, IMAGES, noise=0, **TINY)(BLUR(photo(32)))

    assert 0 < error(image(mixed=True), image(mixed=False)) < 0.01


def test_stabilize_repairs_a_copy_of_a_users_network(tmp_path):
    network = own_network().requires_grad_(False)
    network[0].bias.zero_()
    laplacian = torch.tensor([[1.0, -2, 1]]).T * torch.tensor([1.0, -2, 1])
    network[0].weight[0, 0] = torch.nn.functional.pad(
        laplacian + torch.tensor([[0, 0, 0], [0, 1, 0], [0, 0, 0]]), (1,) * 4
    )
    before = network[0].weight.clone()
    repair = wp.stabilize(network, BLUR, IMAGES, noise=0.01, steps=20)
    assert repair.before.gain.worst == pytest.approx(17, rel=0.02)
    assert (
        repair.after.gain.worst < 17 / 5 and repair.after.accuracy > 0.75 * repair.before.accuracy
    )
    assert torch.equal(network[0].weight, before) and "after" in repr(repair)
    repair.save_report(tmp_path / "report.html")
    assert "before" in (tmp_path / "report.html").read_text()


def test_the_parts_of_a_linear_stabilized_network():
    network = own_network().requires_grad_(False)
    network[0].weight.zero_()[0, 0, 2, 2] = 2
    method = wp.Network(BLUR, network, 1, {}, wp.Front("stabilizer", "landweber:1"))
    parts = wp.audit_parts(method, photo(32), noise=0.01, effort=0.3)
    assert parts.lipschitz == pytest.approx(2, rel=1e-3) and parts.product == pytest.approx(
        2, rel=0.02
    )
    assert 0.2 < parts.least_error < np.linalg.norm(photo(32) - BLUR(photo(32)))


def test_the_shipped_networks_tell_their_story():
    x = photo(160)[30:94, 50:101]  # any size
    A = wp.Blur(wp.gaussian_psf(1.3), x.shape, "periodic")
    y, methods = A(x), [wp.load(f"{name}-blur", A) for name in ("nn", "stnn", "certified")]
    assert all(psnr(method(y), x) > psnr(y, x) + 1 for method in methods)
    unstable, *repaired = (psnr(method(y + 0.01 * random(y.shape)), x) for method in methods)
    assert unstable < psnr(y, x) < min(repaired) and methods[2].certificate.gain == 5


@pytest.mark.parametrize(
    ("A", "both"),
    [
        (wp.Blur(wp.gaussian_psf(1.5), (32, 32), "periodic"), "1.3×1.3.*1.5×1.5"),
        (wp.Blur(wp.gaussian_psf(1.3), (32, 32), "open"), "periodic.*open"),
        (wp.Identity((32, 32)), "Blur.*Identity"),
    ],
)
def test_another_operator_is_refused(A, both):
    with pytest.raises(wp.InputError, match=both):
        wp.load("stnn-blur", A)


VARIANTS = {
    "mask": lambda k: wp.Weighted(wp.Identity((16, 16)), random((16, 16), k) > 0),
    "function": lambda k: wp.CustomOperator(lambda x: x.cumsum(k), (16, 16)),
    "axis": lambda k: wp.ParallelBeam((16, 16), np.arange(0, 180, 20), 24, axis=(7.5, 7.5 + k)),
}


@pytest.mark.parametrize("make", VARIANTS.values(), ids=VARIANTS)
def test_a_network_knows_its_operator_by_all_that_it_does(make, tmp_path):
    wp.train("unet", make(0), IMAGES, noise=0.01, **TINY | {"steps": 1}).save(tmp_path / "model")
    assert wp.load(tmp_path / "model", make(0)).training["steps"] == 1
    with pytest.raises(wp.InputError, match="trained for"):
        wp.load(tmp_path / "model", make(1))


def test_a_users_module_may_hold_infinity_but_not_in_its_parameters(tmp_path):
    network, y = own_network(), BLUR(photo(32))
    network.register_buffer("attention_mask", torch.tensor([0, -torch.inf]))
    options = {"network": network, "noise": 0.01, "steps": 1, "checkpoint": tmp_path / "state"}
    wp.train("nn", BLUR, IMAGES, **options).save(tmp_path / "model")
    resumed = wp.train("nn", BLUR, IMAGES, **options)
    assert np.array_equal(wp.load(tmp_path / "model", BLUR, network=network)(y), resumed(y))
    resumed.network[0].bias[0] = torch.inf
    resumed.save(tmp_path / "model")
    with pytest.raises(wp.InputError, match="damaged"):
        wp.load(tmp_path / "model", BLUR, network=network)


@pytest.mark.parametrize("name", ["ridge", "unet"])
def test_files_of_the_first_release_still_open(name, tmp_path):
    y, expected = np.load(VERSION_1 / f"{name}.npy")
    assert error(wp.load(VERSION_1 / f"{name}.safetensors", BLUR, noise=0.02)(y), expected) < 1e-3
    checkpoint = shutil.copy(VERSION_1 / f"{name}.checkpoint", tmp_path)
    images = list(np.arange(3 * 40 * 40.0).reshape(3, 40, 40) % 17 / 17)
    sizes = {"count": 4} if name == "ridge" else {"widths": [2, 4]}
    resumed = wp.train(
        name, wp.Identity((32, 32)), images, noise=0.1, steps=2, sizes=sizes, checkpoint=checkpoint
    )
    assert resumed.training["steps"] == 2


@pytest.mark.slow
def test_the_stability_experiment(run):
    for folder, size in [("train400", 96), ("gopro/train", 96), ("gopro/test", 64)]:
        Path("data/photos", folder).mkdir(parents=True)
        np.save(f"data/photos/{folder}/a.npy", photo(size))
    result = run("reproduce stability-c --data data --preset quick -o out --json")
    assert list(result["rows"]) == ["ReNN", "StReNN", "IS", "certified", "convex"]
    assert result["rows"]["IS"]["distances"] == [0, 0]
    assert result["rows"]["certified"]["worst_gain"] <= result["rows"]["certified"]["proved_gain"]
    assert any(note.startswith("**Holds**: a network's error") for note in result["notes"])
    assert "[0.0605]" in Path("out/stability-c.md").read_text()
    assert PIL.Image.open("out/stability-c.png").width > 500
