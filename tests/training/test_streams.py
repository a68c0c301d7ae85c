"""The shipped priors' own training."""

import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from support import error, photo, psnr, random

import wellposed as wp
from wellposed.api.train import STREAMS
from wellposed.arrays import seeded
from wellposed.methods.models import shipped_models
from wellposed.storage import read_tensors, write_tensors
from wellposed.training import adaptive, guide
from wellposed.training.recipe import recipe
from wellposed.training.streams import Dice

IMAGES = [photo(size) for size in (96, 112, 128)]
VERSION_1 = Path(__file__).parents[1] / "version1"
SHIPPED = ["ridge-photo", "ridge-ct", "ridge-volume", "ridge-ct-volume", "sharp-photo", "sharp-ct"]


@pytest.fixture(autouse=True)
def short_validation(monkeypatch):
    monkeypatch.setattr(adaptive, "VALIDATION_PROBLEMS", 1)


def train(steps, **options):
    return wp.train("ridge-photo", images=IMAGES, steps=steps, sizes={"count": 4}, **options)


@pytest.mark.parametrize("name", SHIPPED)
def test_each_recipe_is_that_of_its_shipped_model(name):
    header, plan = read_tensors(shipped_models()[name], "model")[1], recipe(name, "cpu")
    assert header["settings"] == plan.sizes
    assert header["training"]["problems"] == STREAMS[plan.stream].__name__


def test_the_prior_for_scanned_volumes_trains_and_serves(tmp_path):
    volume = np.random.default_rng(0).random((32, 96, 48))
    trained = wp.train("ridge-ct-volume", images=[volume], steps=1, sizes={"count": 4})
    trained.save(path := tmp_path / "scans.safetensors")
    A = wp.ParallelBeam((12, 12), np.arange(0, 180, 15), 17)
    result = wp.ct(A(volume[:3, :12, :12]).swapaxes(0, 1), A.degrees, center=8, method=path)
    assert result.operator.image_space.rank == 3 and result.certificate is not None


def test_the_prior_for_volumes_trains_and_serves(tmp_path):
    volume = np.random.default_rng(0).random((32, 96, 48))
    trained = wp.train("ridge-volume", images=[volume], steps=2, sizes={"count": 8, "levels": 1})
    trained.save(path := tmp_path / "volume.safetensors")
    assert wp.denoise(volume[:4, :8, :8], ndim=3, method=path).certificate.gain == 1
    with pytest.raises(wp.InputError, match="is for volumes"):
        wp.denoise(volume[0], method=path)


@pytest.mark.parametrize(("name", "kinds"), [("photo", 3), ("ct", 1)])
def test_a_stream_is_varied_and_in_units_of_one(name, kinds):
    stream = STREAMS[name]([255 * torch.from_numpy(x).float() for x in IMAGES], [])
    rng, generator = np.random.default_rng(0), seeded(0)
    problems = [stream.draw(Dice(rng, generator, 2, held_out=k % 2)) for k in range(150)]
    assert len({type(problem.A) for problem in problems}) == kinds
    assert all(p.clean.shape == (2, 1, *p.A.image_shape) and p.clean.max() < 1.3 for p in problems)
    noises = [problem.noise for problem in problems]
    assert max(noises) > 30 * min(noises)


@pytest.mark.parametrize("name", ["ridge-ct", "sharp-photo"])
def test_the_command_trains_a_prior_that_reconstructs(run, refused, name):
    Path("clean").mkdir()
    for k, image in enumerate(IMAGES):
        np.save(f"clean/{k}.npy", image)
    command = f"train {name} clean -o m.safetensors --steps 2"
    refused(f"{command} --noise 0.1", "takes no noise")
    refused(f"{command} --angles 0:180:1", "its own problems")
    assert run(f"{command} --extra clean --json")["steps"] == 2
    assert [path.name for path in Path().glob("m.*")] == ["m.safetensors"]
    result = wp.denoise(y := photo(48) + 0.1 * random((48, 48)), method="m.safetensors")
    assert psnr(result.image, photo(48)) > psnr(y, photo(48)) + 1
    assert (result.certificate is not None) == (name == "ridge-ct")


