"""What is added to Ax, and the statistics that measure it."""

from wellposed.noise.model import Noise
from wellposed.noise.picture import NoiseModel

__all__ = ["Noise", "NoiseModel"]
