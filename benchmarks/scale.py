"""Work that is large, file to file. The volumes need 12 GB of temporary disk."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import astra
import h5py
import numpy as np
import tifffile
from audits import PSF
from problems import command, cost, noisy, seconds
from skimage import data as samples
from skimage import transform
from wide import scene

import wellposed as wp


def write_scan(path, bins, views, slices):
    A = wp.ParallelBeam((bins, bins), np.arange(views) * 180 / views, bins)
    y = A(transform.resize(samples.shepp_logan_phantom(), (bins, bins)).astype("f4"))
    counts = np.random.default_rng(0).poisson(20_000 * np.exp(-2 * y / y.max()))
    with h5py.File(path, "w") as file:
        file["exchange/data"] = np.repeat(counts.astype("u2")[:, None], slices, 1)
        file["exchange/data_white"] = np.full((1, slices, bins), 20_000, "u2")
        file["exchange/theta"] = A.degrees
    return y, A


def astra_fbp(y, A):
    rays = astra.create_proj_geom("parallel", 1, A.bins, np.deg2rad(A.degrees))
    twin = astra.OpTomo(
        astra.create_projector("linear", rays, astra.create_vol_geom(*A.image_shape))
    )
    return seconds(lambda: twin.reconstruct("FBP", y), 0)


def volumes(data):
    with tempfile.TemporaryDirectory() as name:
        scan, output = Path(name, "scan.h5"), f"{name}/slices/"
        for bins, views, slices in [
            (512, 400, 128),
            (2048, 180, 64),
            (2048, 180, 640),
            (2048, 1500, 32),
        ]:
            peer = slices * astra_fbp(*write_scan(scan, bins, views, slices))
            took, memory = cost("ct", scan, "-o", output, "--method", "fbp")
            shutil.rmtree(output)
            yield (
                f"fbp, {slices} slices of {views}×{bins}: {took:.1f} s, {memory:.2f} GB; "
                f"{peer / took:.1f}× ASTRA, which is timed on one slice in memory"
            )


def processes(data):
    with tempfile.TemporaryDirectory() as name:
        write_scan(scan := Path(name, "scan.h5"), 512, 200, 32)
        one = cost("ct", scan, "--ndim=2", "-o", f"{name}/one.tif", OMP_NUM_THREADS="1")[0]
        launcher = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
        ]
        start = time.perf_counter()
        line = [
            "--nproc-per-node=2",
            "-m",
            "wellposed",
            "ct",
            scan,
            "--ndim=2",
            "-o",
            f"{name}/two.tif",
        ]
        subprocess.run([*launcher, *line], check=True, capture_output=True)
        two = time.perf_counter() - start
        a, b = (tifffile.imread(f"{name}/{count}.tif") for count in ("one", "two"))
        yield (
            f"32 slices of 512²: {one:.0f} s and {two:.0f} s, {one / two:.2f}×; they differ "
            f"by {np.abs(a - b).max() / a.max():.1e}"
        )


def large_photo(data):
    blurred = wp.Blur(PSF, (4000, 6000), "reflect")(scene(data, (4000, 6000)))
    channels = [
        noisy(gain * blurred + 20, 2, k).clip(0, 255).astype("u1")
        for k, gain in enumerate((210, 190, 160))
    ]
    with tempfile.TemporaryDirectory() as name:
        tifffile.imwrite(f"{name}/in.tif", np.stack(channels, -1))
        del blurred, channels
        files = (f"{name}/in.tif", "-o", f"{name}/out.png")
        yield f"24 megapixels, color: {command('deblur', *files, '--psf', 'gaussian:1.3')}"
