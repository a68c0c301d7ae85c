"""A fluorescence microscope's point spread function, from its optics. Lengths are in µm.

The light is a sum of plane waves (Richards and Wolf 1959), which cross from the sample into the
immersion medium (Török et al. 1995). Each is named by its aperture s = n·sin θ, which refraction
keeps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import j0, j1, roots_legendre

from wellposed.errors import InputError, positive
from wellposed.operators.blur import LARGEST_PSF
from wellposed.spaces import LARGEST_IMAGE

STOKES_RATIO = 0.94  # of the wavelengths that excite a usual dye and that it emits: 488 to 520 nm
AIRY_UNIT = 1.22  # the Airy disk's diameter, in λ/NA
RADII = 12  # samples of a radial profile in each λ/NA
FARTHEST = 100  # λ/NA from the cone of rays. A thousandth of the light falls beyond.
MOST_TERMS = 2e11  # of the sums over waves, which then take a minute or two
BLOCK = 256  # radii whose Bessel functions are held at once


def microscope_psf(
    spacing: Sequence[float],
    na: float,
    wavelength: float,
    immersion: float,
    *,
    sample: float | None = None,
    depth: float = 0,
    pinhole: float | None = None,
    excitation: float | None = None,
    shape: Sequence[int] | None = None,
) -> np.ndarray:
    """The PSF of a wide-field or confocal fluorescence microscope, as (z, y, x) with unit sum.

    It holds at any aperture, for dyes that rotate freely, and each value is the light in a whole
    voxel. The brightest plane and the axis are at index k // 2. With each plane, the focus moves
    deeper into the sample, away from the objective: for a stack taken the other way, use
    `psf[::-1]` of an odd number of planes.

    Args:
        spacing: The voxel's size (z, y, x) in µm, where z is the step of the stage.
        na: The objective's numerical aperture.
        wavelength: Of the emitted light, in µm.
        immersion: The refractive index that the objective is made for and used with: 1 for air,
            1.33 for water, 1.515 for oil.
        sample: The sample's refractive index. By default it is the immersion medium's.
        depth: How far the point lies beyond the coverslip, in µm. It matters if the indices differ.
        pinhole: Makes it confocal: the pinhole's diameter in Airy units, 1.22·`wavelength`/`na`.
        excitation: A confocal's laser wavelength in µm. By default it is 6% below `wavelength`.
        shape: By default, at most (65, 129, 129). Light that falls outside is left out.
    """
    scope = _Microscope.checked(na, wavelength, immersion, sample, depth, pinhole, excitation)
    dz, dy, dx = voxel = scope.checked_voxel(spacing)
    planes, rows, columns = scope.usual_shape(voxel) if shape is None else _checked_shape(shape)
    z, y, x = (np.arange(n) - n // 2 for n in (planes, rows, columns))

    # The PSF is even in y and in x, so one quadrant is enough.
    reach = scope.slope * planes * dz / 2 + FARTHEST * scope.width + scope.depth
    lit = (min(rows // 2, int(reach / dy)) + 1, min(columns // 2, int(reach / dx)) + 1)
    quadrant = scope.voxels(scope.best_focus(voxel) + dz * z, voxel, lit)
    quadrant = np.pad(quadrant, ((0, 0), (0, 1), (0, 1)))
    psf = quadrant.take(abs(y), 1, mode="clip").take(abs(x), 2, mode="clip")
    psf /= psf.sum()
    return psf


@dataclass(frozen=True)
class _Microscope:
    na: float
    wavelength: float
    immersion: float
    sample: float
    depth: float
    pinhole: float | None  # its radius, as seen in the sample
    excitation: float  # without a pinhole, the same as `wavelength`

    @classmethod
    def checked(
        cls,
        na: float,
        wavelength: float,
        immersion: float,
        sample: float | None,
        depth: float,
        pinhole: float | None,
        excitation: float | None,
    ) -> _Microscope:
        """From a user's arguments."""
        na = _within(na, 0.01, 2, "na", "a numerical aperture")
        wavelength = _within(wavelength, 0.2, 2, "wavelength", "in µm")
        immersion = _within(immersion, 1, 2.5, "immersion", "a refractive index")
        if na >= immersion:
            raise InputError(
                f"na, {na:g}, must be below immersion, {immersion:g}: water has 1.33 and oil 1.515"
            )
        sample = immersion if sample is None else sample
        sample = _within(sample, 1, 2.5, "sample", "a refractive index")
        depth = _within(depth, 0, 2000, "depth", "in µm") * (sample != immersion)
        if pinhole is None:
            return cls(na, wavelength, immersion, sample, depth, None, wavelength)
        radius = _within(pinhole, 0.01, 20, "pinhole", "in Airy units") * AIRY_UNIT / 2
        excitation = STOKES_RATIO * wavelength if excitation is None else excitation
        excitation = _within(excitation, 0.15, wavelength, "excitation", "in µm")
        return cls(na, wavelength, immersion, sample, depth, radius * wavelength / na, excitation)

    def checked_voxel(self, spacing: Sequence[float]) -> tuple[float, ...]:
        if np.ndim(spacing) != 1 or len(spacing) != 3:
            raise InputError(f"spacing is a voxel's three sides (z, y, x) in µm, not {spacing}")
        dz, dy, dx = voxel = tuple(positive(step, "spacing") for step in spacing)
        if min(voxel) < 0.002 or dz > 40 * self.length or max(dy, dx) > 20 * self.width:
            raise InputError(
                f"spacing must be in µm: {voxel} is out of all proportion to a focus "
                f"{self.length:.2g} µm long and {self.width:.2g} µm wide"
            )
        return voxel

    @property
    def width(self) -> float:
        """λ/NA. The finest fringes across the axis are half as wide."""
        return self.excitation / self.na

    @property
    def length(self) -> float:
        """From the focus to the first dark point on the axis, and so the finest fringe along it."""
        return self.excitation / (self.immersion - math.sqrt(self.immersion**2 - self.na**2))

    @property
    def fineness(self) -> int:
        """A confocal's PSF is a product of two patterns, so its fringes are twice as fine."""
        return 1 if self.pinhole is None else 2

    @property
    def slope(self) -> float:
        """tan θ of the outermost ray."""
        return self.na / math.sqrt(self.immersion**2 - self.na**2)

    @property
    def foci(self) -> np.ndarray:
        """The stage's positions at which a central ray and an outer ray are in focus."""
        s = np.array([0, 0.9 * min(self.na, self.sample)])
        return self.depth * np.sqrt((self.immersion**2 - s**2) / (self.sample**2 - s**2))

    def usual_shape(self, voxel: Sequence[float]) -> tuple[int, ...]:
        dz, dy, dx = voxel
        smear = float(np.ptp(self.foci))
        if self.pinhole is None:
            planes = np.clip(math.ceil((8 * self.length + smear) / dz), 16, 32)
            radius = self.slope * planes * dz + 4 * self.width
        else:
            lengths = 4 + 2 * self.pinhole / self.width
            planes = min(math.ceil((lengths * self.length + smear) / dz), 32)
            radius = self.slope * planes * dz / 2 + 3 * self.width
        rows, columns = (min(math.ceil(radius / step), 64) for step in (dy, dx))
        return tuple(2 * int(half) + 1 for half in (planes, rows, columns))

    def best_focus(self, voxel: Sequence[float]) -> float:
        """The stage's position at which the voxel on the axis is brightest."""
        if self.sample == self.immersion:
            return 0
        low, high = self.foci.min() - self.length, self.foci.max() + self.length
        for step in (self.length / 8, self.length / 256):
            trials = np.arange(low, high + step, step)
            best = trials[self.voxels(trials, voxel, (1, 1)).argmax()]
            low, high = best - step, best + step
        return best

    def voxels(self, z: np.ndarray, voxel: Sequence[float], shape: Sequence[int]) -> np.ndarray:
        """(z, rows, columns): the mean intensity in each voxel. Pixel (0, 0) is on the axis."""
        dz, dy, dx = voxel
        along, shares = _mean_rule(self.fineness * dz / self.length)
        down, down_shares = _mean_rule(self.fineness * 2 * dy / self.width)
        across, across_shares = _mean_rule(self.fineness * 2 * dx / self.width)
        y = dy * (np.arange(shape[0])[:, None] + down)
        x = dx * (np.arange(shape[1])[:, None] + across)

        radii = self._radii(math.hypot(y.max(), x.max()))
        profiles = self._detected(radii, (z[:, None] + dz * along).ravel())
        profiles = profiles.reshape(len(radii), len(z), -1) @ shares
        light = np.empty((len(z), *shape))
        for rows in np.array_split(np.arange(len(y)), 1 + y.size * x.size // 2**16):
            distances = np.hypot(y[rows, None, :, None], x[:, None, :])
            means = _mean_at(distances, np.outer(down_shares, across_shares), radii)
            light[:, rows] = (means @ profiles).T.reshape(len(z), len(rows), -1)
        return light.clip(0, out=light)

    def _radii(self, reach: float) -> np.ndarray:
        step = self.width / (RADII * self.fineness)
        return step * np.arange(int(reach / step) + 4)

    def _detected(self, radii: np.ndarray, z: np.ndarray) -> np.ndarray:
        """(radii, z). A confocal sees the laser's intensity times what passes the pinhole."""
        if self.pinhole is None:
            return self._intensity(self.wavelength, radii, z)
        wider = self._radii(radii[-1] + self.pinhole)
        fringes = 2 * self.pinhole / self.width
        (outward, shares), (around, arcs) = _mean_rule(fringes), _mean_rule(math.pi * fringes)
        rings = self.pinhole * (outward + 0.5)
        half_disk = np.outer(rings, np.exp(1j * math.pi * (around + 0.5)))
        distances = np.abs(radii[:, None, None] - half_disk)
        passed = _mean_at(distances, np.outer(rings * shares, arcs), wider)
        emitted = self._intensity(self.wavelength, wider, z)
        return self._intensity(self.excitation, radii, z) * (passed @ emitted)

    def _intensity(self, wavelength: float, radii: np.ndarray, z: np.ndarray) -> np.ndarray:
        """(radii, z): |I₀|² + 2|I₁|² + |I₂|², where Iₘ = ∫ aₘ(s)·Jₘ(k·s·r)·exp(i·k·path) ds.

        By reciprocity, this is both a dipole's image and a circularly polarized laser's focus.
        """
        k, n1, n2 = 2 * math.pi / wavelength, self.immersion, self.sample
        s, ds = self._waves(k, radii, z)
        cos1, cos2 = _cosine(s, n1).real, _cosine(s, n2)
        # Fresnel's transmission, for the two polarizations.
        ts = 2 * n1 * cos1 / (n1 * cos1 + n2 * cos2)
        tp = 2 * n1 * cos1 / (n2 * cos1 + n1 * cos2)
        amplitudes = ts + tp * cos2, math.sqrt(2) * tp * s / n2, ts - tp * cos2
        pupil = s * ds / np.sqrt(cos1)  # of a lens that meets the sine condition
        waves = np.exp(1j * k * self._path(s, z))

        intensity = np.zeros((len(radii), len(z)))
        for start in range(0, len(radii), BLOCK):
            v = np.maximum(k * np.outer(radii[start : start + BLOCK], s), 1e-9)
            first, second = j0(v), j1(v)
            third = 2 * second / v - first
            for bessel, amplitude in zip((first, second, third), amplitudes, strict=True):
                # As pairs of real numbers, the product takes half the work.
                terms = ((pupil * amplitude)[:, None] * waves).view(float)
                field = (bessel @ terms).view(complex)
                intensity[start : start + BLOCK] += field.real**2 + field.imag**2
        return intensity

    def _path(self, s: np.ndarray, z: np.ndarray) -> np.ndarray:
        """(s, z): the optical path gained in the sample, less that lost in the immersion medium
        (Gibson and Lanni 1992). It is complex for waves that fade within the sample."""
        gained = self.depth * self.sample * _cosine(s, self.sample)
        return gained[:, None] - np.outer(self.immersion * _cosine(s, self.immersion), z)

    def _waves(self, k: float, radii: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apertures and their weights, as many as the quickest turn of the phase needs."""
        least = min(self.sample, self.immersion)
        angle = math.asin(min(self.na / least, 1))
        # Each part maps t in [0, 1] to s and ds/dt, so that cos θ is smooth at the critical angle.
        parts: list[Callable] = [partial(_by_angle, least, angle)]
        if self.na > self.sample:
            parts.append(partial(_beyond_critical, self.sample, self.na))
        apertures, weights = [], []
        for part in parts:
            s = part(np.linspace(0, 1, 65))[0]
            path = self._path(s, np.array([z.min(), z.max()])).real
            steps = np.abs(np.diff(path, axis=0)).max(1) + radii[-1] * np.diff(s)
            turns = k * steps.max() * len(steps) / (2 * math.pi)
            if turns * len(z) * max(len(radii), 2000) > MOST_TERMS / 2:
                raise InputError("the PSF spans too many wavelengths: check shape and depth")
            t, shares = _mean_rule(1.05 * turns + 15)
            s, rate = part(t + 0.5)
            apertures.append(s)
            weights.append(rate * shares)
        return np.concatenate(apertures), np.concatenate(weights)


def _by_angle(index: float, angle: float, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return index * np.sin(angle * t), index * angle * np.cos(angle * t)


def _beyond_critical(index: float, na: float, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return index + (na - index) * t**2, 2 * (na - index) * t


def _cosine(s: np.ndarray, index: float) -> np.ndarray:
    """cos θ in a medium. It is imaginary beyond the critical angle."""
    return np.sqrt(1 - (s / index) ** 2 + 0j)


def _mean_rule(cycles: float) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes and weights on [−½, ½], for a function with at most so many cycles there."""
    nodes, weights = roots_legendre(math.ceil(math.pi / 2 * cycles + 1.5))
    return nodes / 2, weights / 2


def _mean_at(distances: np.ndarray, weights: np.ndarray, radii: np.ndarray) -> sparse.csr_array:
    """The matrix that takes a profile at `radii` to its weighted sums at `distances`, whose last
    axes are those of `weights`. It interpolates with a cubic through the four nearest radii."""
    below, t = np.divmod(distances.reshape(-1, weights.size, 1) / radii[1], 1)
    cubic = [
        -t * (t - 1) * (t - 2) / 6,
        (t + 1) * (t - 1) * (t - 2) / 2,
        -(t + 1) * t * (t - 2) / 2,
        (t + 1) * t * (t - 1) / 6,
    ]
    values = np.concatenate(cubic, 2) * weights.reshape(-1, 1)
    columns = np.abs(below.astype(int) + np.arange(-1, 3))
    starts = np.arange(len(t) + 1) * 4 * weights.size
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(t), len(radii)))
    matrix.sum_duplicates()
    return matrix


def _within(value: float, low: float, high: float, name: str, kind: str) -> float:
    if not low <= positive(value, name, or_zero=not low) <= high:
        raise InputError(f"{name} must be {kind}, from {low:g} to {high:g}, not {value:g}")
    return float(value)


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = np.asarray(shape)
    if sizes.shape != (3,) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise InputError(f"shape is three whole numbers of voxels (z, y, x), not {shape}")
    if sizes.max() > LARGEST_PSF or math.prod(sizes.tolist()) > LARGEST_IMAGE:
        raise InputError(f"shape, {shape}, is past the limit of {LARGEST_PSF} a side or 2²⁸ voxels")
    return tuple(sizes.tolist())
