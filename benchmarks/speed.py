"""Speed beside ASTRA's CPU code, SciPy and scikit-image."""

import tempfile
import time
from pathlib import Path

import astra
import numpy as np
import torch
from problems import HTC, command, cost, noisy, protocol, read_clean_images, seconds

import wellposed as wp
from wellposed.experiments.ct_table import protocol as small_protocol


def astra_twin(A):
    half = A.image_shape[0] * A.pixel_size / 2
    volume = astra.create_vol_geom(*A.image_shape, -half, half, -half, half)
    detector = (A.bin_width, A.bins, np.deg2rad(A.degrees))
    if isinstance(A, wp.FanBeam):
        distances = (A.source_to_axis, A.source_to_detector - A.source_to_axis)
        kernel, rays = "line_fanflat", astra.create_proj_geom("fanflat", *detector, *distances)
    else:
        kernel, rays = "linear", astra.create_proj_geom("parallel", *detector)
    rays = astra.geom_postalignment(rays, (A.bins - 1) / 2 - A.center)
    return astra.OpTomo(astra.create_projector(kernel, rays, volume))


def astra_pass(A):
    twin, x = astra_twin(A), np.ones(A.image_shape, "f4")
    return seconds(lambda: twin.BP(twin.FP(x)), 2)


def projection(data):
    rng = np.random.default_rng(0)
    geometries = {
        "protocol": protocol(),
        "tooth": wp.ParallelBeam((640, 640), np.arange(181) * 180 / 181, 640, center=296.2),
        "random angles": wp.ParallelBeam((512, 512), rng.uniform(0, 360, 150), 725),
        "HTC fan beam": wp.FanBeam((512, 512), np.arange(721) / 2, 560, **HTC),
        "small, 63²": wp.ParallelBeam((63, 63), np.arange(0, 180, 2), 91),
        "large, 2048²": wp.ParallelBeam((2048, 2048), np.arange(0, 180, 2), 2048),
    }
    for name, A in geometries.items():
        x = rng.random(A.image_shape, "f4")
        ours, peer = seconds(lambda A=A, x=x: A.T(A(x)), 10), astra_pass(A)
        yield f"{name}: {1e3 * ours:.1f} ms, ASTRA {1e3 * peer:.1f} ms, {peer / ours:.1f}×"


def reconstruction(data):
    A = protocol()
    y, peer = noisy(A(np.load(data / "ct/test/0001.npy")), 2), astra_pass(A)
    geometry = {"size": 512, "bin_width": A.bin_width, "pixel_size": A.pixel_size}
    method = wp.ct(y, A.degrees, **geometry).method
    sharp = wp.ct(y, A.degrees, method="sharp", **geometry).method
    for name, call in {
        "convex, with choosing": lambda: wp.ct(y, A.degrees, **geometry),
        "convex, choices frozen": lambda: method(y),
        "sharp, with choosing": lambda: wp.ct(y, A.degrees, method="sharp", **geometry),
        "sharp, choices frozen": lambda: sharp(y),
        "tv, with choosing": lambda: wp.ct(y, A.degrees, method="tv", **geometry),
    }.items():
        ours = seconds(call, 2)
        yield f"protocol slice, {name}: {ours:.2f} s, {ours / peer:.1f} ASTRA passes"

    rays = astra.create_proj_geom("parallel", 2 * A.bin_width, A.bins, np.deg2rad(A.degrees))
    twin = astra.OpTomo(astra.create_projector("linear", rays, astra.create_vol_geom(512, 512)))
    fbp = wp.FBP(A)
    ours, peer = seconds(lambda: fbp(y)), seconds(lambda: twin.reconstruct("FBP", y))
    yield f"protocol slice, fbp: {1e3 * ours:.0f} ms, ASTRA {1e3 * peer:.0f} ms, {peer / ours:.1f}×"


