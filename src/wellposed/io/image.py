"""An image as its file holds it."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wellposed.arrays import white_level

MILLIMETERS = {"m": 1e3, "cm": 10, "mm": 1, "um": 1e-3, "nm": 1e-6, "inch": 25.4}
_SPELLINGS = {"µm": "um", "μm": "um", "\\u00b5m": "um", "micron": "um", "micrometer": "um"}
_SPELLINGS |= {"millimeter": "mm", "centimeter": "cm", "nanometer": "nm", "meter": "m"}


def length_unit(text: str) -> str:
    word = text.strip().lower().removesuffix("s").replace("metre", "meter")
    return _SPELLINGS.get(word, word)


@dataclass(frozen=True)
class Spacing:
    """From one pixel to the next."""

    down: float
    across: float
    unit: str
    depth: float | None = None  # from one slice to the next

    def per(self, unit: str) -> tuple[float, float] | None:
        """Pixels to the unit, across and down, if this is a known length."""
        if self.unit not in MILLIMETERS:
            return None
        factor = MILLIMETERS[unit] / MILLIMETERS[self.unit]
        return factor / self.across, factor / self.down


@dataclass(frozen=True)
class Image:
    """Stored values: (..., rows, columns), with a last axis of three more if `color`."""

    values: Any  # an array, or a `Lazy` one
    color: bool = False
    alpha: np.ndarray | None = None
    spacing: Spacing | None = None
    unit: str | None = None  # of the values
    srgb: bool = False  # whether the file says that they follow the sRGB curve
    profile: bytes | None = None  # ICC
    inverted: bool = False  # whether low values are shown white
    axes: str | None = None  # a hyperstack's leading axes, as in "TZC"
    header: Any = None  # FITS
    mosaic: bool = False  # whether the file says that this is a color camera's raw Bayer frame
    pattern: str | None = None  # of a mosaic, if it is known: the first 2×2 colors, as in "RGGB"

    @classmethod
    def with_samples(cls, samples: np.ndarray) -> Image:
        """From a last axis of gray, gray and alpha, RGB or RGBA."""
        count = samples.shape[-1]
        if count > 4:
            raise ValueError(f"it has {count} samples a pixel, so it is neither gray nor RGB")
        values = samples[..., :3] if count > 2 else samples[..., 0]
        return cls(values, count > 2, None if count % 2 else samples[..., -1])

    @property
    def full_scale(self) -> float:
        """The value of white in an 8-bit or 16-bit image, and otherwise 1."""
        return white_level(self.values)

    @property
    def is_curved(self) -> bool:
        """Whether the values are sRGB codes, and not amounts of light."""
        return self.srgb and self.full_scale > 1

    @property
    def pixel_size(self) -> tuple[str, np.ndarray] | None:
        """ "mm" or "degrees", and the size down and across. Dots to the inch are only for print."""
        spacing = self.spacing
        if spacing and spacing.unit != "inch" and (density := spacing.per("mm")):
            return "mm", 1 / np.array(density[::-1])
        if self.header is None:
            return None
        from astropy import wcs

        with warnings.catch_warnings(action="ignore"), suppress(ValueError, KeyError, MemoryError):
            if (sky := wcs.WCS(self.header, naxis=2)).has_celestial:
                return "degrees", wcs.utils.proj_plane_pixel_scales(sky)[::-1]
        return None

    @property
    def lead(self) -> tuple[int, ...]:
        """The shape of the stack: () for one image."""
        return tuple(self.values.shape[: -2 - self.color])

    def place(self, number: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(number, self.lead)))

    def plane(self, index: tuple[int, ...]) -> Image:
        alpha = None if self.alpha is None else self.alpha[index]
        return replace(self, values=self.values[index], alpha=alpha)

    def gray(self) -> np.ndarray:
        return self.values @ np.array([0.2126, 0.7152, 0.0722]) if self.color else self.values

    def samples(self) -> np.ndarray:
        if self.alpha is None:
            return self.values
        values = self.values if self.color else self.values[..., None]
        return np.concatenate([values, self.alpha[..., None].astype(values.dtype)], -1)

    def upright(self, orientation: int) -> Image:
        """Undo an EXIF or TIFF orientation."""
        if orientation not in range(2, 9):
            return self

        def turn(array: np.ndarray, rows: int) -> np.ndarray:
            array = array.swapaxes(rows, rows + 1) if orientation > 4 else array
            flips = {2: [1], 3: [0, 1], 4: [0], 6: [1], 7: [0, 1], 8: [0]}.get(orientation, [])
            return np.flip(array, tuple(rows + axis for axis in flips))

        spacing = self.spacing
        if spacing and orientation > 4:
            spacing = replace(spacing, down=spacing.across, across=spacing.down)
        alpha = None if self.alpha is None else turn(self.alpha, -2)
        values = turn(self.values[()], -2 - self.color)
        pattern = self.pattern
        if pattern:
            odd = [(0, n % 2) for n in self.values.shape[-2:]]
            colors = np.pad(np.reshape(list(pattern), (2, 2)), odd, "wrap")
            pattern = "".join(turn(colors, 0)[:2, :2].flat)
        return replace(self, values=values, alpha=alpha, spacing=spacing, pattern=pattern)
