"""Every task and method gives the image and the settings that version 0.2.0 gave.

Running this file as a script writes the record anew. Delete the folder once a change alters the
numbers on purpose.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import blobs, phantom, photo, random

import wellposed as wp

RECORD = Path(__file__).with_name("outputs.npz")
PSF, DEGREES = wp.gaussian_psf(1.3, 11), np.arange(0, 180, 6.0)
BEAM = wp.ParallelBeam((40, 40), DEGREES, 48, center=24.3)
FAN = {"source_to_axis": 90, "source_to_detector": 120}
PERIODIC = wp.Blur(PSF, (48, 48), "periodic")
MASK = random((48, 48), 3) > -1
NAMES = ("convex", "sharp", "tv", "tikhonov", "tikhonov-differences")


def noisy(y, sigma):
    return (y + sigma * random(y.shape)).astype("f4")


def counted(y):
    return np.random.default_rng(0).poisson(y).astype("f4")


def denoise(**options):
    return wp.denoise(noisy(photo(48), 0.05), **options)


def deblur(boundary="open", **options):
    A = wp.Blur(PSF, (58, 58) if boundary == "open" else (48, 48), boundary)
    return wp.deblur(noisy(A(photo(A.image_shape[0])), 0.01), PSF, boundary=boundary, **options)


def sinogram():
    return noisy(BEAM(phantom(40)), 0.1)


def ct(**options):
    return wp.ct(sinogram(), DEGREES, **options)


def fourier(**options):
    rows = torch.from_numpy((random(32, 1) > 0) | (np.abs(np.fft.fftfreq(32)) < 0.1))
    A = wp.CustomOperator(lambda x: torch.fft.fft2(x, norm="ortho")[rows], (32, 32))
    return wp.reconstruct(A(phantom(32)) + 0.01 * random(A.data_shape), A, **options)


def color():
    y = np.stack([photo(40), 0.8 * photo(40), photo(40) ** 2], -1)
    return wp.denoise(noisy(y, 0.05), channel_axis=-1)


def photons(task, *arguments):
    scene = 2 + 300 * blobs((24, 24)).repeat(4, 0).repeat(4, 1)
    return task(counted(wp.Blur(PSF, scene.shape, "open")(scene)), *arguments)


def stars():
    scene = np.full((74, 74), 500.0)
    scene[[20, 50], [30, 44]] += [2e4, 3e5]
    y = counted(wp.Blur(PSF, scene.shape, "open")(scene)).clip(0, 16383)
    y[7, 50] = 4000
    return wp.deblur(y, PSF)


def holes():
    y = np.stack([noisy(photo(40), 0.02), noisy(photo(40).T, 0.1)])
    y[0, 3:6, 30:33] = np.nan
    return wp.denoise(y, mask="nan")


def raw_volume(**options):
    integrals = 0.05 * BEAM(np.stack([phantom(40), 0.5 * phantom(40)])).swapaxes(0, 1)
    y = -np.log(counted(3000 * np.exp(-integrals)) / 3000)
    y[..., 10] += 0.1
    return wp.ct(wp.Scan(y, DEGREES, exposure=np.ones((2, 48))), **options)


def fan(**options):
    A = wp.FanBeam((32, 32), 2 * DEGREES, 50, **FAN)
    return wp.ct(noisy(A(phantom(32)), 0.1), A.degrees, **FAN, **options)


def wide_sample(**options):
    A = wp.ParallelBeam((48, 48), np.arange(0, 181, 6), 30)
    return wp.ct(noisy(A(phantom(48) + 0.3), 0.05), A.degrees, **options)


TASKS = {
    "denoise": denoise,
    "deblur": deblur,
    "periodic": partial(deblur, "periodic"),
    "ct": ct,
    "fourier": fourier,
}
CASES = {f"{task} {name}": partial(TASKS[task], method=name) for task in TASKS for name in NAMES}
CASES |= {
    "denoise color": color,
    "denoise photons": partial(photons, wp.denoise),
    "denoise holes": holes,
    "denoise mask": partial(denoise, mask=MASK),
    "denoise noise map": partial(denoise, noise=0.02 + 0.1 * photo(48)),
    "denoise bregman": partial(denoise, bregman=True),
    "denoise given": partial(denoise, noise=0.04, weight=0.8, scale=0.05, nonnegative=False),
    "denoise input-convex": partial(denoise, method="acr-sc-mnist"),
    "deblur reflect": partial(deblur, "reflect"),
    "deblur photons": partial(photons, wp.deblur, PSF),
    "deblur stars": stars,
    "deblur mask": partial(deblur, mask=MASK),
    "deblur tight cap": partial(deblur, max_gain=1.5),
    "deblur loose cap": partial(deblur, max_gain=8),
    "deblur bregman": partial(deblur, method="tv", bregman=True, max_gain=30),
    "deblur descent": partial(deblur, solver="gradient-descent"),
    "periodic tikhonov cap": partial(deblur, "periodic", method="tikhonov", max_gain=2),
    "periodic nn": partial(deblur, "periodic", method="nn-blur"),
    "periodic stnn": partial(deblur, "periodic", method="stnn-blur"),
    "periodic certified": partial(deblur, "periodic", method="certified-blur"),
    "ct fbp": partial(ct, method="fbp"),
    "ct input-convex": partial(ct, method="acr-sc-ct"),
    "ct transposed": lambda: wp.ct(sinogram().T, DEGREES),
    "ct mask": partial(ct, mask=random(BEAM.data_shape, 2) > -1.5),
    "ct volume": raw_volume,
    "ct volume fbp": partial(raw_volume, method="fbp"),
    "ct fan": fan,
    "ct fan fbp": partial(fan, method="fbp"),
    "ct wide sample": partial(wide_sample, tolerance=1e-5),  # the data hardly fixes its level
    "ct wide sample fbp": partial(wide_sample, method="fbp"),
    "reconstruct beam": lambda: wp.reconstruct(sinogram(), BEAM),
    "reconstruct blur": lambda: wp.reconstruct(noisy(PERIODIC(photo(48)), 0.01), PERIODIC),
}
LOADED = {
    "ridge-photo": (PERIODIC, photo(48), 0.01),
    "ridge-ct": (BEAM, phantom(40), 0.1),
    "acr-sc-ct": (BEAM, phantom(40), 0.1),
}


def outputs(name):
    """Every other pixel of the image, and the settings and the proved gain as one vector."""
    if name in LOADED:
        A, x, noise = LOADED[name]
        method = wp.load(name, A, noise=noise)
        image = method(noisy(A(x), noise))
        settings = [method.weight, method.scale, method.nonnegative, method.certificate.gain]
    else:
        result = CASES[name]()
        image = result.image
        settings = [np.mean(result.noise), result.weight, result.scale, result.nonnegative]
        settings += [result.background, result.center, getattr(result.certificate, "gain", None)]
    vector = np.concatenate([np.ravel(np.array(value, float)) for value in settings])
    return image[..., ::2, ::2].astype("f4"), vector


@cache
def record():
    return dict(np.load(RECORD))


@pytest.mark.parametrize("name", [*CASES, *LOADED])
def test_as_recorded(name):
    image, settings = outputs(name)
    expected = record()[f"{name}: image"]
    assert np.sqrt(np.mean((image - expected) ** 2)) < 3e-3 * expected.std()
    assert settings == pytest.approx(record()[f"{name}: settings"], rel=2e-3, nan_ok=True)


if __name__ == "__main__":
    arrays = {}
    for name in [*CASES, *LOADED]:
        arrays[f"{name}: image"], arrays[f"{name}: settings"] = outputs(name)
    np.savez_compressed(RECORD, **arrays)
