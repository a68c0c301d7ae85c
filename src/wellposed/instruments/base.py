from abc import ABC, abstractmethod

from torch import Tensor

from wellposed.choices.settings import Settings
from wellposed.instruments.model import Model
from wellposed.layout import Layout


class Instrument(ABC):
    """What made the data. It knows where an item lies in an array, and what it did to it."""

    @abstractmethod
    def layout(self, channel_axis: int | None) -> Layout:
        """For a `channel_axis` that counts from the end."""

    @abstractmethod
    def calibrate(self, y: Tensor, settings: Settings) -> Model:
        """Find what data (batch, channels, ...) measures: the operator, and each item's noise."""
