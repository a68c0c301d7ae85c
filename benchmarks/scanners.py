"""The flaws of real scans, what is left of them, and the verdict."""

import tempfile
import warnings
from itertools import product
from pathlib import Path

import h5py
import numpy as np
from problems import levin, noisy, psnr, read_clean_images, tuned
from scipy import ndimage
from skimage import data as samples
from skimage import transform

import wellposed as wp
from wellposed.training.synthetic import part

BINS, BEAM, DEGREES = 364, 20_000, np.arange(240) * 0.75
NOTHING = {"repair": False, "air": False, "rings": False}


def zingers(counts, rng):
    counts.flat[rng.choice(counts.size, 20)] = 60_000


def faulty_columns(counts, rng):
    dead, stuck, deaf = rng.choice(np.arange(90, 270, 9), 3, replace=False)
    counts[:, dead], counts[:, stuck] = 0, BEAM / 3
    counts[:, deaf : deaf + 2] = 0.3 * counts[:, deaf : deaf + 2] + BEAM / 4


def stripes(counts, rng):
    for place, width in zip(rng.choice(np.arange(80, 270, 23), 3, False), (1, 2, 12), strict=True):
        counts[:, place : place + width] *= 1 + rng.choice([-0.08, 0.08])


def dust(counts, rng):
    counts *= 1 - 0.08 * np.exp(-(((np.arange(BINS) - rng.integers(80, 290)) / 4) ** 2) / 2)


def other_exposure(counts, rng):
    counts *= 0.8


def fading_beam(counts, rng):
    counts *= np.linspace(1, 0.8, len(counts))[:, None]


def sloping_air(counts, rng):
    counts *= np.linspace(0.95, 1.05, BINS)


FLAWS = stripes, dust, other_exposure, fading_beam, sloping_air, faulty_columns, zingers


def from_counts(counts, degrees=DEGREES, **options):
    """The first slice, of counts that are (views, bins) or (views, rows, bins)."""
    counts = counts.reshape(len(counts), -1, BINS)
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(path := Path(folder, "scan.h5"), "w") as file:
            file["exchange/data"], file["exchange/theta"] = counts, degrees
            file["exchange/data_white"] = np.full((1, *counts.shape[1:]), BEAM)
        return wp.ct(wp.read_scan(path), size=256, **options).image[0]


def losses_of_slice(x, rng):
    """Each flaw's name, and its cost against a sound scan whose center is given."""
    A = wp.ParallelBeam(x.shape, DEGREES, BINS, center=184.3)
    thickness = A(x).max() / 3

    def counted(B, image=x):
        return rng.poisson(BEAM * np.exp(-B(image) / thickness)).astype("f4")

    def score(counts, *degrees, **options):
        return psnr(thickness * from_counts(counts, *degrees, **options), x)

    sound = counted(A)
    plain = thickness * from_counts(sound, center=A.center, **NOTHING)
    reference = psnr(plain, x)
    yield "none, center given", reference - score(sound, center=A.center)
    for name, own in {"none": (), **{f.__name__: [f] for f in FLAWS}, "all": FLAWS}.items():
        counts = sound.copy()
        for flaw in own:
            flaw(counts, rng)
        yield name, reference - score(counts)

    others = [wp.ParallelBeam(x.shape, DEGREES, BINS, center=A.center + k) for k in (1, 2)]
    yield "tilt", reference - score(np.stack([sound, *map(counted, others)], 1))

    distances = {"source_to_axis": 600, "source_to_detector": 600}
    fan = counted(wp.FanBeam(x.shape, 2 * DEGREES, BINS, center=A.center, **distances))
    right = score(fan, 2 * DEGREES, center=A.center, **distances, **NOTHING)
    yield "reversed fan", right - score(fan, -2 * DEGREES, **distances)

    from_pin = np.hypot(*(np.indices(x.shape) - rng.integers(90, 166, (2, 1, 1))))
    with_pin = thickness * from_counts(counted(A, x + np.float32(3 * thickness) * (from_pin < 4)))
    away = from_pin > 9
    yield "metal, 5 pixels away", psnr(plain[away], x[away]) - psnr(with_pin[away], x[away])


def flaws(data, folder="ct/test", every=3):
    """Of slices of 256², from raw counts. The center is off the middle."""
    losses = {}
    for seed, x in enumerate(read_clean_images(data / folder)[::every]):
        x = transform.downscale_local_mean(x, 2)
        for name, lost in losses_of_slice(x, np.random.default_rng(seed)):
            losses.setdefault(name, []).append(lost)
    for name, lost in losses.items():
        yield f"{name}: {np.mean(lost):.2f} dB below the sound scan, and {max(lost):.2f} at worst"


