"""What is added to Ax, and the statistics that measure it."""

from wellposed.noise.model import Noise

__all__ = ["Noise"]
