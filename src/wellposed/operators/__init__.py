"""What the instrument does: linear maps with exact adjoints."""

from wellposed.operators.base import Operator, dot_test
from wellposed.operators.blur import Blur
from wellposed.operators.custom import CustomOperator
from wellposed.operators.fan import FanBeam
from wellposed.operators.identity import Identity
from wellposed.operators.parallel import ParallelBeam
from wellposed.operators.projection import Projection
from wellposed.operators.psfs import gaussian_psf
from wellposed.operators.volume_beam import ConeBeam, VolumeBeam
from wellposed.operators.weighted import Weighted

__all__ = [
    "Blur",
    "ConeBeam",
    "CustomOperator",
    "FanBeam",
    "Identity",
    "Operator",
    "ParallelBeam",
    "Projection",
    "VolumeBeam",
    "Weighted",
    "dot_test",
    "gaussian_psf",
]
