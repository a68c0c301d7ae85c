"""The data, operators and scores that the benchmarks share."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize
from skimage.metrics import peak_signal_noise_ratio

from wellposed.experiments import ct_table
from wellposed.io.folders import read_clean_images
from wellposed.io.images import read_image

HTC = {
    "bin_width": 0.2,
    "pixel_size": 0.148322,
    "source_to_axis": 410.66,
    "source_to_detector": 553.74,
}


def protocol():
    """The CT protocol of Mukherjee et al. 2021. Its noise is 2."""
    return ct_table.protocol(512)[0]


def validation_images(folder: Path):
    """The images that training holds out."""
    return read_clean_images(folder)[::16]


def noisy(clean, sigma, seed=0):
    return (clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape)).astype("f4")


def psnr(image, truth):
    return peak_signal_noise_ratio(truth, np.asarray(image, truth.dtype), data_range=1)


def tuned(score, start, spread=2.0, step=0.08):
    """The best score of a positive setting, searched on a log scale around `start`."""
    bounds = (np.log(start) - spread, np.log(start) + spread)
    best = optimize.minimize_scalar(
        lambda t: -score(np.exp(t)), bounds=bounds, method="bounded", options={"xatol": step}
    )
    return -best.fun


def seconds(function, repeats=5):
    """The best wall time of `repeats` + 1 calls, so that the first can warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


MEASURED = """
import atexit, pathlib, wellposed.cli
atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text()))
wellposed.cli.main()
"""


def cost(*arguments, **environment):
    """The wall time and the peak memory in GB of one command line."""
    start, line = time.perf_counter(), [sys.executable, "-c", MEASURED, *map(str, arguments)]
    status = subprocess.check_output(line, env=os.environ | environment, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, int(status.split(b"VmHWM:")[1].split()[0]) / 2**20


def command(*arguments):
    return "{:.2f} s, {:.2f} GB".format(*cost(*arguments))


def levin(data: Path):
    """Yield (capture, PSF, sharp scene) for the real camera shakes."""
    folder = data / "photos/levin"
    for path in sorted(folder.glob("im*_kernel*_img.png")):
        scene, kernel = path.stem.split("_")[:2]
        capture, psf, sharp = (
            read_image(p).values / 255
            for p in (path, folder / f"{kernel}.png", folder / f"{scene}.png")
        )
        psf = psf if kernel in ("kernel4", "kernel8") else psf[::-1, ::-1]
        yield capture, psf / psf.sum(), sharp


def aligned_psnr(image, sharp):
    """PSNR 20 pixels in from the border, after the best shift to a quarter of a pixel."""

    def score(shift):
        moved = ndimage.shift(image, shift, order=1, mode="nearest")
        return psnr(moved[20:-20, 20:-20], sharp[20:-20, 20:-20])

    errors = {
        (r, c): np.square(np.roll(image, (r, c), (0, 1)) - sharp)[20:-20, 20:-20].mean()
        for r in range(-6, 7)
        for c in range(-6, 7)
    }
    best = np.array(min(errors, key=errors.get), float)
    for step in (0.5, 0.25):
        best = max((best + step * np.subtract(d, 1) for d in np.ndindex(3, 3)), key=score)
    return score(best)


def htc(data: Path):
    """Yield (name, sinogram, degrees, reference segmentation) for the five fan-beam scans."""
    from pymatreader import read_mat

    for path in sorted((data / "scans/htc2022").glob("*_full.mat")):
        sinogram = read_mat(path)["CtDataFull"]["sinogram"]
        reference = read_mat(path.with_name(f"{path.stem}_recon_fbp_seg.mat"))["reconFullFbpSeg"]
        yield (
            path.stem.split("_", 1)[1].removesuffix("_full"),
            sinogram,
            np.arange(721) / 2,
            reference,
        )
