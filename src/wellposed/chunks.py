"""A batch in chunks that fit the device's memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch


@dataclass
class Chunks:
    size: int  # items at once; it is halved for good whenever they do not fit

    def map[T](self, function: Callable[[slice], T], count: int) -> Iterator[T]:
        """Call the function on consecutive slices of `count` items."""
        done = 0
        while done < count:
            stop = min(done + self.size, count)
            try:
                result = function(slice(done, stop))
            except torch.OutOfMemoryError:
                if stop - done == 1:
                    raise
                self.size = (stop - done) // 2
                continue
            yield result
            done = stop
