"""What the guide network makes of a whole picture, tile by tile."""

import math
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d

from wellposed.instruments.camera import white
from wellposed.instruments.camera.codes import mistaken_code
from wellposed.instruments.camera.faults import spikes, suspected
from wellposed.instruments.camera.filling import filled
from wellposed.instruments.camera.lattices import mistaken_pattern
from wellposed.instruments.camera.photons import Photons
from wellposed.methods.models import SHIPPED, read_model
from wellposed.networks import guide
from wellposed.noise.colors import families, mixed, principal_colors
from wellposed.noise.fit import BLOCK, Blocks, fitted
from wellposed.noise.picture import NoiseModel, signal_of_planes
from wellposed.noise.robust import usual_step
from wellposed.noise.spectrum import KNOTS
from wellposed.spaces import cut

GUIDE = SHIPPED / "calibration" / "guide.safetensors"
TILE, HALO = 640, 16  # pixels
MOST_PASSES = 4  # a strong fault hides the weak ones beside it until it is filled in
SMALLEST_FAULT = 3  # usual steps between neighbors. A lone photon is one step.
SMALLEST_INPUT = 64  # pixels along a side, as in training
EXCESS = 3  # a block that seems so many times as noisy as its like holds texture


@cache
@torch.inference_mode(False)
def shipped_guide() -> guide.Guide:
    network = cast(guide.Guide, read_model(GUIDE)[0])
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Reading(NamedTuple):
    clean: np.ndarray  # (channels, rows, columns): the guide's guess at the scene
    suspects: np.ndarray  # the pixels that seem to hold something else
    model: NoiseModel | None  # None if no block of the picture counts
    seen: float  # the share of that noise which the guide saw


class _Tile(NamedTuple):
    clean: Tensor
    log_odds: Tensor
    variance: Tensor  # (planes, blocks down, blocks across)
    precision: Tensor
    log_bands: Tensor  # (planes, knots, knots, blocks down, blocks across)


