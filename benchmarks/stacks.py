"""Microscopes' stacks, beside Richardson-Lucy."""

import itertools
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
import torch
from matplotlib.figure import Figure
from problems import cost
from published import at_least, at_most
from scipy import ndimage, signal
from skimage import restoration

import wellposed as wp
from wellposed.instruments.microscope.microscope import MARGIN
from wellposed.methods.frozen import Frozen
from wellposed.operators.blur import scene_shape
from wellposed.spaces import Space, middle
from wellposed.training import specimens

VOXEL = (0.3, 0.13, 0.13)
STEPS = np.divide(VOXEL, VOXEL[1])
FRAME = (32, 64, 96)
SCENE = scene_shape(FRAME, (99,) * 3, MARGIN)
PSF = wp.microscope_psf(VOXEL, 1.4, 0.52, 1.515, shape=(31, 65, 65))
BACKGROUND = 0.05  # of the peak
MOST_STEPS = 500


def psnr(x, truth):
    return 10 * np.log10(truth.max() ** 2 / np.mean(np.square(x - truth)))


def nuclei(data):
    """Less their background and most of their noise."""
    x = tifffile.imread(data / "volumes/nuclei.tif").astype("f4")
    return (ndimage.gaussian_filter(x, 0.6) - 5500).clip(0)


def held_out(data):
    """The prior has seen no cement, none of these rows of the nuclei, and none of these seeds."""
    cement = tifffile.imread(data / "volumes/cement_128x128x128.tif").astype("f4")
    cement = cement[:96, :96].reshape(48, 2, 96, 128).mean(1)
    yield "nuclei", nuclei(data)[6:54, 160:, 64:192]
    yield "cement", cement
    yield "the pores of cement", (np.median(cement) - ndimage.gaussian_filter(cement, 0.6)).clip(0)
    for kind in (specimens.filaments, specimens.membranes, specimens.spots):
        yield kind.__name__, kind(np.random.default_rng(2027), SCENE, STEPS)


def recorded(scene, peak, frame=FRAME, psf=PSF, seed=0):
    """The counts in a frame that light enters from all sides, and the truth in it."""
    window = middle(scene.shape, frame)
    light = signal.fftconvolve(scene, psf.astype("f4"), "same")[window].clip(0)
    factor = peak / light.max()
    counts = np.random.default_rng(seed).poisson(factor * light + BACKGROUND * peak)
    return counts.astype("f4"), factor * scene[window]


def open_steps(y, psf, background):
    """Richardson-Lucy that also solves for the margins, as we do."""
    A = wp.Blur(psf, scene_shape(y.shape, psf.shape, MARGIN), "open", margin=MARGIN)
    y = torch.from_numpy(y)
    cover, x = A.T(torch.ones_like(y)).clamp_min(1e-4), torch.full(A.image_shape, float(y.mean()))
    while True:
        x *= A.T(y / (A(x) + background + 1e-6)).clamp_min(0) / cover
        yield A.frame(x).numpy()


def periodic_steps(y, psf, background):
    """The fastest Richardson-Lucy: four FFTs a step, and no padding."""
    space, y = Space(y.shape), torch.from_numpy(y)
    H, x = space.transfer(torch.from_numpy(psf).float()), torch.full_like(y, float(y.mean()))
    while True:
        ratio = y / (space.convolve(x, H).clamp_(min=0) + background + 1e-6)
        x *= space.convolve(ratio, H.conj()).clamp_(min=0)
        yield x.numpy()


def at_its_best(steps, score):
    """The score, the count and the image. It gives up once the score has long been falling."""
    best = -np.inf, 0, None
    for count, x in enumerate(itertools.islice(steps, MOST_STEPS), 1):
        if (latest := score(x)) > best[0]:
            best = latest, count, x.copy()
        elif count > 1.5 * best[1] + 20:
            break
    return best


def wide_field(data):
    for (name, scene), (column, peak) in itertools.product(held_out(data), enumerate((100, 2000))):
        (y, truth), level = recorded(scene, peak), BACKGROUND * peak
        ours = psnr(wp.deblur(y, PSF, spacing=VOXEL).image - level, truth)
        at_least(name, *[None] * column, ours)
        peers = [
            at_its_best(steps(y, PSF, level), lambda x, t=truth: psnr(x, t))
            for steps in (open_steps, periodic_steps)
        ]
        told = "; ".join(f"{score:.2f} after {count}" for score, count, _ in peers)
        yield f"{name}, {peak} photons: {ours:.2f} dB; Richardson-Lucy, open and periodic: {told}"


