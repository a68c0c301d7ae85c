"""Random clean pictures of the kinds that cameras, microscopes and telescopes take."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from torch.nn.functional import interpolate

from wellposed.training.synthetic import Random, between, part, smooth_field


def scene(rng: Random, photos: Sequence[np.ndarray], size: int) -> np.ndarray:
    """(1 or 3 channels, size, size), from about 0 to 1. A few are three unrelated stains."""
    if (kind := rng.random()) > 0.95:  # enlarged by repeating pixels, as a coarse pattern is
        factor = int(rng.integers(2, 7))
        x = _one_scene(rng, photos, size)[:, : -(-size // factor), : -(-size // factor)]
        return x.repeat(factor, 1).repeat(factor, 2)[:, :size, :size]
    if kind > 0.05:
        return _one_scene(rng, photos, size)
    stains = [_one_scene(rng, photos, size).mean(0) * between(rng, 0.15, 1) for _ in range(3)]
    return np.stack(stains)


def _one_scene(rng: Random, photos: Sequence[np.ndarray], size: int) -> np.ndarray:
    kind = rng.random()
    if kind < 0.07:
        return _sky(rng, size)[None]
    if kind < 0.14:
        return _cells(rng, size)[None]
    if kind < 0.19:
        return _drawing(rng, size)
    if kind < 0.21:
        return part(int(rng.integers(2**30)), size, between(rng, 2, 12))[None]
    if kind < 0.235:
        return _page(rng, size)
    if kind < 0.26:
        return _lattice(rng, size)
    x = photo(rng, photos, size)
    if kind < 0.31:  # dark, with a few bright structures
        return (x.mean(0, keepdims=True) / (x.max() or 1)) ** rng.uniform(2, 5)
    return x.mean(0, keepdims=True) if rng.random() < 0.15 else x


def photo(
    rng: Random, photos: Sequence[np.ndarray], size: int, is_sharp: bool = False
) -> np.ndarray:
    """A crop: as it is, shrunk, or soft as a large sensor's. It may be blurred or sharpened."""
    whole, kind = photos[int(rng.integers(len(photos)))], rng.random()
    kind *= 0.5 if is_sharp else 1
    shrink = 1 if kind < 0.4 else rng.uniform(1.3, 2.5)  # which hides the photo's own grain
    small = size if kind < 0.6 else round(size / between(rng, 1.2, 5))
    side = min(round(small * shrink), *whole.shape[1:])
    top, left = (rng.integers(n - side + 1) for n in whole.shape[1:])
    crop = torch.from_numpy(whole[None, :, top : top + side, left : left + side])
    if side != small:
        crop = interpolate(crop, small, mode="bicubic", antialias=bool(rng.random() < 0.8))
    if small != size:
        crop = interpolate(crop, size, mode="bicubic")
    x = np.rot90(crop[0].numpy(), int(rng.integers(4)), (1, 2))[:, :: rng.choice([-1, 1])]
    focus = 1 if is_sharp else rng.random()
    if focus < 0.15:
        x = ndimage.gaussian_filter(x, (0, *between(rng, 0.6, 2.5) * rng.uniform(0.7, 1.3, 2)))
    elif focus < 0.25:
        x = x + rng.uniform(0.3, 1.5) * (x - ndimage.gaussian_filter(x, (0, 1, 1)))
    return x.clip(0, 1)