def limits(data):
    """The two kernels against what the machine can do."""
    square, source = torch.rand(1536, 1536), torch.rand(2**25)
    target = torch.empty_like(source)
    peak = 2 * 1536**3 / seconds(lambda: square @ square)
    yield (
        f"matrix product {peak / 1e9:.0f} GFLOP/s, memory "
        f"{2**28 / seconds(lambda: target.copy_(source)) / 1e9:.0f} GB/s"
    )
    x = torch.rand(1, 1, 512, 512)
    for name in ("ridge-photo", "ridge-ct"):
        R = wp.load(name, wp.Identity((512, 512))).regularizer.prepared(x)
        work = 4 * x.numel() * sum(R.taps.numel() / R.levels / 4**k for k in range(R.levels))
        took = seconds(lambda R=R: R.gradient(x), 20)
        yield (
            f"{name} at 512²: {1e3 * took:.1f} ms, {work / took / peak:.0%} of the matrix "
            "product's rate"
        )
    A = protocol()
    took, samples = seconds(lambda: A.T(A(x)), 20), 2 * 512**2 * len(A.degrees)
    # For each pixel and view, 3 operations; and 5 accesses of 4 bytes forward, and 4 back.
    yield (
        f"projection: {1e3 * took:.1f} ms, {3 * samples / took / peak:.0%} of that rate, "
        f"{18 * samples / took / 1e9:.0f} GB/s from the caches"
    )


def paper_network(data):
    """Our solver against the paper's 400 steps, with an untrained network of its size."""
    A, noise = small_protocol(48)
    images = read_clean_images(data / "ct/train/mayo")
    torch.manual_seed(0)
    network = wp.InputConvex(smoothing=0.02).requires_grad_(False)
    weight = wp.load("acr-sc-ct", A, noise=noise).weight
    method = wp.Variational(A, network, weight, nonnegative=True)
    y = torch.from_numpy(noisy(A(images[0][230:278, 230:278]), noise))[None, None]

    def timed(solver):
        start = time.perf_counter()
        x = solver.solve(y).x
        elapsed, prior = time.perf_counter() - start, method.regularizer(x / method.scale)
        misfit = (A(x) - y).square().sum() / (2 * A.norm**2)
        return elapsed, float(misfit + method.weight * method.scale**2 * prior)

    peer, target = timed(wp.GradientDescent(method))
    for iterations in (4, 8, 12, 16, 24, 32, 48):
        solver = wp.Variational(
            A,
            method.regularizer,
            method.weight,
            scale=method.scale,
            nonnegative=True,
            iterations=iterations,
            tolerance=1e-5,
        )
        solver.solve(y)  # measures the preconditioner, once for each method
        ours, value = timed(solver)
        if value <= target:
            yield f"48²: the paper's 400 steps take {peer:.1f} s"
            yield f"{iterations} of our iterations take {ours:.2f} s, {peer / ours:.0f}×"
            return
    yield "the paper's objective value was not reached"


def commands(data):
    with tempfile.TemporaryDirectory() as name:
        folder, levin = Path(name), data / "photos/levin"
        out, sinogram = ("-o", folder / "out.tif"), folder / "sinogram.npy"
        np.save(sinogram, noisy(protocol()(np.load(data / "ct/test/0001.npy")), 2))
        geometry = "--angles 0.45:180.45 --size 512 --bin-width 0.9051 --pixel-size 0.5"
        yield f"info: {command('info', data / 'scans/tooth.h5')}"
        yield f"--help: {command('--help')}"
        cold = cost("demo", "-o", folder, NUMBA_CACHE_DIR=name)[0]
        yield f"demo, compiling the kernels: {cold:.0f} s"
        yield f"demo: {command('demo', '-o', folder)}"
        yield f"ct, protocol slice: {command('ct', sinogram, *out, *geometry.split())}"
        yield f"ct, tooth: {command('ct', data / 'scans/tooth.h5', *out, '--views', '::4')}"
        shake = (levin / "im1_kernel4_img.png", "--psf", levin / "kernel4.png")
        yield f"deblur, 255²: {command('deblur', *shake, *out)}"
        photo = data / "photos/gopro/test/dh_04.png"
        yield f"denoise, 1280×720 color: {command('denoise', photo, *out, '--noise', 10)}"
