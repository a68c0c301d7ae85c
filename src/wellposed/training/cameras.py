"""Random noise of the kinds that real detectors and their processing leave."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from wellposed.training.synthetic import Random, between, smooth_field


class Shot(NamedTuple):
    """Both are (channels, rows, columns)."""

    clean: np.ndarray  # what the detector gives without noise
    noisy: np.ndarray


def shot(rng: Random, x: np.ndarray) -> Shot:
    """Of a square scene that runs from about 0 to 1."""
    kinds = (_white, _photons, _lone_photons, _grain, _processed)
    shares = (0.28, 0.12, 0.01, 0.17, 0.42) if len(x) == 3 else (0.35, 0.26, 0.06, 0.27, 0.06)
    kind = kinds[rng.choice(len(kinds), p=shares)]
    clean, noisy = kind(rng, x)
    stored = rng.random()
    if kind in (_white, _photons, _grain) and stored < 0.25 and np.std(noisy - clean) < 0.25:
        clean, noisy = clean.clip(0, 1), (255 * noisy).round().clip(0, 255) / 255
        if stored < 0.1:
            noisy = _jpeg(rng, noisy, int(rng.integers(50, 98)))
    return Shot(clean.astype("f4"), noisy.astype("f4"))


def clean_shot(rng: Random, x: np.ndarray) -> Shot:
    """With white noise that is fainter than the scene's finest detail, and may grow with light."""
    level = between(rng, 0.03, 0.6) * (np.diff(x).std() + 1e-3)
    if rng.random() < 0.3:
        light = x - x.min() + between(rng, 0.005, 0.3) * np.ptp(x) + 1e-6
        level = level * np.sqrt(light / light.mean())
    return Shot(x.astype("f4"), (x + level * rng.standard_normal(x.shape)).astype("f4"))


def grainy_shot(rng: Random, x: np.ndarray) -> Shot:
    """With noise that neighbors share."""
    clean, noisy = _grain(rng, x)
    return Shot(clean.astype("f4"), noisy.astype("f4"))


def _level(rng: Random, x: np.ndarray) -> float:
    if x.std() < 0.03 and x.max() > 0.9:  # a few stars set the range
        return between(rng, 1e-4, 0.1)
    return between(rng, 0.004, 0.3) if rng.random() < 0.9 else between(rng, 0.001, 0.01)


def _white(rng: Random, x: np.ndarray) -> Shot:
    noise = rng.standard_normal(x.shape, "f4")
    if len(x) == 3 and rng.random() < 0.25:  # the channels may share most of it
        turn = rng.uniform(0.5, 1.5)
        noise = np.cos(turn) * noise + np.sin(turn) * rng.standard_normal(x.shape[1:], "f4")
    return Shot(x, x + _level(rng, x) * noise)


def _photons(rng: Random, x: np.ndarray) -> Shot:
    """Counts, from a tenth of a photon a pixel. A multiplier and its electronics add to them."""
    photons = max(_level(rng, x) ** -2 * between(rng, 0.05, 1), 0.1 / (x.mean() + 1e-3))
    counts = rng.poisson(photons * x.clip(0)).astype("f4")
    if rng.random() < 0.35:
        shape = between(rng, 1, 10)
        counts = rng.gamma(shape * counts) / shape
    if rng.random() < 0.6:
        read = between(rng, 0.05, 1.5) * max(photons * x.mean(), 0.5) ** 0.5
        counts = counts + read * rng.standard_normal(x.shape, "f4")
    noise = counts / photons - x
    if rng.random() < 0.3:  # a slow amplifier smears along the rows, and resampling both ways
        widths = (0, rng.uniform(0, 0.9) * (rng.random() < 0.5), rng.uniform(0.3, 1.2))
        noise = ndimage.gaussian_filter(noise, widths)
    return Shot(x, x + noise)


def _lone_photons(rng: Random, x: np.ndarray) -> Shot:
    """So few that most pixels count none."""
    light = (x.clip(0) + 0.02) ** rng.uniform(0, 2)
    if rng.random() < 0.3:  # a dark field, with or without a bright part
        lit = smooth_field(rng, x.shape[-1], between(rng, 8, 30)) - rng.uniform(0, 3)
        light = light.mean() + light * lit.clip(0, 1) * between(rng, 3, 300)
    rate = light * between(rng, 0.005, 0.4) / np.median(light)
    read = between(rng, 0.02, 0.2) * (rng.random() < 0.2)
    return Shot(rate, rng.poisson(rate) + read * rng.standard_normal(x.shape))


