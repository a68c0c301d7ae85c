"""Real noise and real PSFs, untuned, beside peers that are tuned on each truth."""

import numpy as np
from problems import noisy, psnr, read_clean_images, tuned
from published import at_least
from scipy import ndimage
from skimage import restoration

import wellposed as wp

MIDDLE = np.s_[128:384, 128:384]  # BM3D takes seconds for each trial


def peers(y, x):
    """scikit-image's TV and BM3D, at their best."""
    import bm3d

    axis, level = (-1 if y.ndim == 3 else None), float(np.std(y - x))
    run_bm3d, start = (bm3d.bm3d_rgb, 3.5 * level) if axis else (bm3d.bm3d, 1.8 * level)
    tv = tuned(lambda w: psnr(restoration.denoise_tv_chambolle(y, w, channel_axis=axis), x), level)
    return tv, tuned(lambda sigma: psnr(run_bm3d(y, sigma), x), start, 1.1, 0.2)


def compared(name, pairs):
    rows = []
    for y, x in pairs:
        axis = -1 if y.ndim == 3 else None
        ours = [wp.denoise(y, method=m, channel_axis=axis).image for m in ("convex", "sharp")]
        rows.append([*(psnr(image, x) for image in (y, *ours)), *peers(y, x)])
    at_least(name, None, *np.mean(rows, 0)[1:3])
    line = "input {:.2f} dB, convex {:.2f}, sharp {:.2f}, scikit-image TV {:.2f}, BM3D {:.2f}"
    return f"{name}, {len(rows)} images: {line.format(*np.mean(rows, 0))}"


def high_iso(data):
    """Every other pair of the cameras that nothing was tuned on."""
    paths = sorted((data / "noisy/polyu").glob("*_real.JPG"))
    for path in [p for p in paths if not p.name.startswith("Canon5D2")][::2]:
        both = path, path.with_name(path.name.replace("_real", "_mean"))
        yield [wp.read_image(each).values[MIDDLE].astype("f4") / 255 for each in both]


def low_dose(data):
    """FBP of 720 views with 30,000 or 100,000 photons a ray, of which the darkest keeps e⁻⁵."""
    A = wp.ParallelBeam((512, 512), np.arange(720) / 4, 726)
    for seed, x in enumerate(read_clean_images(data / "ct/test")):
        integrals, beam = A(x), (30_000, 100_000)[seed % 2]
        mu = 5 / integrals.max()
        counts = np.random.default_rng(seed).poisson(beam * np.exp(-mu * integrals))
        yield wp.FBP(A)(-np.log(counts / beam).astype("f4") / mu)[MIDDLE], x[MIDDLE]


def confocal(data):
    for channel in "RGB":
        paths = (data / f"noisy/confocal/BPAE_{channel}_{kind}.tif" for kind in ("noisy", "clean"))
        yield [wp.read_image(path).values.astype("f4") / 255 for path in paths]


def real_noise(data):
    yield compared("high ISO", high_iso(data))
    yield compared("low-dose CT", low_dose(data))
    yield compared("3 confocal frames", confocal(data))
    for y, x in confocal(data):
        image, smooth = wp.denoise(y).image, ndimage.gaussian_filter(x, 0.7)
        top = smooth > np.percentile(smooth, 99)
        kept = [each[top].mean() / x[top].mean() for each in (image, ndimage.gaussian_filter(y, 1))]
        yield (
            f"confocal: {image.mean() / y.mean():.4f} of the light; the brightest 1% keep "
            f"{kept[0]:.3f} of the truth, and {kept[1]:.3f} under a 1-pixel Gaussian"
        )


def noise_levels(data):
    images = read_clean_images(data / "photos/bsd68")
    figures = []
    for sigma in (2, 5, 25, 50):
        pairs = [(noisy(x, sigma / 255, seed), x) for seed, x in enumerate(images)]
        before, after = np.transpose([[psnr(y, x), psnr(wp.denoise(y).image, x)] for y, x in pairs])
        gains = after - before
        yield (
            f"BSD68, σ = {sigma}/255: {after.mean():.2f} dB, {gains.mean():+.2f} on the input, "
            f"{gains.min():+.2f} at worst"
        )
        figures += [gains.mean(), gains.min()]
    at_least("`convex` above its input in dB", *figures)


def isolated_stars(frame, count):
    """The places of the stars that stand highest above all else in their 21×21 pixels."""
    detail = ndimage.gaussian_filter(frame, 1) - ndimage.median_filter(frame, 15)
    rim = np.pad(np.zeros((13, 13), bool), 4, constant_values=True)
    isolation = detail / ndimage.maximum_filter(np.abs(detail), footprint=rim)
    peaks = np.argwhere((detail == ndimage.maximum_filter(detail, 21)) & (detail > 60))
    inside = [tuple(p) for p in peaks if p.min() > 11 and p.max() < len(frame) - 12]
    inside.sort(key=lambda place: -isolation[place])

    def is_star(r, c):
        """And neither a cosmic track nor the galaxy's nucleus, which has a halo."""
        cut, first = (frame[y - 4 : y + 5, x - 4 : x + 5] for y, x in ((r, c), inside[0]))
        halo = np.median(cut) - np.median(frame[r - 10 : r + 11, c - 10 : c + 11])
        return np.corrcoef(cut.ravel(), first.ravel())[0, 1] > 0.85 and halo < 0.08 * np.ptp(cut)

    return [place for place in inside if is_star(*place)][:count]


def galaxy(data):
    """M51, with each of ten of its stars as the PSF."""
    frame = wp.read_image(data / "sky/M51.fits").values.astype("f4")
    stars, ground = isolated_stars(frame, 10), ndimage.median_filter(frame, 21)

    def grain(x):
        return np.median(np.abs(x - ndimage.median_filter(x, 9)))

    def darkest(x):
        """Near any of the stars, as a share of the galaxy's light there."""
        return min(x[r - 7 : r + 8, c - 7 : c + 8].min() / ground[r, c] for r, c in stars)

    rows = []
    for r, c in stars:
        result = wp.deblur(frame, frame[r - 10 : r + 11, c - 10 : c + 11])
        padded = np.pad(frame.clip(1), 20, "edge")
        peer = restoration.richardson_lucy(padded, result.psf, 30, clip=False)[20:-20, 20:-20]
        rows.append([grain(result.image) / grain(peer), darkest(result.image), darkest(peer)])
    ratios, ours, theirs = np.transpose(rows)
    yield f"grain: {ratios.min():.2f} to {ratios.max():.2f} of 30 Richardson-Lucy steps'"
    yield (
        f"darkest pixel near a star: {ours.min():.2f} of the galaxy's light; Richardson-Lucy "
        f"{theirs.min():.2f}, the input {darkest(frame):.2f}"
    )
