"""What images look like: penalties R(x) on tensors (batch, channels, ...)."""

from wellposed.regularizers.base import Regularizer
from wellposed.regularizers.critic import Critic
from wellposed.regularizers.input_convex import InputConvex
from wellposed.regularizers.quadratic import SquaredDifferences, SquaredNorm
from wellposed.regularizers.ridge import Ridge
from wellposed.regularizers.total_variation import TotalVariation

__all__ = [
    "Critic",
    "InputConvex",
    "Regularizer",
    "Ridge",
    "SquaredDifferences",
    "SquaredNorm",
    "TotalVariation",
]
