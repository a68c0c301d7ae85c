"""The part of each sinogram that the user selected."""

from dataclasses import dataclass

import numpy as np

from wellposed.errors import InputError


@dataclass(frozen=True)
class Window:
    """The selected views and bins, with bins averaged in groups."""

    shape: tuple[int, int]  # of the whole sinogram
    views: slice
    bins: range
    binning: int

    @classmethod
    def of(cls, shape: tuple[int, int], views: slice, bins: slice, binning: int) -> Window:
        chosen = range(shape[1])[bins]
        chosen = chosen[: len(chosen) // binning * binning]
        if not chosen or not range(shape[0])[views]:
            raise InputError(f"nothing is selected of {shape[0]} views and {shape[1]} bins")
        return cls(shape, views, chosen, binning)

    @property
    def pitch(self) -> int:
        """Detector bins from one selected bin to the next."""
        return self.bins.step * self.binning

    def to_detector(self, position: float) -> float:
        return self.bins.start + self.bins.step * (self.binning - 1) / 2 + position * self.pitch

    def to_binned(self, position: float) -> float:
        return (position - self.to_detector(0)) / self.pitch

    def binned(self, data: np.ndarray) -> np.ndarray:
        data = data[..., self.bins.start : self.bins.stop : self.bins.step]
        if self.binning == 1:
            return data
        return data.reshape(*data.shape[:-1], -1, self.binning).mean(-1, dtype=np.float32)

    def crop_mask(self, mask: np.ndarray) -> np.ndarray:
        if mask.shape != self.shape:
            raise InputError(f"the mask has shape {mask.shape}, but a sinogram is {self.shape}")
        return self.binned(mask[self.views]) == 1