def bars(data):
    truth, y, psf = (
        tifffile.imread(data / f"stacks/bars_{name}.tif") for name in ("actual", "data", "kernel")
    )

    def score(x):
        return psnr(x * (truth.sum() / x.sum()), truth)

    result = wp.deblur(y, psf)
    yield f"{score(result.image):.2f} dB, with a misfit of {result.misfit:.1f}"
    for name, own in [("given", psf / psf.sum()), ("centered", result.psf)]:
        peer = at_its_best(periodic_steps(y, own, 0), score)
        yield f"Richardson-Lucy with the PSF as {name}: {peer[0]:.2f} dB"


def flux(data):
    """Of beads in two channels, each under its own PSF."""
    rng, scene = np.random.default_rng(0), np.zeros((32, 96, 96))
    places = [(rng.integers(8, 24), r, c) for r in (16, 48, 80) for c in (16, 48, 80)]
    scene[tuple(np.transpose(places))] = rng.uniform(0.3, 1, len(places))
    scene = ndimage.gaussian_filter(scene, 1.5 / STEPS)
    boxes = [np.s_[z - 4 : z + 5, r - 8 : r + 9, c - 8 : c + 9] for z, r, c in places]
    for column, peak in enumerate((100, 2000)):
        kept = []
        for wavelength in (0.46, 0.67):
            psf = wp.microscope_psf(VOXEL, 1.4, wavelength, 1.515, shape=PSF.shape)
            y, truth = recorded(scene, peak, scene.shape, psf)
            result = wp.deblur(y, psf, spacing=VOXEL)
            light = result.image - result.background
            kept.append([light[box].sum() / truth[box].sum() - 1 for box in boxes])
        ratios = (1 + np.array(kept[0])) / (1 + np.array(kept[1])) - 1
        worst = {"the flux": kept, "a ratio between the channels": ratios}
        for name, errors in worst.items():
            row = f"the largest error of {name}"
            at_most(row, *[None] * column, 100 * np.abs(errors).max(), allowed=0.2)
        yield (
            f"{peak} photons: flux off by {np.mean(kept):+.1%} on average and "
            f"{np.abs(kept).max():.1%} at most; ratios by {np.abs(ratios).max():.1%} at most"
        )


