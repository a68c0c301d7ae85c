"""Our untuned results beside peers that are tuned, image by image, on the truth."""

import numpy as np
from problems import HTC, aligned_psnr, htc, levin, noisy, protocol, psnr, read_clean_images, tuned
from scipy import ndimage
from skimage import filters, restoration

import wellposed as wp


def bsd68(data):
    scores = []
    for seed, x in enumerate(read_clean_images(data / "photos/bsd68")):
        y = noisy(x, 25 / 255, seed)
        peer = tuned(lambda w, x=x, y=y: psnr(restoration.denoise_tv_chambolle(y, w), x), 0.07, 1)
        scores.append((psnr(wp.denoise(y).image, x), peer))
    yield "σ = 25/255: convex {:.2f} dB, scikit-image TV {:.2f} dB".format(*np.mean(scores, 0))


def ct_test(data):
    A, scores = protocol(), []
    geometry = {"size": 512, "bin_width": A.bin_width, "pixel_size": A.pixel_size}
    for seed, x in enumerate(read_clean_images(data / "ct/test")):
        x = (x - x.min()) / np.ptp(x)
        y = noisy(A(x), 2, seed)

        def tv(weight, x=x, y=y):
            return psnr(wp.Variational(A, wp.TotalVariation(), weight, nonnegative=True)(y), x)

        ours = psnr(wp.ct(y, A.degrees, **geometry).image, x)
        scores.append(
            (
                ours,
                peak([tv(0.0011 * factor) for factor in (1 / 1.25, 1, 1.25)]),
                psnr(wp.FBP(A)(y).clip(0, 1), x),
            )
        )
    yield "convex {:.2f} dB, non-negative TV {:.2f} dB, FBP {:.2f} dB".format(*np.mean(scores, 0))


def peak(scores):
    """The top of the parabola through three evenly spaced scores."""
    parabola = np.polyfit([-1, 0, 1], scores, 2)
    return np.polyval(parabola, np.clip(-parabola[1] / (2 * parabola[0]), -2, 2))


def camera_shake(data):
    scores = []
    for y, psf, x in levin(data):
        row = [
            aligned_psnr(wp.deblur(y, psf, method=m).image, x) for m in ("convex", "tv", "tikhonov")
        ]
        seam = np.pad(np.ones_like(y), 60, "linear_ramp")
        faded = seam * np.pad(y, 60, "edge") + (1 - seam) * y.mean()
        for padded in (np.pad(y, len(psf), "edge"), faded):
            row += classical(padded, psf, x)
        scores.append(row)
    means = np.mean(scores, 0)
    yield "convex {:.2f} dB, tv {:.2f} dB, tikhonov {:.2f} dB".format(*means)
    yield "edges repeated: Wiener {:.2f} dB, Richardson-Lucy {:.2f} dB".format(*means[3:])
    yield "edges faded to wrap: Wiener {:.2f} dB, Richardson-Lucy {:.2f} dB".format(*means[5:])


def classical(padded, psf, sharp):
    """scikit-image's two deconvolutions at their best."""
    pad = (len(padded) - len(sharp)) // 2

    def score(image):
        return aligned_psnr(image[pad:-pad, pad:-pad], sharp)

    wiener = tuned(lambda weight: score(restoration.wiener(padded, psf, weight)), 0.01, 3)
    return wiener, max(score(restoration.richardson_lucy(padded, psf, n)) for n in (10, 20, 35, 60))


def real_scans(data):
    methods = ("convex", "tv", "tikhonov", "fbp")
    for name, sinogram, degrees, reference in htc(data):
        scores = []
        for method in methods:
            x = wp.ct(sinogram[:720:24], degrees[:720:24], size=512, method=method, **HTC).image
            found = x > filters.threshold_otsu(x)
            scores.append(f"{method} {np.corrcoef(found.ravel(), reference.ravel())[0, 1]:.4f}")
        yield f"HTC {name}, 30 views, Matthews correlation: {', '.join(scores)}"

    scan = wp.read_scan(data / "scans/tooth.h5")
    sinogram = scan.projections[:, 0]
    full = ndimage.gaussian_filter(wp.ct(sinogram, scan.degrees, method="fbp").image, 0.7)
    for method in methods:
        result = wp.ct(sinogram[::4], scan.degrees[::4], method=method)
        error = np.linalg.norm(result.image - full) / np.linalg.norm(full)
        yield f"tooth, 46 views, {method}: center {result.center}, {error:.1%} from all views' FBP"
