"""Tone curves. Light adds up, and so blurs, only after a picture's curve is undone."""

from dataclasses import dataclass
from functools import cache

import numpy as np

CODES = np.linspace(0, 1, 4097)
TOE = 12.92  # sRGB's slope at black, which every curve has below it
ALIKE = 2e-3  # of white: curves that differ by less are the same


@dataclass(frozen=True, eq=False)
class Curve:
    light: np.ndarray  # at each of `CODES`, rising from 0 to 1

    @classmethod
    def of_gamma(cls, gamma: float) -> Curve:
        """As PNG states it: code = light ** gamma."""
        return cls(CODES ** (1 / gamma))

    def is_like(self, other: Curve) -> bool:
        return bool(np.abs(self.light - other.light).max() < ALIKE)

    def to_linear(self, values: np.ndarray, white: float) -> np.ndarray:
        return _mapped(values, white, CODES, self.light, 1 / TOE)

    def from_linear(self, values: np.ndarray, white: float) -> np.ndarray:
        return _mapped(values, white, self.light, CODES, TOE)


LINEAR = Curve(CODES)
SRGB = Curve(np.where(CODES > 0.04045, ((CODES + 0.055) / 1.055) ** 2.4, CODES / TOE))


def _mapped(
    values: np.ndarray, white: float, given: np.ndarray, wanted: np.ndarray, toe: float
) -> np.ndarray:
    """Beyond white, a curve goes on as the power that it follows there."""
    shares = values.astype(np.float32) / np.float32(white)
    mapped = np.interp(shares, given, wanted).astype(np.float32)
    power = np.log(wanted[-200]) / np.log(given[-200])
    mapped[shares > 1] = shares[shares > 1] ** power
    mapped[shares < 0] = shares[shares < 0] * toe
    return mapped * np.float32(white)


@cache
def curve_of(profile: bytes) -> Curve | None:
    """What an ICC profile makes of gray. None if it is damaged, or is for neither gray nor RGB."""
    import imagecodecs

    space = {b"GRAY": "gray", b"RGB ": "rgb"}.get(profile[16:20])
    if space is None:
        return None
    ramp = np.round(65535 * CODES).astype(np.uint16)[None]
    ramp = ramp if space == "gray" else np.repeat(ramp[..., None], 3, -1)
    try:
        xyz = imagecodecs.cms_transform(
            ramp,
            profile,
            imagecodecs.cms_profile("xyz"),
            colorspace=space,
            outcolorspace="xyz",
            outdtype=np.float32,
        )
    except imagecodecs.CmsError:
        return None
    light = xyz[0, :, 1].astype(float) - xyz[0, 0, 1]
    light = np.maximum.accumulate(light) + 1e-7 * CODES  # so that it has an inverse
    return Curve(light / light[-1]) if light[-1] > 0.1 else None


def profile_for(gamma: float | None, color: bool) -> bytes:
    """With that curve, or else sRGB's."""
    import imagecodecs

    if gamma is None:
        return imagecodecs.cms_profile("srgb" if color else "sgray")
    if not color:
        return imagecodecs.cms_profile("gray", gamma=1 / gamma)
    primaries, d65 = (0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1), (0.3127, 0.329, 1)
    return imagecodecs.cms_profile("rgb", whitepoint=d65, primaries=primaries, gamma=1 / gamma)
