"""A microscope's optics from the numbers and words in its file, without the placeholders."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from wellposed.io.image import Optics

MEDIA = {"air": 1.0, "dry": 1.0, "water": 1.333, "sil": 1.406, "glyc": 1.456, "oil": 1.518}
TRANSMITTED = {"transmitted", "transmitdetector", "brightfield", "darkfield", "phase", "dic"}
TRANSMITTED |= {"phasecontrast", "dicontrast"}


class Channel(NamedTuple):
    """As a file states it: a number may be text, or a placeholder."""

    name: str | None = None
    emission: Any = None  # nm
    excitation: Any = None  # nm
    pinhole: Any = None  # Airy units
    mode: str | None = None


def number(stated: Any, least: float = 1e-9, most: float = 1e9) -> float | None:
    """None for what is no number, or lies outside the range."""
    try:
        value = float(stated)
    except TypeError, ValueError:
        return None
    return value if least <= value <= most else None


def mode_of(words: Iterable[str | None]) -> str | None:
    """From the terms that OME, Zeiss and Nikon have for a way of imaging."""
    terms = {word.lower() for word in words if word}
    if terms & TRANSMITTED:
        return "transmitted"
    if any("confocal" in term for term in terms):
        return "confocal"
    return "widefield" if "widefield" in terms else None


def optics_of(
    channels: Sequence[Channel],
    count: int,
    *,
    na: Any = None,
    immersion: Any = None,
    medium: str | None = None,
    sample: Any = None,
) -> Optics | None:
    """For an image of `count` channels. `medium` names the immersion. None if nothing is known."""
    if len(channels) != count:  # then it is not known which is which
        channels = []
    na = number(na, 0.01, 2)
    # An index below the aperture is a default that nobody changed.
    indices = (number(index, max(1, na or 1), 3) for index in (immersion, _index_of(medium)))
    optics = Optics(
        na=na,
        immersion=next(filter(None, indices), None),
        sample=number(sample, 1, 3),
        wavelengths=_if_any(_micrometers(each.emission) for each in channels),
        excitations=_if_any(_micrometers(each.excitation) for each in channels),
        pinholes=_if_any(number(each.pinhole) for each in channels),
        names=_if_any(each.name or "" for each in channels),
        modes=_if_any(each.mode for each in channels),
    )
    return None if optics == Optics() else optics


def _index_of(medium: str | None) -> float | None:
    name = (medium or "").strip().lower()
    return next((index for start, index in MEDIA.items() if name.startswith(start)), None)


def _micrometers(nanometers: Any) -> float | None:
    wavelength = number(nanometers, 100, 5000)
    return wavelength and round(wavelength / 1000, 7)


def _if_any[T](values: Iterable[T]) -> tuple[T, ...]:
    listed = tuple(values)
    return listed if any(listed) else ()
