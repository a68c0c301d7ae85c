"""Our untuned results beside peers that are tuned, image by image, on the truth."""

import time
from itertools import product

import calibrate
import numpy as np
import skimage.data
import torch
from audits import BLUR, PSF, crops
from problems import (
    HTC,
    aligned_psnr,
    htc,
    levin,
    noisy,
    protocol,
    psnr,
    read_clean_images,
    seconds,
    tuned,
)
from published import at_least, at_most
from pymatreader import read_mat
from scipy import ndimage
from skimage import filters, restoration

import wellposed as wp
from wellposed.api.steps import method_for
from wellposed.choices.settings import Settings

LEARNED = ("convex", "sharp")
STARS = "stars on a sky of 1,000"


def bsd68(data):
    scores = []
    for seed, x in enumerate(read_clean_images(data / "photos/bsd68")):
        y = noisy(x, 25 / 255, seed)
        peer = tuned(lambda w, x=x, y=y: psnr(restoration.denoise_tv_chambolle(y, w), x), 0.07, 1)
        scores.append([*(psnr(wp.denoise(y, method=m).image, x) for m in LEARNED), peer])
    at_least("BSD68, σ = 25/255", *np.mean(scores, 0)[:2])
    yield "σ = 25/255: convex {:.2f} dB, sharp {:.2f}, scikit-image TV {:.2f}".format(
        *np.mean(scores, 0)
    )


def whole_volume(data):
    """A micro-CT volume that nothing was fitted to, as a volume and slice by slice."""
    x = wp.read_image(data / "volumes/cement_128x128x128.tif").values
    x = (x - x.min()) / np.ptp(x)
    y = noisy(x, 0.1)
    for name, options in {
        "`convex`, as a volume": {"ndim": 3},
        "`tv`, as a volume": {"ndim": 3, "method": "tv"},
        "`convex`, slice by slice": {},
    }.items():
        took = seconds(lambda o=options: wp.denoise(y, **o), 1)
        at_least(name, score := psnr(wp.denoise(y, **options).image, x))
        yield f"{name}: {score:.2f} dB in {took:.1f} s"
    peer = tuned(lambda w: psnr(restoration.denoise_tv_chambolle(y, w), x), 0.07, 1)
    took = seconds(lambda: restoration.denoise_tv_chambolle(y, 0.07), 1)
    yield f"scikit-image's TV in 3-D: {peer:.2f} dB in {took:.1f} s"

    import bm4d

    start = time.perf_counter()
    peer = psnr(bm4d.bm4d(y, 0.1), x)
    yield f"BM4D, with the true noise: {peer:.2f} dB in {time.perf_counter() - start:.0f} s"


def ct_test(data):
    A, scores = protocol(), []
    geometry = {"size": 512, "bin_width": A.bin_width, "pixel_size": A.pixel_size}
    for seed, x in enumerate(read_clean_images(data / "ct/test")):
        x = (x - x.min()) / np.ptp(x)
        y = noisy(A(x), 2, seed)

        def tv(weight, x=x, y=y):
            return psnr(wp.Variational(A, wp.TotalVariation(), weight, nonnegative=True)(y), x)

        ours = [psnr(wp.ct(y, A.degrees, method=m, **geometry).image, x) for m in LEARNED]
        best_tv = peak([tv(0.0011 * factor) for factor in (1 / 1.25, 1, 1.25)])
        scores.append([*ours, best_tv, psnr(wp.FBP(A)(y).clip(0, 1), x)])
    at_least("12 CT slices, the protocol", *np.mean(scores, 0)[:2])
    yield "convex {:.2f} dB, sharp {:.2f}, non-negative TV {:.2f}, FBP {:.2f}".format(
        *np.mean(scores, 0)
    )


