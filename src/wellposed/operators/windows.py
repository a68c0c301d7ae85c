"""The operator of a part of a photo."""

from collections.abc import Sequence

from wellposed.operators.base import Operator
from wellposed.operators.blur import Blur
from wellposed.operators.identity import Identity
from wellposed.operators.weighted import Weighted, Whitened, unweighted

Window = tuple[slice, slice]


def is_photo(A: Operator) -> bool:
    return isinstance(unweighted(A), Identity | Blur)


def windows_of(A: Operator, windows: Sequence[Window]) -> list[Operator]:
    """For windows of one size on the data. Those that have no weights share one operator."""
    inner, shape = unweighted(A), [span.stop - span.start for span in windows[0]]
    part: Operator = Identity(shape)
    if isinstance(inner, Blur):
        part = Blur(
            inner.psf, [n + k - 1 for n, k in zip(shape, inner.psf.shape, strict=True)], "open"
        )
    if not isinstance(A, Weighted):
        return [part] * len(windows)
    # A window with nothing measured holds zeros, which any weights turn into a blank image.
    cuts = (A.weights[window] for window in windows)
    return [Whitened(part, cut) if cut.any() and (cut != 1).any() else part for cut in cuts]