@pytest.mark.slow
def test_training_improves_on_its_start():
    y = photo(48) + 0.1 * random((48, 48))
    early, late = (wp.denoise(y, method=train(steps)).image for steps in (1, 25))
    assert psnr(late, photo(48)) > psnr(early, photo(48)) + 0.3


def test_an_interrupted_run_resumes_to_the_same_prior(tmp_path, monkeypatch):
    expected, loss, calls = train(3).regularizer.taps, adaptive.Adaptive.loss, []

    def interrupted(self, generator):
        calls.append(1)
        if len(calls) in (1, 3):  # just after the plain prior is done, and after a step
            raise KeyboardInterrupt
        return loss(self, generator)

    monkeypatch.setattr(adaptive.Adaptive, "loss", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(3, checkpoint=tmp_path / "state")
    with pytest.raises(wp.InputError, match="different images"):
        train(3, extra=IMAGES, checkpoint=tmp_path / "state")
    assert torch.equal(train(3, checkpoint=tmp_path / "state").regularizer.taps, expected)
    assert len(calls) == 5


def test_a_file_holds_what_its_features_are_normalized_by(tmp_path):
    tensors, header = read_tensors(shipped_models()["ridge-photo"], "model")
    y = photo(48) + 0.1 * random((48, 48))

    def denoised(tensors, **changes):
        adaptation = header["adaptation"] | changes
        write_tensors(tmp_path / "m", "model", tensors, header | {"adaptation": adaptation})
        return wp.denoise(y, method=tmp_path / "m").image

    halved = [spread / 2 for spread in header["adaptation"]["spreads"]]
    compensated = tensors | {"adapt.0.weight": tensors["adapt.0.weight"] / 2}
    assert error(denoised(compensated, spreads=halved), wp.denoise(y).image) < 1e-5
    assert error(denoised(tensors, spreads=halved), wp.denoise(y).image) > 1e-3
    with pytest.raises(wp.InputError, match="spreads"):
        denoised(tensors, spreads=[1])


def test_an_adaptive_prior_of_format_version_1_still_opens(tmp_path):
    A = wp.Blur(wp.gaussian_psf(1.3, 11), (32, 32), "periodic")
    y, expected = np.load(VERSION_1 / "adaptive.npy")
    assert error(wp.load(VERSION_1 / "adaptive.safetensors", A, noise=0.02)(y), expected) < 1e-4
    checkpoint = shutil.copy(VERSION_1 / "adaptive.checkpoint", tmp_path)
    saved = read_tensors(checkpoint, "checkpoint")[0]["model.taps"]
    assert 0 < (train(2, checkpoint=checkpoint).regularizer.taps - saved).abs().max() < 0.1


def test_the_photo_stream_has_color_and_real_noise():
    color = [torch.from_numpy(np.stack([x, x**2, x.T])).float() for x in IMAGES]
    stream, rng = STREAMS["photo"](color, []), np.random.default_rng(0)
    problems = [stream.draw(Dice(rng, seeded(0), 2, held_out=False)) for _ in range(60)]
    assert any(p.is_tint for p in problems) and any(p.shading is not None for p in problems)
    for p in (p for p in problems if p.bands is not None):
        assert 0.2 < (p.data - p.A.forward(p.clean)).std() / p.noise < 2


def test_the_guide_trains_and_resumes(run, tmp_path, monkeypatch):
    def train(**options):
        sizes = {"widths": [8, 8, 8, 8]}
        return wp.train("guide", images=IMAGES, steps=3, batch=2, sizes=sizes, **options).network

    expected, constrain, calls = train(), guide.GuideTraining.constrain, []

    def interrupted(self):
        calls.append(constrain(self))
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(guide.GuideTraining, "constrain", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=tmp_path / "state")
    assert torch.equal(train(checkpoint=tmp_path / "state").exit.weight, expected.exit.weight)
    assert len(calls) == 4
    PIL.Image.fromarray(np.stack([255 * IMAGES[0]] * 3, -1).astype("u1")).save("color.png")
    assert run("train guide color.png -o g.safetensors --steps 1 --batch 1 --json")["steps"] == 1