def blurred(rng: Random, photos: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Cut from a larger scene, so that its slopes run on to the picture's edge."""
    margin = 6
    wide = _one_scene(rng, photos, size + 2 * margin)
    x = ndimage.gaussian_filter(wide, (0, *between(rng, 0.9, 3) * rng.uniform(0.8, 1.25, 2)))
    return x[:, margin:-margin, margin:-margin]


def texture(rng: Random, photos: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Of a few crops, the one whose fine detail fills it most: grass, sand, fur or gravel."""
    if rng.random() < 0.1:
        return _lattice(rng, size)
    crops = [photo(rng, photos, size, is_sharp=True) for _ in range(round(between(rng, 4, 24)))]
    x = max(crops, key=lambda crop: np.quantile(np.abs(np.diff(crop[0, ::2])), 0.4))
    return x.mean(0, keepdims=True) if rng.random() < 0.4 else x


def _lattice(rng: Random, size: int) -> np.ndarray:
    """A pattern that repeats: a crystal, a weave, a grating. It may bend, and fade."""
    warp = between(rng, 0.02, 2) * smooth_field(rng, size, between(rng, 8, 40))
    down, across = np.indices((size, size)) + warp
    count, period = rng.integers(1, 4), between(rng, 2.5, 20)
    first = rng.uniform(0, np.pi) if rng.random() < 0.8 else 0
    is_regular, x = rng.random() < 0.7, np.zeros((size, size))
    for k in range(count):
        angle = first + np.pi * (k / count if is_regular else rng.random())
        own = period if is_regular else period * between(rng, 1, 2)
        phase = (down * np.cos(angle) + across * np.sin(angle)) / own + rng.random()
        x = (
            x + np.cos(2 * np.pi * phase)
            if count == 3
            else np.maximum(x, np.cos(np.pi * phase) ** 2)
        )
    x = np.tanh(between(rng, 0.3, period) * (x - rng.uniform(x.min(), 0.8 * x.max())))
    x = (x - x.min()) / (np.ptp(x) or 1)
    x = x if rng.random() < 0.5 else 1 - x
    shown = (rng.uniform(0.5, 3) + smooth_field(rng, size, between(rng, 6, 40))).clip(0, 1)
    ground = rng.uniform(0, 0.3) * np.exp(rng.uniform(0, 0.3) * smooth_field(rng, size, 12))
    tint = np.ones(1) if rng.random() < 0.7 else rng.uniform(0.4, 1, 3)
    return (tint[:, None, None] * (ground + between(rng, 0.1, 0.7) * shown * x)).astype("f4")


def _page(rng: Random, size: int) -> np.ndarray:
    """Text or a line drawing, in strokes as thin as a pixel. There are too many to be tracks."""
    paper, ink = rng.uniform(0.6, 1), rng.uniform(0, 0.4)
    canvas = Image.new("L", (size, size))
    pen = ImageDraw.Draw(canvas)
    pen.fontmode = "1" if rng.random() < 0.6 else "L"
    if rng.random() < 0.7:
        height = int(rng.integers(8, 20))
        font = _font(height)
        for top in np.arange(rng.uniform(-height, 0), size, height * between(rng, 1, 2.2)):
            letters = rng.integers(20, 127, round(size / height * between(rng, 1.5, 3))).clip(32)
            pen.text((rng.uniform(-5, 10), top), "".join(map(chr, letters)), 255, font)
    else:
        for _ in range(round(size / between(rng, 4, 12))):
            corner = rng.uniform(-0.3, 0.9, 2) * size
            box = [*corner, *(corner + rng.uniform(10, 0.7 * size, 2))]
            (pen.ellipse, pen.rectangle)[rng.integers(2)](box, outline=255)
    x = paper + (ink - paper) * np.asarray(canvas, "f4")[None] / 255
    return x if rng.random() < 0.75 else 1 - x


_font = cache(ImageFont.load_default)


def _sky(rng: Random, size: int) -> np.ndarray:
    """Stars that are at least 1.25 pixels wide, before a sky or a galaxy."""
    count = round(between(rng, 2, 400) * size**2 / 128**2) + 1
    fluxes = rng.random(count) ** -rng.uniform(0.7, 2)
    sigma = between(rng, 0.53, 2.5)
    places = rng.uniform(0, size, (2, count, 1))
    if rng.random() < 0.3:
        places = places.round()
    x = np.zeros((size, size))
    for share, width in ((1, sigma), (rng.uniform(0, 0.3) * (rng.random() < 0.6), 2.5 * sigma)):
        down, across = np.exp(-0.5 * ((np.arange(size) - places) / width) ** 2) / width
        x += share * (down.T * fluxes) @ across
    galaxy = np.exp(sum(smooth_field(rng, size, grain) * grain**0.7 / 12 for grain in (3, 9, 30)))
    glow = between(rng, 1e-3, 0.3) * galaxy / galaxy.max() * (rng.random() < 0.5)
    return (x / x.max() + glow + between(rng, 1e-4, 0.2)).astype("f4")


def _cells(rng: Random, size: int) -> np.ndarray:
    """Filaments and mottled bodies, on a dark field."""
    filaments = np.zeros((size, size))
    for _ in range(round(between(rng, 1, 60)) - 1):
        length = round(between(rng, 0.1, 3) * size)
        heading = rng.uniform(0, 7) + (between(rng, 0.005, 0.2) * rng.normal(size=length)).cumsum()
        path = rng.uniform(0, size) + 1j * rng.uniform(0, size) + np.exp(1j * heading).cumsum() / 2
        places = path.real.astype(int) % size, path.imag.astype(int) % size
        np.add.at(filaments, places, between(rng, 0.05, 1))
    bodies = smooth_field(rng, size, between(rng, 3, 25)) > rng.uniform(0, 1.5)
    mottle = np.exp(rng.uniform(0, 0.5) * smooth_field(rng, size, between(rng, 1.5, 6)))
    x = filaments + between(rng, 0.02, 1) * bodies * mottle
    x = ndimage.gaussian_filter(x, between(rng, 0.7, 2.2))
    return (x / (x.max() or 1) + between(rng, 1e-3, 0.1) * (rng.random() < 0.7)).astype("f4")


def _drawing(rng: Random, size: int) -> np.ndarray:
    """Flat shapes, lines and letters. Some have hard pixel edges, and then no thin strokes."""
    fine = int(rng.choice([1, 3, 3]))
    side, is_color = size * fine, rng.random() < 0.4
    canvas = Image.new("RGB", (side, side), tuple(rng.integers(256, size=3)))
    pen = ImageDraw.Draw(canvas)
    for _ in range(round(between(rng, 3, 150))):
        color, kind = tuple(rng.integers(256, size=3)), rng.random()
        corner = rng.uniform(-0.1, 1, 2) * side
        box = [*corner, *(corner + between(rng, 3, size) * fine * rng.uniform(0.7, 1.4, 2))]
        if kind < 0.4:
            pen.ellipse(box, color)
        elif kind < 0.7 or fine == 1:
            pen.rectangle(box, color)
        elif kind < 0.85:
            pen.line([*corner, *rng.uniform(0, side, 2)], color, int(rng.integers(4, 12)))
        else:
            word = "".join(map(chr, rng.integers(33, 127, 12)))
            pen.text(tuple(corner), word, color, font_size=int(rng.integers(30, 90)))
    x = np.asarray(canvas.reduce(fine), "f4").transpose(2, 0, 1) / 255
    shading = 1 + rng.uniform(0, 0.1) * smooth_field(rng, size, size / math.e)
    return (x if is_color else x[:1]) * shading ** (rng.random() < 0.5)