def paper_blur(data):
    folders = {"GoPro": "gopro/test", "BSD68": "bsd68"}
    for (name, folder), noise in product(folders.items(), (0.01, 0.05)):
        scores = []
        for seed, x in enumerate(crops(data / "photos" / folder, 16)):
            y = noisy(BLUR(x), noise, seed)
            peer = tuned(lambda w, x=x, y=y: psnr(wp.Tikhonov(BLUR, w)(y), x), noise, 3)
            ours = [wp.deblur(y, PSF, boundary="periodic", method=m).image for m in LEARNED]
            scores.append([*(psnr(image, x) for image in ours), peer])
        at_least(f"the blur on 16 {name} crops, noise {noise}", *np.mean(scores, 0)[:2])
        line = "convex {:.2f} dB, sharp {:.2f}, Tikhonov {:.2f}".format(*np.mean(scores, 0))
        yield f"{folder}, noise {noise}: {line}"


def chosen_weight(data):
    """What `convex` loses against the best weight, on the problems of `calibrate.py`."""
    losses = {}
    for name, A, truth, noise in calibrate.problems(data):
        y = noisy(A(truth), noise)
        y = y * A.weights.numpy() if name == "mask" else y
        chosen = method_for(A, torch.from_numpy(y)[None, None], Settings(), frame=True)
        settings = {"scale": chosen.scale, "nonnegative": chosen.nonnegative, "frame": True}
        settings |= {"max_gain": chosen.certificate.gain, "anchor": chosen.cap.anchor}

        def score(t, c=chosen, settings=settings, y=y, truth=truth):
            method = wp.Variational(c.operator, c.regularizer, c.weight * np.exp(t), **settings)
            return psnr(method(y), method.view(truth))

        scores = dict(calibrate.sweep(score, reach=1))
        k = max(scores, key=scores.get)
        losses.setdefault(name, []).append(
            peak([scores.get(k + d, scores[k] - 1) for d in (-1, 0, 1)]) - scores[0]
        )
    losses["all"] = np.concatenate(list(losses.values()))
    for name, lost in losses.items():
        yield (
            f"{name}, {len(lost)} problems: {np.mean(lost):.2f} dB on average, "
            f"{max(lost):.2f} at worst"
        )


def photons(data):
    """Photon noise under a Gaussian blur of 1.5 pixels."""
    rng, psf = np.random.default_rng(1), wp.gaussian_psf(1.5, 13)
    sky, places = np.full((268, 268), 1000.0), rng.integers(6, 262, (2, 70))
    sky[tuple(places)] += 10 ** rng.uniform(2.5, 5.5, 70)
    stained = skimage.data.immunohistochemistry()[:268, :268, 2]
    scenes = {
        STARS: sky,
        "scikit-image's `cell`": 10 + 2.0 * skimage.data.cell()[200:468, 270:538],
        "its `immunohistochemistry`": 10 + 2.0 * (255 - stained),
    }
    for name, scene in scenes.items():
        A = wp.Blur(psf, scene.shape, "open")
        y, truth = rng.poisson(A(scene)).astype("f4"), A.frame(scene)
        result, padded = wp.deblur(y, psf), np.pad(y, 20, "edge")
        steps = (1, 2, 3, 5, 8, 12, 20, 35, 60, *(300, 2000) * (name == STARS))
        peers = [
            restoration.richardson_lucy(padded, psf, n, clip=False)[20:-20, 20:-20] for n in steps
        ]
        ours, peer = np.std(result.image - truth), min(np.std(x - truth) for x in peers)
        at_most(name, ours, allowed=0.01 * ours)
        yield f"{name}: rms error {ours:.4g}, Richardson-Lucy {peer:.4g}"
        if name == STARS:
            found, true = (
                ndimage.uniform_filter(x - 1000, 7)[8:-8, 8:-8] for x in (result.image, truth)
            )
            for least in (30_000, 100_000):
                bright = truth[8:-8, 8:-8] > least
                errors = np.abs(found[bright] / true[bright] - 1)
                yield (
                    f"  flux of {bright.sum()} stars above {least}: within {errors.max():.2%}, "
                    f"{errors.mean():.2%} on average"
                )
            yield f"  darkest pixel {result.image.min():.1f}, on a sky of 1000"