def flat_pieces(data):
    """Untuned `convex`, against non-negative TV at its best weight."""
    shepp_logan = transform.resize(samples.shepp_logan_phantom(), (256, 256), order=0)
    for name, x in {"Shepp-Logan": shepp_logan.astype("f4"), "a part": part(7, 256)}.items():
        gaps = []
        for views, share in product((20, 120, 1000), (0.003, 0.02)):
            A = wp.ParallelBeam(x.shape, np.arange(views) * 180 / views, BINS)
            y = noisy(A(x), share * A(x).max())
            rule = wp.reconstruct(y, A, method="tv").weight

            def tv(weight, A=A, y=y, x=x):
                return psnr(wp.Variational(A, wp.TotalVariation(), weight, nonnegative=True)(y), x)

            gaps.append(tuned(tv, rule, 1.2, 0.3) - psnr(wp.reconstruct(y, A).image, x))
        yield f"{name}: {np.mean(gaps):.2f} dB below tuned TV, and {max(gaps):.2f} at worst"


def savu(data, rows):
    folder = data / "scans/savu"
    fields = {"flats": folder / "flat_00001.tiff", "darks": folder / "dark_00001.tiff"}
    return wp.read_scan(folder / "tiffs", slices=rows, **fields), np.linspace(-88.2, 91.8, 91)


def centers(data):
    for name, rows in {"the faint tip": range(26, 62), "the body": range(62, 135, 5)}.items():
        results = [wp.ct(*savu(data, slice(row, row + 1)), method="fbp") for row in rows]
        found, errors = np.transpose(
            [(r.center, r.center_error) for r in results if r.center_error]
        )
        yield (
            f"savu, single rows of {name}: {len(found)} of {len(rows)} give a center, "
            f"{np.sum(np.abs(found - 85.8) <= 0.3)} within 0.3; {found.min():.2f} to "
            f"{found.max():.2f}, with stated errors of {errors.min():.2f} to {errors.max():.2f}"
        )
    yield f"savu, all rows: {wp.ct(*savu(data, slice(None)), method='fbp').center:.2f}"


def real_sinograms(data):
    tooth = wp.read_scan(data / "scans/tooth.h5", slices=slice(0, 1))
    yield "tooth", tooth, tooth.degrees
    yield "neutron", wp.read_scan(data / "scans/neutron.tif", flats="air"), np.linspace(0, 360, 459)


def ring_strength(image):
    """The root mean square of what is narrow along the radius, and lasts an eighth of a turn."""
    polar = transform.warp_polar(image, radius=0.45 * len(image))
    narrow = polar - ndimage.median_filter(polar, (1, 11))
    return np.sqrt(np.mean(np.median(narrow.reshape(8, 45, -1), 1)[:, 8:] ** 2))


def rings(data):
    from algotom.prep.removal import remove_all_stripe

    for name, scan, degrees in real_sinograms(data):
        ours, raw = wp.ct(scan, degrees, method="fbp"), scan.projections[:, 0]
        plain = {"method": "fbp", "center": ours.center} | NOTHING
        images = [wp.ct(y, degrees, **plain).image for y in (raw, remove_all_stripe(raw))]
        images += [ours.image[0], wp.ct(scan, degrees).image[0]]
        line = "FBP alone {:.1f}, after algotom {:.1f}, our fbp {:.1f}, convex {:.1f}"
        yield f"{name}, in millionths: " + line.format(*(1e6 * ring_strength(x) for x in images))


def verdicts(data):
    def sound():
        yield from (("levin", wp.deblur(y, psf)) for y, psf, _ in levin(data))
        for path in sorted((data / "noisy/polyu").glob("*_real*"))[::10]:
            yield "polyu", wp.denoise(wp.read_image(path).values, channel_axis=-1)
        for path in sorted((data / "sky").glob("*.fits")):
            yield "sky", wp.denoise(wp.read_image(path).values, mask="nan")
        for path in sorted((data / "scans/htc2022").glob("*_full.mat")):
            scan = wp.read_scan(path)
            yield "htc2022", wp.ct(scan, method="fbp")
        yield from ((name, wp.ct(scan, degrees)) for name, scan, degrees in real_sinograms(data))
        yield "savu", wp.ct(*savu(data, slice(10, None, 20)))

    results = {}
    with warnings.catch_warnings(action="ignore", category=wp.FitWarning):
        for name, result in sound():
            results.setdefault(name, []).append((result.fits, np.max(result.misfit)))
    for name, own in results.items():
        fits, misfits = np.transpose(own)
        yield f"{name}: {fits.sum():.0f} of {len(own)} fit, with misfits up to {misfits.max():.1f}"
