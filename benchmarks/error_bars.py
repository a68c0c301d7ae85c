"""How often `measure`'s 95% intervals hold the truth."""

import numpy as np
from problems import read_clean_images
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, lsqr
from skimage import transform

import wellposed as wp

SIZE, RADIUS = 128, 4
PSF = wp.gaussian_psf(1.3)
DEGREES = np.arange(50) * 3.6


def white(clean, level, rng):
    return clean + level * rng.standard_normal(clean.shape)


def correlated(clean, level, rng):
    noise = ndimage.gaussian_filter(rng.standard_normal(clean.shape), 0.6, mode="wrap")
    return clean + level * noise / noise.std()


def photons(clean, level, rng):
    count = clean.mean() / level**2
    return rng.poisson(count * clean.clip(0)) / count


def transmitted(clean, level, rng):
    """Line integrals from counts, where the thickest path lets a tenth through."""
    mu = 2.3 / clean.max()
    count = np.exp(mu * clean).mean() / (mu * level) ** 2
    return -np.log(rng.poisson(count * np.exp(-mu * clean)) / count) / mu


def discs():
    rows, columns = np.indices((SIZE, SIZE))
    centers = [(r, c) for r in range(28, 101, 24) for c in range(28, 101, 24)]
    return [np.hypot(rows - r, columns - c) <= RADIUS for r, c in centers]


def with_second_frame(y, second):
    return wp.denoise(y, noise=wp.find_noise(y, second=second))


def problems(data):
    photos = [x[:SIZE, :SIZE] for x in read_clean_images(data / "photos/train400")[::16]]
    slices = read_clean_images(data / "ct/train/mayo")[::16]
    slices = [transform.resize(x, (SIZE, SIZE)) for x in slices]
    blur = wp.Blur(PSF, (SIZE, SIZE), "reflect")
    beam = wp.ParallelBeam((SIZE, SIZE), DEGREES, 182)
    yield "denoising", photos, np.copy, 0.05, lambda y, _: wp.denoise(y)
    yield "denoising, with a second frame", photos, np.copy, 0.05, with_second_frame
    yield "blur", photos, blur, 0.02, lambda y, _: wp.deblur(y, PSF)
    yield "50 views", slices, beam, 0.5, lambda y, _: wp.ct(y, DEGREES, size=SIZE)


def coverage(data, draws=24):
    for name, images, A, level, solve in problems(data):
        for kind in (white, transmitted if "views" in name else photons, correlated):
            rng, scores, sharpness = np.random.default_rng(0), [], []
            for k in range(draws):
                x = images[k % len(images)]
                y, second = (kind(A(x), level, rng).astype("f4") for _ in range(2))
                result = solve(y, second)
                for disc in discs():
                    m = wp.measure(result, y, disc)
                    truth = np.pad(x, (len(m.region) - SIZE) // 2)  # a scan is solved more widely
                    scores.append((m.value - (m.region * truth).sum()) / m.error)
                    sharpness.append(m.correlation)
            yield (
                f"{name}, {kind.__name__}: {np.mean(np.abs(scores) < 1.96):.1%} of {len(scores)}, "
                f"errors of {np.sqrt(np.mean(np.square(scores))):.2f} times those stated, "
                f"correlation from {min(sharpness):.2f}"
            )


def textures(data, level=0.01):
    """Under faint white noise, a photo's own texture may pass for grain."""
    crops = [x[:SIZE, :SIZE] for x in read_clean_images(data / "photos/train400")[1::2]]
    for name, photos in [("crops", crops), ("photos", read_clean_images(data / "photos/bsd68"))]:
        rng, is_wide, is_noted = np.random.default_rng(0), [], []
        for x in photos:
            y = white(x, level, rng).astype("f4")
            disc = np.pad(discs()[5], [(0, n - SIZE) for n in x.shape])
            m = wp.measure(wp.denoise(y), y, disc)
            is_wide.append(m.error > 2 * level / disc.sum() ** 0.5)
            is_noted.append(bool(m.notes))
        silent = np.mean(np.greater(is_wide, is_noted))
        yield f"{name}: {np.mean(is_wide):.1%} over twice too wide, and {silent:.1%} without a note"


def whitening(kind, clean, level):
    """The inverse root of the noise's true covariance, which is its own transpose."""
    if kind is correlated:
        point = np.zeros(clean.shape)
        point[0, 0] = 1
        kernel = ndimage.gaussian_filter(point, 0.6, mode="wrap")
        response = level * np.fft.fft2(kernel).real / np.linalg.norm(kernel)
        return lambda v: np.fft.ifft2(np.fft.fft2(v) / response).real
    rng = np.random.default_rng(1)
    deviations = np.std([kind(clean, level, rng) for _ in range(400)], 0)
    return lambda v: v / deviations


def least_error(A, whiten, region):
    """A lower bound for any unbiased estimate: LSQR's iterates only grow toward the least."""
    weights_to_region = LinearOperator(
        (region.size, np.prod(A.data_shape)),
        matvec=lambda w: A.T(whiten(w.reshape(A.data_shape))).ravel(),
        rmatvec=lambda x: whiten(A(x.reshape(region.shape))).ravel(),
        dtype=float,
    )
    return np.linalg.norm(lsqr(weights_to_region, region.ravel(), 0, 0, 0, iter_lim=1000)[0])


def efficiency(data, draws=4):
    """The stated error, over the least that the true noise allows for the same region."""
    for name, images, A, level, solve in problems(data):
        for kind in (white, transmitted if "views" in name else photons, correlated):
            rng, ratios = np.random.default_rng(0), []
            for x, disc in zip(images[:draws], discs()[5:], strict=False):
                y, second = (kind(A(x), level, rng).astype("f4") for _ in range(2))
                result = solve(y, second)
                m, B = wp.measure(result, y, disc), A
                if "views" in name:  # the region is one that the data sees at the center found
                    B = wp.ParallelBeam(m.region.shape, DEGREES, 182, center=result.center)
                B = wp.Identity(x.shape) if A is np.copy else B
                ratios.append(m.error / least_error(B, whitening(kind, A(x), level), m.region))
            yield f"{name}, {kind.__name__}: {min(ratios):.2f} to {max(ratios):.2f} times the least"
