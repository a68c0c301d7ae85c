from collections.abc import Callable

import numpy as np

from wellposed.kernels.rays import Bundle, BundleProjector
from wellposed.operators.projection import Projection


class ParallelBeam(Projection):
    """ASTRA's `parallel`. In unit sizes, bin = center + (column − c₀)·cos θ + (r₀ − row)·sin θ."""

    def _lines(self, along: np.ndarray, toward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return along * self.offsets, toward

    def _cpu_kernel(self) -> Callable[[Bundle], BundleProjector]:
        from wellposed.kernels.cpu.sweep import SweepProjector

        return SweepProjector
