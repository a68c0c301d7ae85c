"""Photos of many sizes and the smaller functions, each beside the fastest peer that runs here."""

import time
from pathlib import Path

import numpy as np
import torch
from audits import PSF
from matplotlib.figure import Figure
from problems import noisy, psnr, read_clean_images, seconds
from scipy import signal
from skimage import restoration

import wellposed as wp


def scene(data, shape):
    frame = read_clean_images(data / "photos/gopro/test/dh_04.png")[0][100:, 400:]
    return np.pad(
        frame, [(0, max(0, n - m)) for n, m in zip(shape, frame.shape, strict=True)], "symmetric"
    )[: shape[0], : shape[1]].copy()


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def richardson_lucy(y, steps):
    return restoration.richardson_lucy(np.pad(y, 20, "edge"), PSF, steps)[20:-20, 20:-20]


def sizes(data):
    """The peers are untuned here, and stop long before they converge."""
    wp.deblur(noisy(scene(data, (64, 64)), 0.01), PSF)
    for shape in [(64, 64), (257, 331), (512, 512), (2048, 2048), (4096, 4096)]:
        x = scene(data, shape)
        grainy, blurred = noisy(x, 0.1), noisy(wp.Blur(PSF, shape, "reflect")(x), 0.01)
        for name, calls in {
            "denoise, beside scikit-image's TV": (
                lambda y=grainy: wp.denoise(y).image,
                lambda y=grainy: restoration.denoise_tv_chambolle(y, 0.1),
            ),
            "deblur, beside 10 steps of Richardson-Lucy": (
                lambda y=blurred: wp.deblur(y, PSF).image,
                lambda y=blurred: richardson_lucy(y, 10),
            ),
        }.items():
            runs = 3 if x.size <= 512**2 else 1
            (ours, a), (peer, b) = (
                min((timed(f) for _ in range(runs)), key=lambda r: r[1]) for f in calls
            )
            yield (
                f"{shape} {name}: {a:.3f} s, {1e6 * a / x.size:.2f} µs a pixel, "
                f"{psnr(ours, x):.2f} dB; "
                f"{b:.3f} s, {psnr(peer, x):.2f} dB"
            )


def parts(data):
    for shape in [(64, 64), (509, 509), (2048, 2048)]:
        x = scene(data, shape)
        A, B = (wp.Blur(PSF, shape, boundary) for boundary in ("open", "periodic"))
        wiener, psf = wp.Tikhonov(B, 0.01, penalty="differences"), PSF.astype("f4")
        pairs = {
            "blur, beside SciPy's fftconvolve": (
                lambda A=A, x=x: A(x),
                lambda x=x, psf=psf: signal.fftconvolve(x, psf, "valid"),
            ),
            "Tikhonov, beside scikit-image's Wiener": (
                lambda f=wiener, x=x: f(x),
                lambda x=x, psf=psf: restoration.wiener(x, psf, 0.01),
            ),
        }
        for name, calls in pairs.items():
            ours, peer = map(seconds, calls)
            yield f"{shape} {name}: {1e3 * ours:.2f} ms, {peer / ours:.1f}×"


def deepinv_tv(y, physics, weight):
    """Run until the image changes by under 10⁻⁵ of itself, which is deepinv's default."""
    import deepinv

    y = torch.from_numpy(y)[None, None]
    if physics is None:
        return deepinv.models.TVDenoiser(n_it_max=1000)(y, weight)[0, 0].numpy()
    prior = deepinv.optim.TVPrior(n_it_max=20)
    solver = deepinv.optim.FISTA(
        deepinv.optim.L2(), prior, lambda_reg=weight, max_iter=500, early_stop=True
    )
    return solver(y, physics)[0, 0].numpy()


def against_time(data, picture=Path("quality-time.png")):
    """At 512². deepinv's TV is tuned on the truth. Writes a plot to the current folder."""
    import deepinv

    x = scene(data, (512, 512))
    A, figure = wp.Blur(PSF, x.shape, "periodic"), Figure(figsize=(10, 4), layout="constrained")
    physics = deepinv.physics.BlurFFT((1, 512, 512), torch.tensor(PSF).float()[None, None])
    grainy, blurred = noisy(x, 0.1), noisy(A(x), 0.01)
    problems = {
        "denoising": (
            lambda **o: wp.denoise(grainy, **o),
            grainy,
            None,
            "scikit-image TV",
            lambda: restoration.denoise_tv_chambolle(grainy, 0.1),
        ),
        "deblurring": (
            lambda **o: wp.deblur(blurred, PSF, boundary="periodic", **o),
            blurred,
            physics,
            "Richardson-Lucy",
            lambda: richardson_lucy(blurred, 10),
        ),
    }
    for axis, (task, (ours, y, operator, name, classical)) in zip(
        figure.subplots(1, 2), problems.items(), strict=True
    ):
        methods = {
            m: lambda m=m, f=ours: f(method=m).image for m in ("convex", "sharp", "tv", "tikhonov")
        }
        points = {
            m: (seconds(f, 1), psnr(f(), x)) for m, f in (methods | {name: classical}).items()
        }
        weights = ours(method="tv").weight * 1.2 ** np.arange(-3, 7)
        best = max(
            weights, key=lambda w, f=ours: psnr(f(method="tv", weight=w, tolerance=2e-3).image, x)
        )
        image, took = timed(lambda y=y, p=operator, w=best: deepinv_tv(y, p, float(w)))
        points["deepinv TV"] = took, psnr(image, x)
        for label, point in points.items():
            axis.semilogx(*point, "o" if label in methods else "s")
            axis.annotate(label, point, (0, 6), textcoords="offset points", ha="center")
            yield f"{task}, {label}: {point[0]:.3f} s, {point[1]:.2f} dB"
        axis.set(title=f"{task}, 512²", xlabel="seconds", ylabel="PSNR, dB")
        axis.margins(0.15, 0.1)
    figure.savefig(picture, dpi=90)