@torch.no_grad()
def read(values: np.ndarray, holes: np.ndarray, clipped: np.ndarray, bar: float) -> Reading:
    """Of (channels, rows, columns). `clipped` pixels are real, but have lost their noise.

    Suspects are the pixels whose log-odds pass the `bar`. There are none if it is infinite.
    """
    photons = Photons.of(np.where(holes, np.nanmin(values), values) if holes.any() else values)
    values = filled(values, holes)
    values = values if photons is None else photons.with_strays(values)
    center = float(np.median(values[:, :: 1 + holes.size // 2**16]))
    unit = usual_step(values) or float(np.abs(values).max()) or 1
    picture = ((values - center) / unit).clip(-1e7, 1e7).astype(np.float32)
    colors = principal_colors(torch.from_numpy(picture))
    clean, suspects = np.empty_like(picture), np.zeros(holes.shape, bool)
    plain = picture  # without lattices and codes
    parts, band_sums = [], torch.zeros(len(picture), len(KNOTS), len(KNOTS))
    total = torch.zeros(len(picture))

    for (rows, inner_rows), (columns, inner_columns) in product(*map(_spans, holes.shape)):
        window, inner = (rows, columns), (inner_rows, inner_columns)
        tile, found, pattern = _read_tile(picture[:, *window], holes[window], colors, bar)
        clean[:, *window][:, *inner] = tile.clean[:, *inner].numpy()
        if pattern is not None:
            plain = picture.copy() if plain is picture else plain
            plain[:, *window][:, *inner] -= pattern[:, *inner]
        suspects[window][inner] = found[inner]

        blocks = tuple(slice(span.start // BLOCK, span.stop // BLOCK) for span in inner)
        counts = _counted_blocks(picture[:, *window], holes[window] | found | clipped[window])
        precision = cut(tile.precision, blocks) * counts[blocks]
        signal = cut(avg_pool2d(signal_of_planes(colors, tile.clean[None])[0], BLOCK), blocks)
        energies = white.energies_of(plain[:, *window][:, *inner], colors)
        own = signal, cut(tile.variance, blocks), precision, counts[blocks].expand_as(signal)
        parts.append([each.flatten(1) for each in (*own, *energies)])
        # Texture can only add to the noise, so the quiet blocks know its spectrum best.
        say = precision * cut(tile.variance, blocks).clamp_min(1e-3).rsqrt()
        band_sums += (cut(tile.log_bands, blocks) * say[:, None, None]).sum((3, 4))
        total += say.sum((1, 2))

    signal, variance, precision, counts, middle, high = (
        torch.cat(p, 1) for p in zip(*parts, strict=True)
    )
    model, seen = None, 1.0
    if total.all():
        bands = ((band_sums / total[:, None, None]).exp() - guide.FAINTEST_BAND).clamp_min(0.01)
        checked = white.checked(Blocks(signal, variance, precision), bands, counts, middle, high)
        black = signal_of_planes(colors, torch.full((1, len(picture), 1, 1), -center / unit))
        raised = white.with_photons(checked, high, black.flatten())
        seen = float(checked.variance.sum() / raised.variance.sum().clamp_min(1e-30)) ** 0.5
        model = fitted(colors, raised, bands, EXCESS)
        model = white.trimmed(model, np.where(holes | suspects, np.nan, plain)).rescaled(
            unit, center
        )
    if model is not None and photons is not None:
        model, seen = photons.noise(model), 0
    return Reading(clean.astype(values.dtype) * unit + center, suspects, model, seen)


def _spans(length: int) -> list[tuple[slice, slice]]:
    """Each tile with its halo, and the part of that which is its own."""
    count = math.ceil(length / TILE)
    edges = [length * k // count // HALO * HALO for k in range(count)] + [length]
    spans = []
    for start, stop in pairwise(edges):
        first = max(0, start - HALO)
        spans.append((slice(first, stop + HALO), slice(start - first, stop - first)))
    return spans


def _read_tile(
    picture: np.ndarray, holes: np.ndarray, colors: Tensor, bar: float
) -> tuple[_Tile, np.ndarray, np.ndarray | None]:
    """The reading, the suspects, and any pattern that was hidden from the guide."""
    tile, suspects, removed = _read_without_suspects(picture, holes, colors, bar)
    seen = tile.clean.numpy() + removed
    # A lone cell of a code may be among the suspects, but it lies within the others' range.
    tame = picture.clip(seen.min((1, 2), keepdims=True), seen.max((1, 2), keepdims=True))
    for mistaken, values in ((mistaken_pattern, seen), (mistaken_code, tame)):
        if (pattern := mistaken(values, removed)) is None:
            continue
        other, found, rest = _read_without_suspects(picture - pattern, holes, colors, bar)
        if np.linalg.norm(rest) < 0.9 * np.linalg.norm(removed):
            return other._replace(clean=other.clean + torch.from_numpy(pattern)), found, pattern
    return tile, suspects, None


def _read_without_suspects(
    picture: np.ndarray, holes: np.ndarray, colors: Tensor, bar: float
) -> tuple[_Tile, np.ndarray, np.ndarray]:
    """The reading once all suspects are filled in, where those are, and what it took for noise."""
    suspects = spikes(picture) & ~holes if bar < math.inf else np.zeros_like(holes)
    tile = _apply_guide(filled(picture, suspects), colors)
    for passes_left in reversed(range(MOST_PASSES - 1)):
        fresh = suspected(picture, tile.log_odds.numpy(), bar, suspects) & ~(holes | suspects)
        if not fresh.any() or (suspects | fresh).all():
            break
        sizes = np.abs(picture - filled(picture, suspects | fresh)).max(0) * fresh
        fresh &= sizes > SMALLEST_FAULT
        if passes_left:  # beside a strong fault, the guide suspects any speck: ask again later
            fresh &= sizes >= 0.3 * ndimage.maximum_filter(sizes, 65)
        if not fresh.any():
            break
        suspects |= fresh
        tile = _apply_guide(filled(picture, suspects), colors)
    return tile, suspects, filled(picture, suspects) - tile.clean.numpy()


def _apply_guide(picture: np.ndarray, colors: Tensor) -> _Tile:
    rows, columns = picture.shape[1:]
    margins = [(0, max(SMALLEST_INPUT - n, -n % guide.STRIDE)) for n in (rows, columns)]
    whole = np.pad(picture, [(0, 0), *margins], "symmetric")
    planes = mixed(colors, torch.from_numpy(whole)[None])[0]
    groups = [group for family in families(colors) for group in family.split(guide.PLANES)]
    slots = torch.cat([k * guide.PLANES + torch.arange(len(g)) for k, g in enumerate(groups)])
    slots = slots[torch.cat(groups).argsort()]  # of each plane, among the guide's inputs
    inputs = planes.new_zeros(len(groups) * guide.PLANES, *planes.shape[1:])
    inputs[slots] = planes
    reading = shipped_guide()(inputs.unflatten(0, (-1, guide.PLANES)))
    noise, log_variance, log_doubt, log_bands = (
        each.flatten(0, 1)[slots]
        for each in (reading.noise, reading.log_variance, reading.log_doubt, reading.log_bands)
    )
    clean = torch.from_numpy(picture) - mixed(colors.T, noise[None])[0, :, :rows, :columns]
    log_odds = reading.log_odds.amax(0)[:rows, :columns]
    return _Tile(clean, log_odds, log_variance.exp(), (-2 * log_doubt).exp(), log_bands)


def _counted_blocks(picture: np.ndarray, unusable: np.ndarray) -> Tensor:
    """Not those that are mostly made up, nor those in or beside an area without any noise."""
    rows, columns = (n // BLOCK for n in unusable.shape)
    blocks = torch.from_numpy(picture[:, : rows * BLOCK, : columns * BLOCK])
    blocks = blocks.reshape(-1, rows, BLOCK, columns, BLOCK)
    is_blank = (blocks == blocks[:, :, :1, :, :1]).all(0).all(1).all(2).numpy()
    is_near_blank = ndimage.binary_dilation(is_blank, np.ones((3, 3)))
    made_up = avg_pool2d(torch.from_numpy(unusable)[None].float(), BLOCK)[0]
    counts = (1 - 4 * made_up).clamp_min(0)
    return counts.where(torch.from_numpy(~is_near_blank), 1e-4 * counts)
