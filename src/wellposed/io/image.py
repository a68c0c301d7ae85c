"""An image as its file holds it."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wellposed.arrays import white_level
from wellposed.io.curves import LINEAR, SRGB, Curve, curve_of

MILLIMETERS = {"m": 1e3, "cm": 10, "mm": 1, "um": 1e-3, "nm": 1e-6, "angstrom": 1e-7, "pm": 1e-9}
MILLIMETERS |= {"inch": 25.4}
_SPELLINGS = {"µm": "um", "μm": "um", "\\u00b5m": "um", "micron": "um", "micrometer": "um"}
_SPELLINGS |= {"millimeter": "mm", "centimeter": "cm", "nanometer": "nm", "meter": "m"}
_SPELLINGS |= dict.fromkeys(("å", "\\u00c5", "\\u212b", "ångström"), "angstrom")
_SPELLINGS |= {"picometer": "pm", "in": "inch", "inche": "inch"}


def length_unit(text: str) -> str:
    word = text.strip().lower().removesuffix("s").replace("metre", "meter")
    return _SPELLINGS.get(word, word)


def in_length_unit(length: float, unit: str, wanted: str) -> float:
    """It is 0 if the one unit cannot be converted to the other."""
    unit = length_unit(unit)
    if unit == wanted:
        return length
    return length * MILLIMETERS.get(unit, 0) / MILLIMETERS.get(wanted, math.inf)


@dataclass(frozen=True)
class Spacing:
    """From one pixel to the next."""

    down: float
    across: float
    unit: str
    depth: float | None = None  # from one slice to the next

    @classmethod
    def of(cls, down: Any, across: Any, unit: str, depth: Any = None) -> Spacing | None:
        """From a file's numbers, where zero and NaN stand for a length that is not known."""
        down, across, depth = (
            float(n) if n and 0 < n < math.inf else None for n in (down, across, depth)
        )
        return cls(down, across, unit, depth) if down and across else None

    def in_unit(self, unit: str) -> Spacing | None:
        """None if this is no known length."""
        down, across, depth = (
            in_length_unit(n or 0, self.unit, unit) for n in (self.down, self.across, self.depth)
        )
        return Spacing.of(down, across, unit, depth)

    def per(self, unit: str) -> tuple[float, float] | None:
        """Pixels to the unit, across and down."""
        spacing = self.in_unit(unit)
        return (1 / spacing.across, 1 / spacing.down) if spacing else None


@dataclass(frozen=True)
class Optics:
    """What a microscope's file states. A tuple is empty, or has an entry for each channel."""

    na: float | None = None  # the objective's numerical aperture
    immersion: float | None = None  # refractive index
    sample: float | None = None  # refractive index of the mounting medium
    wavelengths: tuple[float | None, ...] = ()  # of emission, in µm
    excitations: tuple[float | None, ...] = ()  # in µm
    pinholes: tuple[float | None, ...] = ()  # diameters, in Airy units
    names: tuple[str, ...] = ()
    modes: tuple[str | None, ...] = ()  # "widefield", "confocal" or "transmitted"
    axial: bool = False  # whether an image's rows run along the optical axis, as in an xz scan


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
    gamma: float | None = None  # of a PNG: code = light ** gamma
    white: float | None = None  # of floats that came from 8 or 16 bits with such a curve
    inverted: bool = False  # whether low values are shown white
    axes: str | None = None  # a hyperstack's leading axes, as in "TZC". "Q" is for positions.
    interval: float | None = None  # seconds from frame to frame
    optics: Optics | None = None
    column_major: bool = False  # whether it comes from MATLAB, whose stacks have their slices last
    header: Any = None  # FITS
    extensions: Any = None  # of a FITS file
    dicom: Any = None  # its dataset, without the pixels
    mrc: Any = None  # its header
    file_name: str = ""  # under which it is being written
    settings: dict[str, Any] | None = None  # that made these values, which an output records
    mosaic: bool = False  # whether the file says that this is a color camera's raw Bayer frame
    pattern: str | None = None  # of a mosaic, if it is known: the first 2×2 colors, as in "RGGB"

    @classmethod
    def bare(cls, values: Any) -> Image:
        """From an array of which nothing else is known. A last axis of three is color."""
        return cls(values, color=values.ndim > 2 and values.shape[-1] == 3)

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

    def with_profile(self, profile: bytes | None) -> Image:
        """A profile overrules what else the file says of its curve, unless it is damaged."""
        if not profile or (curve := curve_of(profile)) is None:
            return self
        return replace(self, profile=profile, srgb=curve.is_like(SRGB), gamma=None)

    @property
    def curve(self) -> Curve | None:
        """From the values to amounts of light. None if they are those, or the file does not say."""
        curve = Curve.of_gamma(self.gamma) if self.gamma else None
        curve = SRGB if self.srgb else curve_of(self.profile) if self.profile else curve
        return None if curve is None or curve.is_like(LINEAR) else curve

    def in_linear_light(self) -> np.ndarray:
        curve = self.curve
        return curve.to_linear(self.values, self.white or self.full_scale) if curve else self.values

    def encoded(self, light: np.ndarray) -> np.ndarray:
        """The values that stand for this light."""
        curve = self.curve
        return curve.from_linear(light, self.white or self.full_scale) if curve else light

    def spacing_in(self, unit: str) -> Spacing | None:
        """None if the file states no length. Dots to the inch are only for print."""
        return self.spacing.in_unit(unit) if self.spacing and self.spacing.unit != "inch" else None

    @property
    def pixel_size(self) -> tuple[str, np.ndarray] | None:
        """ "mm" or "degrees", and the size down and across."""
        if spacing := self.spacing_in("mm"):
            return "mm", np.array([spacing.down, spacing.across])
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
