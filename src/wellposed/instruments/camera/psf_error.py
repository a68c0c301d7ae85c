"""What a blurred image holds besides white noise.

An exact PSF leaves only noise where its transfer function H is near zero; an inexact one lets
the image through there. Demosaicing and compression smooth the noise, which hides it from the
finest detail. So we fit the data's power spectrum with (|H|² + ε²)·S + σ² + C, by Whittle's
likelihood, where S is a smooth model of the image's spectrum and C is the smoothed noise.
The guide proposes C's shape. It can take blurred texture for noise, so the fit has the last word.
Saturated and hot pixels would pass for a huge ε, and a few bright stars would drown the rest, so
their surroundings are faded out first.
"""

from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import fftfreq, irfft2, rfft2, rfftfreq
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

from wellposed.instruments.camera.faults import saturated
from wellposed.instruments.camera.filling import filled
from wellposed.noise import Noise
from wellposed.noise.patches import brightness, patch_noise
from wellposed.noise.spectrum import KNOTS, hats, power_at, total_power
from wellposed.spaces import spread_spans

TILE = 256
MOST_TILES = 4  # along each axis
FADE = 3  # pixels
EVIDENCE = 0.004  # log-likelihood for each frequency that a term must gain to be believed
MOST_HIDDEN = 22  # about the most power that smoothed noise has, over that of its finest detail
_thread_pools = cache(ThreadpoolController)  # finding them scans every loaded library


def refitted(values: np.ndarray, psf: np.ndarray, noise: Noise) -> Noise:
    """The guide's noise, with each plane's level and spectrum refitted under this PSF."""
    assert noise.model is not None
    model, powers = noise.model, []
    for k, plane in enumerate(np.tensordot(model.colors.numpy().astype(values.dtype), values, 1)):
        even, shading = plane, None
        if noise.shading is not None:
            shading = noise.shading[0, k].numpy()
            even = (plane - ndimage.gaussian_filter(plane, 2, radius=2)) / shading
        read = model.bands[k] * noise.plane_levels[k] ** 2
        proposed = None if (model.bands[k] == 1).all() else read
        if (white := patch_noise(even[None], 2)) is None:
            powers.append(read)
        else:
            powers.append(noise_power(plane[None], psf, white, proposed, shading))
    return noise.with_powers(torch.stack(powers))


def blind_level(values: np.ndarray, psf: np.ndarray, white: float) -> float:
    """The level without the guide. Smoothed noise is then taken to be alike in all directions."""
    proposed = torch.full((len(KNOTS), len(KNOTS)), MOST_HIDDEN * white**2, dtype=torch.float64)
    return float(total_power(noise_power(values, psf, white, proposed)).sqrt())