def _grain(rng: Random, x: np.ndarray) -> Shot:
    """Noise that neighbors share. Its strength and its direction may change over the picture."""
    size = x.shape[-1]
    white = rng.standard_normal((2, *x.shape), "f4")
    if len(x) == 3 and rng.random() < 0.6:
        mixing = np.eye(3) * rng.uniform(0.2, 1, 3) + rng.uniform(0, 1)
        white = np.einsum("ij,njrc->nirc", mixing.astype("f4"), white)
    first, second = fft.irfft2(fft.rfft2(white) * _responses(rng, size)[:, None], x.shape[1:])
    turn = rng.uniform(0, 2) * smooth_field(rng, size, size / 3) * (rng.random() < 0.5)
    noise = np.cos(turn) * first + np.sin(turn) * second
    if len(x) == 3 and rng.random() < 0.4:
        noise = _with_blotches(rng, noise if rng.random() < 0.5 else white[0])
    if rng.random() < 0.35:
        noise *= np.exp(rng.uniform(0, 0.35) * smooth_field(rng, size, size / 3))
    if rng.random() < 0.25:
        noise *= np.sqrt(between(rng, 0.02, 1) + (x if rng.random() < 0.7 else 1 - x).clip(0))
    return Shot(x, x + 0.7 * _level(rng, x) * noise / noise.std())


def _with_blotches(rng: Random, noise: np.ndarray) -> np.ndarray:
    """The noise's brightness, under coarse noise in the colors that may be the stronger."""
    gray, width = noise.mean(0), between(rng, 1, 4)
    blotches = np.stack([smooth_field(rng, len(gray), width) for _ in range(3)])
    return gray + between(rng, 0.4, 3) * gray.std() * (blotches - blotches.mean(0))


def _responses(rng: Random, size: int) -> np.ndarray:
    """Two filters of one kind, which favor different directions."""
    down, across = fft.fftfreq(size)[:, None], fft.rfftfreq(size)
    radius, angle, kind = np.hypot(down, across), np.arctan2(down, across), rng.random()
    if kind < 0.45:  # filtered backprojection: a ramp under a window
        cutoff = between(rng, 0.15, 0.8)
        window = np.exp(-((radius / cutoff) ** rng.choice([2, 2, 4, 8])))
        power = (radius + 0.01) ** rng.uniform(0.5, 1.2) * window**2
    elif kind < 0.8:  # resampling, or a scintillator
        spread = (2 * np.pi * between(rng, 0.35, 1.8) * radius) ** 2
        power = np.exp(-spread) if rng.random() < 0.7 else (1 + spread) ** -rng.uniform(1, 2)
    else:  # a scanning beam: along the rows or the columns, perhaps with an offset for each
        along = (across if rng.random() < 0.75 else down) + 0 * radius
        power = 1 / (1 + (2 * np.pi * between(rng, 0.3, 3) * along) ** 2)
        power += between(rng, 0.3, 20) * (along == 0) * (rng.random() < 0.3)
    streaks = rng.uniform(0, 2) * (rng.random() < (0.7 if kind < 0.45 else 0.2))
    directions = rng.uniform(0, np.pi) + np.array([0, rng.uniform(0, np.pi)])[:, None, None]
    power = power * np.exp(streaks * np.cos(2 * (angle - directions)))
    floor = between(rng, 0.003, 1) * (rng.random() < 0.5)
    return np.sqrt(power / power.mean() + floor).astype("f4")


def _processed(rng: Random, x: np.ndarray) -> Shot:
    """A color camera: mosaic, photons, demosaicing, color, tone curve, smoothing and JPEG."""
    gains = np.array([rng.uniform(1.3, 2.5), 1, rng.uniform(1.3, 2.5)], "f4")[:, None, None]
    saturation = rng.uniform(1, 2)
    light = (x.clip(0) * between(rng, 0.4, 1.1)) ** 2.2 + np.zeros((3, 1, 1), "f4")
    raw = _saturated(light, 1 / saturation) / gains
    slope = between(rng, 3e-5, 2e-2)
    deviation = np.sqrt(slope * (raw + between(rng, 3e-4, 3e-2)))
    noise = _demosaiced(deviation * rng.standard_normal(raw.shape, "f4"), rng.uniform(0, 1))
    noise = _saturated(gains * noise, saturation)
    clean, noisy = (
        (values.clip(-0.002) + 0.004) ** (1 / 2.2) - 0.06 for values in (light, light + noise)
    )
    noise = noisy - clean
    gray = noise.mean(0)
    tint = noise - gray
    if rng.random() < 0.75:  # the camera's own denoising leaves blotches of color
        tint = ndimage.gaussian_filter(tint, (0, *[between(rng, 0.7, 5)] * 2))
        smooth = ndimage.gaussian_filter(gray, between(rng, 0.6, 2))
        gray = smooth + between(rng, 0.1, 1.3) * (gray - smooth)
    clean, noisy = clean.clip(0, 1), (clean + gray + tint).clip(0, 1)
    if len(x) == 1:
        clean, noisy = clean.mean(0, keepdims=True), noisy.mean(0, keepdims=True)
    if rng.random() < 0.75:
        noisy = _jpeg(rng, noisy, int(rng.integers(65, 97)))
    return Shot(clean, noisy)


