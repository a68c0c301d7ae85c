"""Denoisers and color networks are repaired, into files that need none of the user's code."""

import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import error, photo, random
from torch import nn
from torch.nn.functional import interpolate, max_pool2d

import wellposed as wp

IMAGES = np.stack([photo(96)[r : r + 16, c : c + 16] for r in (10, 40, 70) for c in (20, 50)])
IDENTITY = wp.Identity((16, 16))


class Smoother(nn.Module):
    """It averages neighbors, and wrongly triples the differences across a row."""

    def __init__(self, channels=1):
        super().__init__()
        self.layer = nn.Conv2d(channels, channels, 3, padding=1, padding_mode="replicate")
        taps = torch.full((3, 3), 1 / 9) + torch.tensor([[0, 0, 0], [-0.75, 1.5, -0.75], [0, 0, 0]])
        self.layer.weight.data = torch.eye(channels)[..., None, None] * taps
        self.layer.bias.data.zero_()

    def forward(self, y):
        return self.layer(y)


def test_a_denoiser_is_repaired():
    repair = wp.stabilize(Smoother(), IDENTITY, IMAGES, noise=0.05, steps=20)
    assert repair.before.gain.worst > 2.5 and repair.after.gain.worst < 1.3
    assert repair.after.psnr > repair.before.psnr
    assert "Judged on 1 held-out image." in str(repair)


def test_the_training_lowers_the_gain_without_a_stabilizer():
    network = Smoother()
    network.layer.weight.data = torch.tensor([[0.0, 0, 0], [-0.2, 1.4, -0.2], [0, 0, 0]])[
        None, None
    ]
    options = {"noise": 0.05, "steps": 200, "rate": 0.03, "stabilizer": "capped:1"}
    repair = wp.stabilize(network, IDENTITY, IMAGES, **options)
    assert repair.before.gain.worst > 1.7 and repair.after.gain.worst < 1.05


def test_a_color_network_is_repaired_and_runs_from_the_command_line(run, refused):
    images = np.stack([IMAGES, IMAGES**2, 1 - IMAGES], -1)
    repair = wp.stabilize(Smoother(3), IDENTITY, images, noise=0.05, steps=5)
    assert repair.after.gain.worst < repair.before.gain.worst / 2
    repair.save("m.safetensors")
    y = (0.5 + 0.1 * random((3, 21, 30))).astype("f4")
    wp.write_image("y.tif", np.moveaxis(y, 0, -1))
    run("denoise y.tif --method m.safetensors --no-repair -o x.tif")
    expected = wp.load("m.safetensors", wp.Identity((21, 30)), network=Smoother(3))(y)
    assert error(np.moveaxis(wp.read_image("x.tif").values, -1, 0), expected) < 1e-5
    (audit,) = run("audit m.safetensors y.tif --noise 0.05 --effort 0.3 --json")["audits"]
    assert audit["gain"]["worst"] == pytest.approx(repair.after.gain.worst, rel=0.1)
    wp.write_image("floats.tif", 255 * np.moveaxis(y, 0, -1))
    refused("denoise floats.tif --method m.safetensors -o z.tif", "divide them by their white")
    np.save("gray.npy", y[0])
    refused("denoise gray.npy --method m.safetensors -o x.npy", "3 channels")


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.GELU())
        self.up = nn.Conv2d(8, 1, 3, padding=1, padding_mode="reflect")
        self.level = torch.tensor(0.5)  # which is in no state_dict

    def forward(self, y):
        fine = self.down(y - self.level)
        coarse = interpolate(max_pool2d(fine, 2), size=y.shape[-2:], mode="bilinear")
        return y + self.up(torch.cat([fine, coarse], 1))


def saved(module, path):
    training = {"operator": IDENTITY.describe()}
    wp.Network(IDENTITY, module.eval(), 1, training, wp.Front("data")).save(path)


def test_a_saved_graph_is_the_module_at_any_size_and_names_only_arithmetic(tmp_path):
    module, path = Pyramid(), tmp_path / "m.safetensors"
    saved(module, path)
    y = torch.rand(3, 1, 23, 40, requires_grad=True)
    found, expected = wp.load(path, wp.Identity((23, 40)))(y), module(y)
    assert torch.allclose(found, expected, atol=1e-5)
    gradients = (torch.autograd.grad(x.square().sum(), y)[0] for x in (found, expected))
    assert torch.allclose(*gradients, atol=1e-4)

    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["wellposed"])
    header["graph"]["steps"][0]["operation"] = "from_file.default"
    save_file(load_file(path), tmp_path / "changed", {"wellposed": json.dumps(header)})
    with pytest.raises(wp.InputError, match="core operations"):
        wp.load(tmp_path / "changed", IDENTITY)


def test_a_module_that_branches_on_its_data_keeps_its_weights(tmp_path):
    class Branching(Smoother):
        def forward(self, y):
            return self.layer(y) if y.mean() > 0 else y

    with pytest.warns(UserWarning, match="only the weights"):
        saved(Branching(), tmp_path / "m")
    with pytest.raises(wp.InputError, match="network=module"):
        wp.load(tmp_path / "m", IDENTITY)
    assert wp.load(tmp_path / "m", IDENTITY, network=Branching())(IMAGES).shape == IMAGES.shape
