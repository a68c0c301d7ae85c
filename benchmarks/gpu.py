"""Time the GPU, and write the figures to a file. It needs no data and no network.

    python benchmarks/gpu.py FILE

With --rehearse, it runs tiny problems on any device, to check this script itself.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from skimage import data, transform
from torch.nn.functional import affine_grid, grid_sample

import wellposed as wp
from wellposed.experiments.ct_table import protocol
from wellposed.experiments.stability import blur
from wellposed.training import loop


def seconds(function, repeats):
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        float(function().flatten()[0])  # waits for the device
        times.append(time.perf_counter() - start)
    return min(times)


def rotating_pass(A, x):
    """The peer: `grid_sample` along every ray, and autograd for the adjoint."""
    angles, n = torch.tensor(A.degrees).to(x).deg2rad(), A.image_shape[0]
    width, cos, sin = A.bins * A.bin_width / (n * A.pixel_size), angles.cos(), angles.sin()
    maps = torch.stack([width * cos, sin, 0 * cos, -width * sin, cos, 0 * cos], 1).view(-1, 2, 3)
    grid = affine_grid(maps, [len(maps), 1, n, A.bins], align_corners=False).flatten(0, 1)[None]

    def both_ways():
        image = x.detach().requires_grad_()
        y = grid_sample(image[None], grid, align_corners=False).unflatten(2, (-1, n)).sum(3)
        return torch.autograd.grad(y, image, y)[0]

    return both_ways


def steps_a_second(method, A, images, noise, preset, steps):
    """From the first step's end to the last's. The run is cut off there."""
    ends, average = [], loop.distributed.average

    def note(gradients):
        float(gradients[0].flatten()[0])
        ends.append(time.perf_counter())
        if len(ends) == steps or ends[-1] > ends[0] + 15:
            raise KeyboardInterrupt

    loop.distributed.average = note
    try:
        wp.train(method, A, images, noise=noise, preset=preset, steps=10 * steps + 10)
    except KeyboardInterrupt:
        return (len(ends) - 1) / (ends[-1] - ends[0])
    finally:
        loop.distributed.average = average


def figures(device, size, batch, preset, steps):
    A, noise = protocol(size)
    x = torch.from_numpy(transform.resize(data.shepp_logan_phantom(), (size, size))).float()
    x = x.to(device) * torch.linspace(0.8, 1, batch, device=device)[:, None, None]
    ours, peer = seconds(lambda: A.T(A(x)), 10), seconds(rotating_pass(A, x), 3)
    yield "projection, ms a slice", 1e3 * ours / batch
    yield "projection, times grid_sample", peer / ours
    y = A(x) + noise * torch.randn(batch, *A.data_shape, device=device)
    for name in ("convex", "sharp"):
        method = wp.reconstruct(y[0], A, method=name).method
        yield f"{name}, ms a slice", 1e3 * seconds(lambda f=method: f(y), 2) / batch
    for method in ("acr-sc", "acr", "ar", "unet", "lpd", "nn", "strenn", "certified"):
        B, level = (
            (A, noise)
            if method in ("acr-sc", "acr", "ar", "unet", "lpd")
            else (blur(size // 2), 0.01)
        )
        try:
            yield (
                f"{method}, {preset} preset, steps a second",
                steps_a_second(method, B, x, level, preset, steps),
            )
        except torch.OutOfMemoryError:
            yield f"{method}, {preset} preset, steps a second", "out of memory"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rehearse", action="store_true")
    given = parser.parse_args()
    if not (has_gpu := torch.cuda.is_available()) and not given.rehearse:
        parser.exit(1, "there is no CUDA GPU\n")
    found = {
        "device": torch.cuda.get_device_name() if has_gpu else "cpu",
        "torch": torch.__version__,
    }
    settings = (64, 2, "quick", 2) if given.rehearse else (512, 32, "paper", 8)
    for name, value in figures("cuda" if has_gpu else "cpu", *settings):
        print(f"{name}: {value}", flush=True)
        found[name] = value
        given.file.write_text(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