def _saturated(x: np.ndarray, factor: float) -> np.ndarray:
    return x.mean(0) + factor * (x - x.mean(0))


def _demosaiced(noise: np.ndarray, coupling: float) -> np.ndarray:
    """Keep one color of each pixel, and interpolate. `coupling` lets green guide red and blue."""
    sites = np.zeros_like(noise)
    sites[0, ::2, ::2] = sites[1, ::2, 1::2] = sites[1, 1::2, ::2] = sites[2, 1::2, 1::2] = 1
    cross = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    green = ndimage.convolve(noise[1] * sites[1], cross, mode="mirror")
    tent = np.outer([1, 2, 1], [1, 2, 1])[None] / 4
    red, blue = ndimage.convolve((noise[::2] - coupling * green) * sites[::2], tent, mode="mirror")
    return np.stack([red + coupling * green, green, blue + coupling * green])


def _jpeg(rng: Random, x: np.ndarray, quality: int) -> np.ndarray:
    """There and back, with the blocks at any place."""
    top, left = rng.integers(16, size=2)
    padded = np.pad(x, ((0, 0), (top, 0), (left, 0)), "edge").transpose(1, 2, 0).squeeze()
    file = io.BytesIO()
    picture = Image.fromarray((255 * padded).round().astype("u1"))
    picture.save(file, "JPEG", quality=quality, subsampling=int(rng.integers(3)))
    return np.atleast_3d(np.asarray(Image.open(file), "f4"))[top:, left:].transpose(2, 0, 1) / 255


def with_faults(rng: Random, clean: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """With hot and dead pixels, salt and pepper, faulty columns or cosmic tracks."""
    # Under a few photons, the noise itself has spikes.
    size, level = noisy.shape[-1], float(max(np.std(noisy - clean), np.max(noisy - clean) / 4))
    kind, noisy = rng.random(), noisy.copy()
    if kind < 0.25:  # salt and pepper
        hit = rng.random(noisy.shape if rng.random() < 0.5 else (size, size))
        share = between(rng, 0.002, 0.1)
        black, white = min(noisy.min(), 0), max(noisy.max(), 1) * (rng.random() < 0.9)
        if (noisy == black).mean() > 0.5:  # it would pass for more photons
            white *= between(rng, 10, 1000)
        return np.where(hit < share, black, np.where(hit > 1 - share, white, noisy)).astype("f4")
    for _ in range(round(between(rng, 1, 200 if kind < 0.6 else 12))):
        row, column = rng.integers(size, size=2)
        channels = slice(None) if rng.random() < 0.5 else rng.integers(len(noisy))
        place: tuple = (row, column)
        if kind > 0.87:
            start = row * (rng.random() < 0.3)
            place = np.s_[start:, column : column + 1 + (rng.random() < 0.3)]
            place = place if kind > 0.91 else place[::-1]
        elif kind > 0.6:
            length = round(between(rng, 2, 40))
            heading = rng.integers(4) * np.pi / 2 if rng.random() < 0.3 else rng.uniform(0, 7)
            heading += (rng.uniform(-0.2, 0.2) * rng.normal(size=length)).clip(0).cumsum() / 3
            steps = np.stack([np.cos(heading), np.sin(heading)]).cumsum(1).round().astype(int)
            place = tuple((steps + np.array([[row], [column]])).clip(0, size - 1))
        values = noisy[(channels, *place)]
        strength = level * between(rng, 5, 60 if rng.random() < 0.6 else 3000)
        uneven = np.exp(rng.uniform(0, 0.6) * rng.normal(size=np.shape(values)[-1:]))
        if rng.random() < 0.2 and not 0.6 < kind <= 0.87:
            values = 0 * values + rng.choice([0, -strength, noisy.max() + 2 * level])
        else:
            values = values + strength * uneven ** (rng.random() < 0.6 and 0.6 < kind <= 0.87)
        noisy[(channels, *place)] = values
        if kind > 0.87 and rng.random() < 0.5:
            break
    return noisy