def stack_coverage(data, draws=4):
    """Of `measure`'s 95% intervals, for balls among the nuclei."""
    scene, scores = nuclei(data)[6:54, 160:, 64:192], []
    places = np.indices(FRAME).T * STEPS
    centers = list(itertools.product((10, 22), (16, 48), (16, 48, 80)))
    for peak, seed in itertools.product((100, 2000), range(draws)):
        y, truth = recorded(scene, peak, seed=seed)
        result = wp.deblur(y, PSF, spacing=VOXEL)
        light = scene * truth.max() / scene[middle(scene.shape, FRAME)].max()
        for center in centers:
            m = wp.measure(result, y, np.linalg.norm(places - center * STEPS, axis=-1).T <= 6)
            beyond = [(n // 2,) * 2 for n in np.subtract(m.region.shape, scene.shape)]
            mean = (m.region * np.pad(light, beyond)).sum() + BACKGROUND * peak
            scores.append((m.value - mean) / m.error)
    yield (
        f"{np.mean(np.abs(scores) < 1.96):.1%} of {len(scores)}, with errors of "
        f"{np.sqrt(np.mean(np.square(scores))):.2f} times those stated"
    )


def stack_speed(data):
    scene = np.pad(nuclei(data), ((2, 2), (0, 0), (0, 0)), "reflect")
    psf = wp.microscope_psf(VOXEL, 1.4, 0.52, 1.515, shape=(63, 127, 127))
    wp.deblur(recorded(scene[:8, :32, :32], 100, (8, 32, 32))[0], PSF)  # compiles
    for peak in (100, 2000):
        (y, truth), level = recorded(scene, peak, scene.shape, psf), BACKGROUND * peak
        start = time.perf_counter()
        result = wp.deblur(y, psf, spacing=VOXEL)
        ours = time.perf_counter() - start
        start = time.perf_counter()
        restoration.richardson_lucy(y, psf.astype("f4"), 3, clip=False)
        step = (time.perf_counter() - start) / 3

        best, count, _ = at_its_best(periodic_steps(y, psf, level), lambda x, t=truth: psnr(x, t))
        start = time.perf_counter()
        for _ in itertools.islice(periodic_steps(y, psf, level), 10):
            pass
        peer = (time.perf_counter() - start) * count / 10
        passing = _until_past(best, y, psf, lambda x, t=truth, b=level: psnr(x - b, t))
        yield (
            f"{peak} photons: {psnr(result.image - level, truth):.2f} dB in {ours:.1f} s, or "
            f"{ours / step:.0f} of scikit-image's steps. The periodic loop's best, {best:.2f} dB, "
            f"takes {peer:.1f} s, and is passed after {passing:.1f} s"
        )


def _until_past(best, y, psf, score):
    """How long a call takes, choosing included, until its solver first scores more than `best`."""
    solve, scoring, passed = Frozen.solve, 0, np.inf

    def watched(method, data, **options):
        def watch(x):
            nonlocal scoring, passed
            now = time.perf_counter()
            if score(method.operator.frame(x)[0, 0].numpy()) > best:
                passed = min(passed, now - start - scoring)
            scoring += time.perf_counter() - now
            return passed < np.inf

        return solve(method, data, callback=watch, **options)

    with patch.object(Frozen, "solve", watched), warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        wp.deblur(y, psf, spacing=VOXEL)
    return passed


MEMORY = """
import sys, numpy as np, psutil, wellposed as wp
y, psf = np.load(sys.argv[1]), np.load(sys.argv[2])
wp.deblur(y[:8, :32, :32], psf)
before = psutil.Process().memory_info().rss
A = wp.deblur(y, psf, spacing=(0.3, 0.13, 0.13)).operator
peak = int(next(s for s in open("/proc/self/status") if "VmHWM" in s).split()[1])
print((1024 * peak - before) / A.image_space.pixels)
"""


def stack_memory(data):
    """It needs Linux."""
    scene = np.pad(nuclei(data), ((2, 2), (0, 96), (0, 96)), "reflect")
    with tempfile.TemporaryDirectory() as folder:
        np.save(y := f"{folder}/y.npy", recorded(scene, 500, scene.shape)[0])
        np.save(psf := f"{folder}/psf.npy", PSF)
        told = subprocess.check_output([sys.executable, "-c", MEMORY, y, psf])
    yield f"{scene.shape}: {float(told):.0f} bytes for each solved voxel"


def large_stack(data):
    """A field that repeats, so that a seam shows as a difference between its periods."""
    scene = np.pad(nuclei(data), ((20, 20), (0, 0), (0, 0)), "reflect")
    psf = wp.microscope_psf(VOXEL, 1.4, 0.52, 1.515, shape=(127, 193, 193))
    wrapped = np.pad(scene, ((0, 0), (96, 96), (96, 96)), "wrap")
    light = signal.fftconvolve(wrapped, psf.astype("f4"), "same")[:, 96:-96, 96:-96].clip(0)
    counts = np.random.default_rng(0).poisson(500 * light / light.max() + 100).astype("u2")
    optics = "--psf widefield --na 1.4 --wavelength 0.52 --immersion 1.515 --spacing 0.3,0.13,0.13"
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(source := f"{folder}/in.tif", np.tile(counts, (1, 4, 4)))
        took, memory = cost("deblur", source, "-o", output := f"{folder}/out.tif", *optics.split())
        x = tifffile.imread(output)
    # Each of these rows and columns lies in one block, and a period further on, in others.
    change = (x[:, 128:640, 128:640] - x[:, 384:896, 384:896]) / np.ptp(x)
    worst = max(np.sqrt(np.square(change).mean(axes)).max() for axes in [(0, 1), (0, 2)])
    yield f"100×1024²: {took:.0f} s, {memory:.2f} GB; periods differ by {worst:.2%} of the range"


def stack_picture(data):
    """Of a simulation, as the real stacks may not be published."""
    rng, steps = np.random.default_rng(5), STEPS
    scene = specimens.membranes(rng, (48, 160, 160), steps)
    scene = scene + 1.5 * specimens.filaments(rng, scene.shape, steps)
    y, truth = recorded(scene, 500, (32, 128, 128))
    level = 500 * BACKGROUND
    peer = at_its_best(open_steps(y, PSF, level), lambda x: psnr(x, truth))[2]
    ours = wp.deblur(y, PSF, spacing=VOXEL).image - level
    figure = Figure((11, 4.6), layout="constrained")
    axes = figure.subplots(2, 4, height_ratios=[128, 32 * steps[0]])
    panels = {"stack": y - level, "Richardson-Lucy": peer, "wellposed": ours, "truth": truth}
    for (xy, xz), (name, x) in zip(axes.T, panels.items(), strict=True):
        look = {
            "cmap": "gray",
            "vmin": 0,
            "vmax": np.quantile(x if name == "stack" else truth, 0.999),
        }
        xy.imshow(x[16], **look)
        xz.imshow(x[:, 64], aspect=steps[0], **look)
        xy.set_title(name if name in ("stack", "truth") else f"{name}, {psnr(x, truth):.1f} dB")
    for each in axes.flat:
        each.set_axis_off()
    figure.savefig(path := Path("stack.png"), dpi=90)
    yield f"wrote {path}"