def noise_power(
    values: np.ndarray,
    psf: np.ndarray,
    white: float,
    proposed: Tensor | None,
    shading: np.ndarray | None = None,
) -> Tensor:
    """The bands of all but the blurred scene, for (channels, rows, columns) with NaN for holes.

    `white` is the noise's level in the finest detail, and `proposed` the guide's bands. Each
    pixel's own noise is `shading` times that level.
    """
    plain = torch.full((len(KNOTS), len(KNOTS)), white**2, dtype=torch.float64)
    sizes, unit = values.shape[1:], float(np.nanmax(np.abs(values))) or 1
    shape = tuple(min(n, max(TILE, 4 * k)) for n, k in zip(sizes, psf.shape, strict=True))
    if any(n < max(64, 2 * k) for n, k in zip(shape, psf.shape, strict=True)):
        return plain
    spans = (spread_spans(n, t, min(MOST_TILES, n // t)) for n, t in zip(sizes, shape, strict=True))
    windows = list(product(*spans))
    tiles = (values[:, *window] for window in windows)
    usable = [x / unit for tile in tiles if (x := _without_faults(tile, white)) is not None]
    if not usable:
        return plain
    proposed = None if proposed is None else proposed / unit**2
    # The taper favors a tile's middle, where a bright sample's noise may be far above the usual.
    felt = 1.0
    if shading is not None:
        taper = _taper(shape)
        felt = max(1, np.mean([np.square(taper * shading[window]).sum() for window in windows]))
    with _thread_pools().limit(limits=1, user_api="blas"):  # they slow fits this small fourfold
        excess = _excess(usable, psf / np.abs(psf).sum(), white / unit, proposed, felt)
    return plain if excess is None else plain + excess * unit**2


def _without_faults(tile: np.ndarray, white: float) -> np.ndarray | None:
    """A tile's brightness, with no detail near a faulty pixel. None if they are everywhere."""
    data = brightness(tile.astype(np.float64))
    faulty = ~np.isfinite(data)
    if faulty.mean() > 0.5:
        return None
    data = filled(data[None], faulty)[0]
    detail = np.abs(data - ndimage.median_filter(data, 3))
    faulty |= detail > max(10 * white, 6 * np.quantile(detail, 0.99))
    for channel in tile:
        faulty |= saturated(channel[None], None)
    if not faulty.any():
        return data
    kept = ndimage.gaussian_filter(1.0 - ndimage.maximum_filter(faulty, 8 * FADE + 1), FADE)
    smooth = ndimage.gaussian_filter(data, 2 * FADE, truncate=6)
    return smooth + kept * (data - smooth) if kept.mean() > 0.5 else None


def _excess(
    tiles: list[np.ndarray], psf: np.ndarray, white: float, bands: Tensor | None, felt: float
) -> Tensor | None:
    """The bands of what the data holds besides the blurred scene and white noise, if anything.

    That noise's power may be `felt` so many times as strongly in the tiles' spectrum.
    """
    shape, (power, response) = tiles[0].shape, _spectra(tiles, psf)
    down, across = np.meshgrid(fftfreq(shape[0]), rfftfreq(shape[1]), indexing="ij")
    radius, angle = np.hypot(down, across), np.arctan2(down, across)
    kept = np.flatnonzero((radius > 0.02) & (power > 0))
    kept = kept[:: len(kept) // 12_000 + 1]
    if len(kept) < 100:
        return None
    power, response, radius, angle = (a.ravel()[kept] for a in (power, response, radius, angle))
    proposed = np.ones_like(power)
    if bands is not None:
        frequencies = (torch.from_numpy(f) for f in (down[:, 0], across[0]))
        proposed = power_at(bands, *frequencies).numpy().ravel()[kept]
    level = np.log(radius / 0.1)
    waves = [wave(k * angle) for k in (2, 4) for wave in (np.cos, np.sin)]
    basis = np.stack([np.ones_like(level), level, level**2, *waves], 1)

    def parts(theta: np.ndarray) -> tuple[np.ndarray, float, float, np.ndarray, np.ndarray]:
        """S, ε², σ², and the smoothed noise with its share that is left at each frequency."""
        error, floor, smoothed, cutoff = np.exp(theta[:4])
        left = 1 / (1 + (radius / cutoff) ** 6)
        return (
            np.exp(np.clip(basis @ theta[4:], -80, 80)),
            error,
            floor,
            smoothed * proposed * left,
            left,
        )

    def cost(theta: np.ndarray) -> tuple[float, np.ndarray]:
        image, error, floor, smoothed, left = parts(theta)
        signal = (response + error) * image
        model = signal + floor + smoothed
        slope = (1 - power / model) / model / len(model)
        gradient = [error * slope @ image, floor * slope.sum(), slope @ smoothed]
        gradient += [6 * slope @ (smoothed * (1 - left)), *(slope * signal) @ basis]
        return float(np.mean(np.log(model) + power / model)), np.array(gradient)

    floor, off = np.log(white**2 + 1e-14), (-40, -40)
    strength = np.log(np.median((power * radius**2 / (response + 1e-3))[radius < 0.1]) * 100)

    def fit(start: list[float], errors: tuple[float, float], smoothed: tuple[float, float]) -> Any:
        bounds = [errors, (floor - 2, floor + 0.5 + np.log(felt)), smoothed, np.log([0.1, 0.7])]
        bounds += [(None, None), (-6, 0), (-1, 0), *[(-2, 2)] * len(waves)]
        return minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-6})

    best = exact = fit([-40, floor, -40, -1.3, strength, -2, 0, 0, 0, 0, 0], off, off)
    colored = exact
    if bands is not None:
        colored = fit([-40, floor, -0.5, *exact.x[3:]], off, (-3, 0.4))
    if colored.fun < exact.fun - 5 * EVIDENCE:
        # Compression also drops faint detail, which would pass for an ε but does no such harm.
        best = colored
    elif (inexact := fit([-7, *exact.x[1:]], (-40, -2), off)).fun < exact.fun - EVIDENCE:
        best = inexact
    if best is exact:
        return None
    image, error, _, smoothed, _ = parts(best.x)
    # A band counts for as much as a Wiener filter amplifies it.
    harm = error * image + smoothed
    amplification = response * (image / (response * image + harm + white**2)) ** 2
    rows, columns = (hats(torch.from_numpy(f.ravel()[kept])) for f in (down, across))
    weighted = rows * torch.from_numpy(amplification + 1e-3 * amplification.mean())
    total = (weighted @ columns.T).clamp_min(1e-300)
    return (weighted * torch.from_numpy(harm)) @ columns.T / total


def _taper(shape: tuple[int, ...]) -> np.ndarray:
    """Hann's window, of norm 1."""
    window = np.outer(*(np.hanning(n + 1)[:-1] for n in shape))
    return window / np.linalg.norm(window)


def _spectra(tiles: list[np.ndarray], psf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The data's power spectrum over windowed tiles, and |H|² as that window smears it."""
    shape = tiles[0].shape
    window = _taper(shape)
    power = np.mean([np.abs(rfft2((tile - tile.mean()) * window)) ** 2 for tile in tiles], 0)
    wide = tuple(2 * n for n in shape)  # room for every lag of the two autocorrelations
    of_psf, of_window = (irfft2(np.abs(rfft2(a, wide)) ** 2) for a in (psf, window))
    return power, np.abs(rfft2(of_psf * of_window))[::2, ::2]
