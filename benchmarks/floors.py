"""What it costs to prove a floor: each call, against the same one with a solver that ignores it."""

import math
import time
from unittest.mock import patch

import numpy as np
from problems import levin, noisy, protocol, read_clean_images, read_image

import wellposed as wp

PSF = wp.gaussian_psf(1.3)


def problems(data):
    photo = read_clean_images(sorted((data / "photos/bsd68").iterdir())[0])[0]
    blurred = noisy(wp.Blur(PSF, photo.shape, "open")(photo), 0.01)
    mask = np.random.default_rng(0).random(photo.shape) > 0.5
    beam = protocol()
    sinogram = noisy(beam(read_clean_images(data / "ct/test")[0]), 2)
    color = read_image(sorted((data / "noisy/polyu").glob("*real*"))[0]).values
    capture, psf, _ = next(levin(data))
    galaxy, tooth = read_image(data / "sky/M51.fits").values, wp.read_scan(data / "scans/tooth.h5")
    return {
        "denoising": lambda: wp.denoise(noisy(photo, 0.1)),
        "the blur": lambda: wp.deblur(blurred, PSF),
        "the blur, max_gain=10": lambda: wp.deblur(blurred, PSF, max_gain=10),
        "the blur, half masked": lambda: wp.deblur(blurred, PSF, mask=mask[12:, 12:]),
        "the blur, tv": lambda: wp.deblur(blurred, PSF, method="tv"),
        "the protocol": lambda: wp.reconstruct(sinogram, beam),
        "the protocol, max_gain=10": lambda: wp.reconstruct(sinogram, beam, max_gain=10),
        "a high-ISO photo": lambda: wp.denoise(color, channel_axis=-1),
        "camera shake": lambda: wp.deblur(capture, psf),
        "M51": lambda: wp.deblur(galaxy, wp.gaussian_psf(1.1)),
        "a slice of the tooth": lambda: wp.ct(tooth.projections[:, 0], tooth.degrees),
    }


def timed(call):
    times = []
    for _ in range(2):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return result, min(times)


def price(data):
    for name, call in problems(data).items():
        result, with_floor = timed(call)
        with (
            patch.object(wp.Variational, "_allowed", math.inf),
            patch.object(wp.Solution, "within", lambda self, _: self),
        ):
            plain, without = timed(call)
        proof = result.certificate
        floor = proof.floor / proof.noise / proof.data_size**0.5
        yield (
            f"{name}: gain {proof.gain:.3g}, floor {floor:.2g}, {result.iterations} iterations "
            f"for {plain.iterations}, {with_floor / without:.2f}× the time"
        )