def peak(scores):
    """The top of the parabola through three evenly spaced scores."""
    parabola = np.polyfit([-1, 0, 1], scores, 2)
    return np.polyval(parabola, np.clip(-parabola[1] / (2 * parabola[0]), -2, 2))


def camera_shake(data):
    scores = []
    for y, psf, x in levin(data):
        row = [
            aligned_psnr(wp.deblur(y, psf, method=m).image, x) for m in (*LEARNED, "tv", "tikhonov")
        ]
        seam = np.pad(np.ones_like(y), 60, "linear_ramp")
        faded = seam * np.pad(y, 60, "edge") + (1 - seam) * y.mean()
        for padded in (np.pad(y, len(psf), "edge"), faded):
            row += classical(padded, psf, x)
        weight = wp.deblur(y, psf).weight
        swept = [wp.deblur(y, psf, weight=weight * 1.6**k).image for k in (-2, -1, 1, 2)]
        scores.append([*row, max(row[0], *(aligned_psnr(image, x) for image in swept))])
    means = np.mean(scores, 0)
    at_least("16 real camera shakes", *means[:2])
    yield "convex {:.2f} dB, sharp {:.2f} dB, tv {:.2f} dB, tikhonov {:.2f} dB".format(*means)
    yield "edges repeated: Wiener {:.2f} dB, Richardson-Lucy {:.2f} dB".format(*means[4:])
    yield "edges faded to wrap: Wiener {:.2f} dB, Richardson-Lucy {:.2f} dB".format(*means[6:])
    lost = [row[-1] - row[0] for row in scores]
    yield f"convex is {np.mean(lost):.2f} dB below its best weight, {max(lost):.2f} at worst"


def classical(padded, psf, sharp):
    """scikit-image's two deconvolutions at their best."""
    pad = (len(padded) - len(sharp)) // 2

    def score(image):
        return aligned_psnr(image[pad:-pad, pad:-pad], sharp)

    wiener = tuned(lambda weight: score(restoration.wiener(padded, psf, weight)), 0.01, 3)
    return wiener, max(score(restoration.richardson_lucy(padded, psf, n)) for n in (10, 20, 35, 60))


def real_scans(data):
    methods = (*LEARNED, "tv", "tikhonov", "fbp")
    for name, sinogram, degrees, reference in htc(data):
        scores = []
        for method in methods:
            x = wp.ct(sinogram[:720:24], degrees[:720:24], size=512, method=method, **HTC).image
            found = x > filters.threshold_otsu(x)
            scores.append(np.corrcoef(found.ravel(), reference.ravel())[0, 1])
        at_least("5 fan-beam scans from 30 views", *scores, allowed=0.002)
        told = ", ".join(map("{} {:.4f}".format, methods, scores, strict=True))
        yield f"HTC {name}, 30 views, Matthews correlation: {told}"

    folder = data / "scans/htc2022"
    x = wp.ct(wp.read_scan(folder / "htc2022_ta_full.mat")).image[0]
    reference = (
        read_mat(folder / "htc2022_ta_full_recon_fbp.mat")["reconFullFbp"] / HTC["pixel_size"]
    )
    disc = ndimage.binary_erosion(reference > filters.threshold_otsu(reference), iterations=3)
    ratio, match = (
        x[disc].mean() / reference[disc].mean(),
        np.corrcoef(x.ravel(), reference.ravel())[0, 1],
    )
    yield f"HTC ta, no options: {ratio:.4f} of the reference's attenuation, correlation {match:.4f}"
    scan = wp.read_scan(data / "scans/tooth.h5")
    sinogram = scan.projections[:, 0]
    full = ndimage.gaussian_filter(wp.ct(sinogram, scan.degrees, method="fbp").image, 0.7)
    errors = []
    for method in methods:
        result = wp.ct(sinogram[::4], scan.degrees[::4], method=method)
        error = np.linalg.norm(result.image - full) / np.linalg.norm(full)
        yield f"tooth, 46 views, {method}: center {result.center}, {error:.1%} from all views' FBP"
        errors.append(100 * error)
    at_most("a tooth from 46 views", *errors, allowed=0.2)
