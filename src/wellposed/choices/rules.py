"""Settings as power laws of the conditions. `benchmarks/calibrate.py` fits the exponents.

Each rule is a baseline, which has the right units, times a fitted correction. The baselines
treat every problem as denoising: the data has curvature `response`, and the image comes with
noise of standard deviation noise/√response.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wellposed.choices.conditions import CEILING, Conditions
from wellposed.operators import Operator


def features(c: Conditions) -> np.ndarray:
    return np.log([math.e, c.noise / c.contrast, c.response, c.resolved, c.sampling])


@dataclass(frozen=True)
class Rule:
    baseline: Callable[[Conditions], float]
    exponents: tuple[float, ...]

    def __call__(self, c: Conditions) -> float:
        return self.baseline(c) * math.exp(features(c) @ self.exponents)


def _threshold(c: Conditions) -> float:
    return c.noise * math.sqrt(c.response)


# A ridge prior's weight is its threshold over its scale. Its training sets their constants.
RIDGE_THRESHOLD = Rule(_threshold, (0, 0.53, -0.27, 0.25, -0.06))
RIDGE_SCALE = Rule(lambda c: c.noise / math.sqrt(c.response), (0, -0.5, 0.16, 0.16, 0.79))
TV_WEIGHT = Rule(_threshold, (0.15, 0.58, -0.33, 0.38, -0.31))
DIFFERENCES_WEIGHT = Rule(lambda c: c.wiener_weight, (0.04, -0.22, 0.01, -0.02, 0.41))
IDENTITY_WEIGHT = Rule(lambda c: c.response, (-0.38, 1.29, -0.89, 0.34, 0.34))
GAIN = Rule(lambda c: 1 / math.sqrt(c.response), (2.08, 0.26, -0.19, 0.23, -0.44))


BREGMAN_WEIGHT = 5  # times the usual weight, as in Mukherjee et al. 2021
HOLES = 10  # times the usual cap under a mask, where only the prior resists its pull toward gray
FILLED = 1.3  # the power of the measured share by which the weight falls: fillings are smooth
START_TOLERANCE = 5e-3  # of the convex solve that a sharp one starts from
FLOOR_SHARE = 0.8  # of the noise: a certificate's floor, below 1 as the noise is an estimate
LOW_GAIN, LOW_GAIN_SHARE = 10, 0.08  # whoever asks for such a gain wants the proof to say much
RECTIFIED = 0.85  # of the noise's pull on a voxel: taking this much as haze keeps the flux of beads
# The powers of a PSF's error that count as noise, and that raise only the weight. The second stops
# ringing, and blurs edges less.
ERROR_AS_NOISE, ERROR_AS_WEIGHT = 1 / 3, 0.77
SCAN_CEILING = 12  # times the response: the most curvature that a scanned volume's data term gets
SCANNED_VOLUME_GAIN = 0.5  # of the usual cap: it costs 0.05 dB, and saves a quarter of the steps
BESIDE_HAZE = 0.65  # of the usual weight, in an empty scene
THIN_TOLERANCE = 1 / 3  # of the usual one, in an empty scene
FILTER_WEIGHT = 0.4  # of the Wiener weight: the denoiser that follows does the rest


def filter_limit(c: Conditions) -> float:
    """The gain below which a clipped filter and a denoiser beat a capped objective."""
    return 0.6 / math.sqrt(c.response)


def ceiling(A: Operator, c: Conditions, gain: float | None) -> float | None:
    """Of a volume's data term. There is none under a cap that would then dim the image."""
    level = min((CEILING if A.is_local else SCAN_CEILING) * c.response, 1)
    return level if 1 / (2 * (gain or math.inf)) ** 2 < 0.01 * level else None


def haze(c: Conditions) -> float:
    """Over ‖A‖. Non-negativity keeps only the bright half of the noise in a scene's empty places,
    and a tempered data term lets that much light stay. So as much is taken from the data."""
    return emptiness(c) * RECTIFIED * c.noise * math.sqrt(c.response) / min(CEILING * c.response, 1)


def weight_beside_haze(c: Conditions) -> float:
    """A factor. Taking the haze clears the empty places, which leaves the prior less to do."""
    return BESIDE_HAZE ** emptiness(c)


def tolerance_in_stack(c: Conditions) -> float:
    """A factor. The peaks of thin structures go on growing when all else has settled."""
    return THIN_TOLERANCE ** emptiness(c)


def noise_in_stack(c: Conditions, in_sample: float, psf_error: float) -> float:
    """What the prior must resist. All three figures are over the stack's usual noise.

    Thin, bright structures stand above their own noise, but a wide body is mottled by it.
    """
    return max(in_sample ** (1 - emptiness(c)), psf_error**ERROR_AS_NOISE)


def emptiness(c: Conditions) -> float:
    """1 for sparse structures in an empty volume, and 0 for a sample that fills it."""
    return float(np.interp(c.density, [0.72, 0.85], [1, 0]))


def stabilizer_gain(c: Conditions) -> float:
    """The gain of a linear stabilizer that passes what the noise leaves readable."""
    return float(f"{max(0.7 / math.sqrt(c.response), 1):.2g}")


def default_gain(A: Operator, c: Conditions) -> float:
    """The lowest cap that costs next to nothing, to two digits."""
    share = SCANNED_VOLUME_GAIN if A.can_be_tempered and not A.is_local else 1
    return float(f"{max(share * GAIN(c), 2):.2g}")
