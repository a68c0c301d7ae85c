import numpy as np
import pytest
import torch
from support import photo, psnr, random

import wellposed as wp
from wellposed.methods.models import shipped_models
from wellposed.storage import read_tensors, write_tensors
from wellposed.training.bilevel import Bilevel

A = wp.Identity((32, 32))
IMAGES = [photo(64), photo(96), photo(128)]


def train(steps, noise=0.1, **options):
    return wp.train("ridge", A, IMAGES, noise=noise, steps=steps, sizes={"count": 8}, **options)


def test_training_helps_and_the_file_gives_the_same_method(tmp_path):
    trained, clean = train(40), photo(80)[20:52, 20:52]
    y = clean + 0.1 * random(clean.shape)
    assert psnr(trained(y), clean) > psnr(train(1)(y), clean) + 1.5
    trained.save(tmp_path / "model")
    assert np.allclose(wp.load(tmp_path / "model", A)(y), trained(y), atol=1e-5)
    assert psnr(wp.denoise(255 * y, method=trained).image / 255, clean) > psnr(y, clean) + 2


def test_every_parameter_of_an_adaptive_prior_that_is_not_convex_is_trained():
    sizes = {"count": 4, "size": 3, "convex": False, "features": 6}
    early, late = (
        wp.train("ridge", A, IMAGES, noise=0.1, steps=steps, batch=2, sizes=sizes).regularizer
        for steps in (1, 4)
    )
    assert not any(map(torch.equal, early.parameters(), late.parameters(), strict=True))


def test_an_interrupted_run_resumes_to_the_same_model(tmp_path, monkeypatch):
    expected, calls, loss = train(6).regularizer.taps, [], Bilevel.loss

    def interrupted(self, generator):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return loss(self, generator)

    monkeypatch.setattr(Bilevel, "loss", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(6, checkpoint=tmp_path / "state")
    with pytest.raises(wp.InputError, match="different noise"):
        train(6, noise=0.2, checkpoint=tmp_path / "state")
    assert torch.equal(train(6, checkpoint=tmp_path / "state").regularizer.taps, expected)
    assert len(calls) == 7


@pytest.mark.parametrize("name", shipped_models())
def test_shipped_models_load_and_have_cards(name):
    blur = wp.Blur(wp.gaussian_psf(1.3), (32, 32), "periodic")
    if name.endswith("volume"):
        blur = wp.Blur(np.ones((3, 3, 3)), (8, 8, 8), "periodic")
    proved = wp.load(name, blur).certificate is not None
    assert proved == name.startswith(("ridge", "acr", "certified"))
    assert "| limits |" in shipped_models()[name].with_suffix(".md").read_text()


def test_divergence_stops_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    loss, factors = Bilevel.loss, iter([1, 1, float("nan")])
    monkeypatch.setattr(Bilevel, "loss", lambda *arguments: loss(*arguments) * next(factors))
    with pytest.raises(wp.InputError, match="diverged at step 3"):
        train(6, checkpoint=tmp_path / "state")
    assert read_tensors(tmp_path / "state", "checkpoint")[1]["step"] == 2


def test_bad_model_files_are_named(tmp_path):
    tensors, header = read_tensors(shipped_models()["ridge-photo"], "model")
    write_tensors(tmp_path / "newer", "model", tensors, header | {"version": 99})
    write_tensors(tmp_path / "partial", "model", {"taps": tensors["taps"]}, header)
    torch.save(tensors, tmp_path / "pickle")
    for name, cause in [
        ("newer", "upgrade"),
        ("partial", "log_heights"),
        ("pickle", "not a wellposed"),
    ]:
        with pytest.raises(wp.InputError, match=cause):
            wp.load(tmp_path / name, A)
