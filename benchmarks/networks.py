"""Training throughput, and the repair of a network."""

import time

import numpy as np
import torch
from audits import BLUR, PSF, crops, small_cnn
from problems import read_clean_images

import wellposed as wp
from wellposed.choices.networks import Trained
from wellposed.training.recipe import recipe


class PlainUNet(wp.UNet):
    """The same layers, in PyTorch's default memory layout."""

    def forward(self, z):
        skipped = [z := self.down[0](z)]
        for block in self.down[1:]:
            skipped.append(z := block(torch.nn.functional.max_pool2d(z, 2)))
        for narrow, block, skip in zip(self.narrow, self.up, skipped[-2::-1], strict=True):
            z = block(
                torch.cat([torch.nn.functional.interpolate(narrow(z), scale_factor=2), skip], 1)
            )
        return self.head(z).relu()


def plain_loop(method, images, plan, steps):
    """Float32 throughout, with the inputs and the targets computed anew at each step."""
    A, network = wp.Blur(PSF, (plan.patch,) * 2, "periodic"), PlainUNet(**plan.sizes)
    optimizer, rng = torch.optim.Adam(network.parameters(), plan.rate), np.random.default_rng(0)
    front, teacher = wp.stabilizer("cgls:2", A), wp.Tikhonov(A, 1e-4)
    for _ in range(steps):
        places = zip(
            rng.integers(len(images), size=plan.batch),
            *rng.integers(180 - plan.patch, size=(2, plan.batch)),
            strict=True,
        )
        x = torch.stack([images[k][r : r + plan.patch, c : c + plan.patch] for k, r, c in places])[
            :, None
        ]
        z, target = (A(x), x) if method == "nn" else (front(A(x)), teacher(A(x)))
        optimizer.zero_grad()
        (network(z) - target).square().mean().backward()
        optimizer.step()


def throughput(data, steps=300):
    images = [torch.from_numpy(x) for x in read_clean_images(data / "photos/train400")[:48]]
    A = wp.Blur(PSF, (128, 128), "periodic")
    for method in ("nn", "strenn"):
        times = []
        for count in (3, steps):  # the first warms up
            start = time.perf_counter()
            wp.train(method, A, images, noise=0, steps=count)
            middle = time.perf_counter()
            plain_loop(method, images, recipe(method, "cpu"), count)
            times = [middle - start, time.perf_counter() - middle]
        yield (
            f"{method}, {steps} steps with set-up and validation: {times[0]:.1f} s, plain "
            f"{times[1]:.1f} s, {times[1] / times[0]:.2f}×"
        )


def repair(data):
    A, start = wp.Blur(PSF, (128, 128), "periodic"), time.perf_counter()
    images = read_clean_images(data / "photos/train400")
    repaired = wp.stabilize(wp.load("nn-blur", A), A, images, noise=0.01)
    yield f"{time.perf_counter() - start:.0f} s; on held-out images:\n{repaired}"
    test = crops(data / "photos/gopro/test", 8)
    for name, method in [
        ("before", wp.load("nn-blur", BLUR)),
        ("after", Trained.of(repaired.method).on(BLUR)),
    ]:
        found = wp.audit(method, BLUR, test, noise=0.01, trials=2, levels=())
        yield (
            f"GoPro, {name}: accuracy {found.accuracy:.3f}, C {found.stability_constant:.2f}, "
            f"worst gain {found.gain.worst:.2f}"
        )

    training = torch.from_numpy(crops(data / "photos/gopro/train", 8))[:, None]
    denoiser = small_cnn(training, wp.Identity((256, 256)), 0.1)
    yield f"a denoiser:\n{wp.stabilize(denoiser, wp.Identity((64, 64)), images, noise=0.1)}"
