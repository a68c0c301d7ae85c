"""Pictures as the report's viewer takes them: at full size, as compressed codes."""

import base64
import zlib
from typing import Any

import numpy as np
from matplotlib import colormaps

from wellposed.reports.page import PALETTES, drawable, extent, strongest

GRAY_LEVELS = 4095  # the highest code of a picture whose window can be changed
MAP_LEVELS = 254  # that of a map. In both, the code after it marks a missing value.


def gray_layers(arrays: list[np.ndarray]) -> list[dict[str, Any]]:
    """Pictures that share their codes, which stand for center + spread·sinh(t) with even steps of
    t. So a faint sky keeps its detail beside a star."""
    pictures = [drawable(array).astype(float) for array in arrays]
    known = np.concatenate([each[np.isfinite(each)] for each in pictures])
    sample = pictures[-1].ravel()[:: 1 + pictures[-1].size // 2**18]
    black, low, center, high, white = np.nanquantile(sample, [0.002, 0.25, 0.5, 0.75, 0.998])
    spread = max(high - low, 1e-4 * (white - black)) or np.ptp(known) or 1
    first, last = np.arcsinh((np.array([known.min(), known.max()]) - center) / spread)
    step = (last - first or 1) / GRAY_LEVELS
    scale = {"center": center, "spread": spread, "first": first, "step": step}
    scale["window"] = [black, white if white > black else black + spread]
    return [
        _layer((np.arcsinh((each - center) / spread) - first) / step, GRAY_LEVELS) | scale
        for each in pictures
    ]


def map_layer(array: np.ndarray, palette: str, limit: float | None = None) -> dict[str, Any]:
    """A "signed" change around zero, or an "amount" from zero. Of colors, the largest is shown."""
    values = strongest(drawable(array))
    high = limit or extent(values)
    low = -high if palette == "signed" else 0
    codes = (values - low) / (high - low) * MAP_LEVELS
    return _layer(codes, MAP_LEVELS) | {"palette": palette, "low": low, "high": high}


def palettes() -> dict[str, list[list[int]]]:
    shares = np.linspace(0, 1, MAP_LEVELS + 1)
    return {
        name: colormaps[known_as](shares, bytes=True)[:, :3].tolist()
        for name, known_as in PALETTES.items()
    }


def _layer(codes: np.ndarray, levels: int) -> dict[str, Any]:
    whole = np.where(np.isnan(codes), levels + 1, codes.round().clip(0, levels)).astype(np.uint16)
    # The high bytes come after all the low ones, where they compress well.
    planes = [whole & 255, whole >> 8] if levels > 255 else [whole]
    packed = zlib.compress(np.array(planes, np.uint8).tobytes(), 4)
    rows, columns, *channels = codes.shape
    shape = {"rows": rows, "columns": columns, "channels": channels[0] if channels else 1}
    return shape | {"levels": levels, "codes": base64.b64encode(packed).decode()}
