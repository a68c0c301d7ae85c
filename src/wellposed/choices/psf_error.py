"""The error of a measured PSF, as the white noise that would do the same harm.

An exact PSF leaves only noise where its transfer function H is near zero; an inexact one lets
the image through there. So we fit the data's power spectrum with (|H|² + ε²)·S + σ², where S is
a smooth model of the image's spectrum, by Whittle's likelihood. Saturated and hot pixels let
far more through than any PSF's error, so their surroundings are faded out first.
"""

import numpy as np
from scipy import ndimage
from scipy.fft import fftfreq, irfft2, rfft2, rfftfreq
from scipy.optimize import minimize

from wellposed.choices.camera import saturated

TILE = 256
MOST_TILES = 4  # along each axis
FADE = 3  # pixels
EVIDENCE = 0.004  # log-likelihood for each frequency that ε must gain to be believed


def noise_with_psf_error(values: np.ndarray, psf: np.ndarray, white: float) -> float:
    """For (channels, rows, columns), where unmeasured pixels are NaN."""
    sizes, unit = values.shape[1:], float(np.nanmax(np.abs(values))) or 1
    shape = tuple(min(n, max(TILE, 4 * k)) for n, k in zip(sizes, psf.shape, strict=True))
    if any(n < max(64, 2 * k) for n, k in zip(shape, psf.shape, strict=True)):
        return white
    tops, lefts = (
        np.linspace(0, n - t, min(MOST_TILES, n // t), dtype=int)
        for n, t in zip(sizes, shape, strict=True)
    )
    tiles = (values[:, r : r + shape[0], c : c + shape[1]] for r in tops for c in lefts)
    usable = [x / unit for tile in tiles if (x := _without_faults(tile, white)) is not None]
    return unit * _harm(usable, psf / np.abs(psf).sum(), white / unit) if usable else white


def _without_faults(tile: np.ndarray, white: float) -> np.ndarray | None:
    """A tile's brightness, with no detail near a faulty pixel. None if they are everywhere."""
    data = tile.sum(0, dtype=np.float64) / np.sqrt(len(tile))
    faulty = ~np.isfinite(data)
    if faulty.mean() > 0.5:
        return None
    data[faulty] = data[~faulty].mean()
    spikes = np.abs(data - ndimage.median_filter(data, 3))
    faulty |= spikes > max(10 * white, 6 * np.quantile(spikes, 0.99))
    for channel in tile:
        faulty |= saturated(channel[None], None)
    if not faulty.any():
        return data
    kept = ndimage.gaussian_filter(1.0 - ndimage.maximum_filter(faulty, 8 * FADE + 1), FADE)
    smooth = ndimage.gaussian_filter(data, 2 * FADE, truncate=6)
    return smooth + kept * (data - smooth) if kept.mean() > 0.5 else None


def _harm(tiles: list[np.ndarray], psf: np.ndarray, white: float) -> float:
    shape, (power, response) = tiles[0].shape, _spectra(tiles, psf)
    down, across = np.meshgrid(fftfreq(shape[0]), rfftfreq(shape[1]), indexing="ij")
    radius, angle = np.hypot(down, across), np.arctan2(down, across)
    kept = np.flatnonzero((radius > 0.02) & (power > 0))
    kept = kept[:: len(kept) // 12_000 + 1]
    if len(kept) < 100:
        return white
    power, response, radius, angle = (a.ravel()[kept] for a in (power, response, radius, angle))
    level = np.log(radius / 0.1)
    waves = [wave(k * angle) for k in (2, 4) for wave in (np.cos, np.sin)]
    basis = np.stack([np.ones_like(level), level, level**2, *waves], 1)

    def parts(theta: np.ndarray) -> tuple[np.ndarray, float, float]:
        return np.exp(np.clip(basis @ theta[2:], -80, 80)), *np.exp(theta[:2])  # S, ε², σ²

    def cost(theta: np.ndarray) -> tuple[float, np.ndarray]:
        image, error, floor = parts(theta)
        model = (response + error) * image + floor
        slope = (1 - power / model) / model / len(model)
        gradient = [error * slope @ image, floor * slope.sum(), *(slope * (model - floor)) @ basis]
        return float(np.mean(np.log(model) + power / model)), np.array(gradient)

    floor = np.log(white**2 + 1e-14)
    strength = np.log(np.median((power * radius**2 / (response + 1e-3))[radius < 0.1]) * 100)

    def fit(start: np.ndarray, highest_error: float) -> np.ndarray:
        bounds = [(-40, highest_error), (floor - 2, floor + 0.5), (None, None), (-6, 0), (-1, 0)]
        bounds += [(-2, 2)] * len(waves)
        return minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x

    exact = fit(np.array([-40, floor, strength, -2, 0, 0, 0, 0, 0]), -40)
    inexact = fit(np.array([-7, *exact[1:]]), -2)
    if cost(exact)[0] - cost(inexact)[0] < EVIDENCE:
        return white
    image, error, _ = parts(inexact)
    harm = error * image + white**2
    amplification = response * (image / (response * image + harm)) ** 2  # of the Wiener filter
    return float(np.sqrt(np.average(harm, weights=amplification)))


def _spectra(tiles: list[np.ndarray], psf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The data's power spectrum over windowed tiles, and |H|² as that window smears it."""
    shape = tiles[0].shape
    window = np.outer(*(np.hanning(n + 1)[:-1] for n in shape))
    window /= np.linalg.norm(window)
    power = np.mean([np.abs(rfft2((tile - tile.mean()) * window)) ** 2 for tile in tiles], 0)
    wide = tuple(2 * n for n in shape)  # room for every lag of the two autocorrelations
    of_psf, of_window = (irfft2(np.abs(rfft2(a, wide)) ** 2) for a in (psf, window))
    return power, np.abs(rfft2(of_psf * of_window))[::2, ::2]
