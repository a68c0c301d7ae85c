"""Means over regions of one item, from its data alone."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from wellposed.api.result import Result
from wellposed.arrays import in_float64, seeded
from wellposed.errors import InputError
from wellposed.methods.averages import correlation, data_weights
from wellposed.methods.slabs import Slab, as_slice
from wellposed.noise.grain import NOTED_WIDENING
from wellposed.noise.scatter import white_excess
from wellposed.operators import Operator, VolumeBeam, Weighted
from wellposed.operators.base import Window
from wellposed.spaces import cut

BRIGHT = 10  # times the noise, above the median of the picture
OWN_SCATTER = (
    "A bright region scatters more than the rest of the picture, and its error bar counts that as "
    "photon noise. If it is the scene's texture, the bar is too wide: a second frame settles it."
)


class Reading(NamedTuple):
    figures: np.ndarray  # (4, channels): value, standard error, what is shown, and correlation
    region: Tensor  # weights that sum to 1,
    place: Window  # on this part
    shape: tuple[int, ...]  # of all that the data sees
    notes: list[str]  # on what the data leaves open about the error


class Gauge:
    def __init__(self, result: Result, y: Tensor, index: int) -> None:
        """`y` is the data of item `index`, as (1, channels, ...)."""
        model = result.model.item(index)
        _check_complex_linear(model.operator)
        self.noise, x = model.noise, result.uncropped[index][None].detach()
        self.data = self.noise.whiten(model.operator, y)
        self.A, self.image = model.instrument.with_surroundings(
            model.weighted_operator, self.data, x
        )
        self.aside = torch.tensor(self.noise.background, dtype=torch.float64)
        if self.noise.obstacle is not None:
            border = (self.image.shape[-1] - x.shape[-1]) // 2
            self.aside = self.aside + pad(self.noise.obstacle.cpu(), [border] * 4)
        self.aside = self.aside.to(in_float64(x[..., :0]).device).expand(self.image.shape)
        self.scatter = model.instrument.noise_for_errors(model.operator, y, self.noise)
        self.notes = [note for note in self.scatter.notes if note not in self.noise.notes]
        self.is_measured = self.noise.as_measured(model.operator, y)
        shown_shape = result.method.view(result.uncropped[index]).shape[1:]
        # Where the user's image begins within the operator's.
        self.corner = [
            span.start for span in model.instrument.window_of(shown_shape, self.A.image_shape)
        ]

    def read(self, asked: Tensor, box: Window) -> Reading | None:
        """For weights on this box of the user's image. None if no data sees it."""
        B, window, place = self._around(box)
        like = self._asked(asked, box, B, place)
        weights = self._weights(window, like)
        precision = cut(self.is_measured, window).to(like.real)
        if not precision.any():
            return None
        if B.is_local and not B.psf_width:
            w = like * precision  # which is the only choice
        else:
            if self.scatter.spread is not None:
                precision = precision / cut(self.scatter.spread, window).to(precision)
            precision = (precision / weights).nan_to_num(0, 0)
            precision = precision / precision[precision > 0].square().mean().sqrt()
            w = precision * data_weights(Weighted.keeping_norm(B, precision), like)

        # This window left out light from afar, so the region needs a wider one.
        if self.A.margin_limit:
            narrow, (B, window, place) = window, self._around(box, self.A.psf_width // 2)
            offsets = (_moved(s, -wide.start) for s, wide in zip(narrow, window, strict=True))
            w = _placed(w, tuple(offsets), B.data_shape)
            like, weights = self._asked(asked, box, B, place), self._weights(window, like)

        w = in_float64(w)
        region = B.adjoint(w)
        total = region.sum()
        if not total.abs() > 1e-6 * region.abs().sum():
            return None
        w, region = w / total, region / total
        value = _inner(w, cut(self.data, window))
        if not B.image_space.complex:  # complex data of a real image counts as pairs of numbers
            value = value.real
        variance = self.scatter.variance_of(w * in_float64(torch.as_tensor(weights)), window)
        if B.complex_data and not B.image_space.complex:
            variance = variance / 2
        notes = self.notes
        if self.A.is_local and not self.A.complex_data:
            excess = self._excess(asked > 0, box)
            variance = variance * excess.to(variance)
            notes = [*notes, OWN_SCATTER] if excess.max() > NOTED_WIDENING**2 else notes
        figures = np.broadcast_arrays(
            (value + _inner(region, cut(self.aside, place))).numpy(),
            variance.sqrt().cpu().numpy(),
            _inner(region, cut(self.image, place)).numpy(),
            correlation(region, in_float64(like)),
        )
        return Reading(np.array(figures), region[0, 0].conj(), place, self.A.image_shape, notes)

    def _asked(self, asked: Tensor, box: Window, B: Operator, place: Window) -> Tensor:
        """As an image of B, which lies at `place`."""
        inside = [_moved(s, k - p.start) for s, k, p in zip(box, self.corner, place, strict=True)]
        return _placed((asked / asked.sum()).to(self.image), tuple(inside), B.image_shape)

    def _weights(self, window: Window, like: Tensor) -> Tensor | int:
        return 1 if self.noise.weights is None else cut(self.noise.weights, window).to(like.real)

    def _excess(self, inside: Tensor, box: Window) -> Tensor:
        """For each channel, how many times the stated variance a bright region's own pixels show.

        Small bright structures may not tell a whole picture's noise that it grows with the signal.
        """
        noise, factors = self.scatter, np.ones(self.data.shape[1])
        is_plain = noise.spread is None and noise.spectrum is None and not noise.is_given
        if not (is_plain and noise.level) or (self.A.has_margin and not any(self.corner)):
            return torch.from_numpy(factors)
        is_known = inside & cut(self.is_measured, box)
        if not is_known.any():
            return torch.from_numpy(factors)
        values = cut(self.data[0], box).where(is_known, torch.nan).cpu().numpy()
        for k, plane in enumerate(values):
            if np.nanmedian(plane) > self._usual_levels[k] + BRIGHT * noise.level:
                factors[k] = white_excess(plane, noise.level)
        return torch.from_numpy(factors)

    @cached_property
    def _usual_levels(self) -> list[float]:
        return self.data[0].flatten(1)[:, ::7].median(1).values.tolist()

    def _around(self, box: Window, further: int = 0) -> tuple[Operator, Window, Window]:
        """The operator of the data that matters, where that data lies, and where its image does.

        For a picture, that is a window. Its light comes from within the frame, wherever the box is
        far enough from the edges.
        """
        A = self.A
        whole = A, _all_of(A.data_shape), _all_of(A.image_shape)
        if isinstance(beam := A.unweighted, VolumeBeam):
            asked = range(box[0].start + self.corner[0], box[0].stop + self.corner[0])
            slab = Slab.around(asked, beam, margin=1)
            rows = slice(None), as_slice(slab.rows), slice(None)
            return slab.operator(A), rows, (as_slice(slab.solved), *_all_of(A.image_shape[1:]))
        if not A.is_local:
            return whole
        margins, spans = A.reach, []
        for span, length, (before, after) in zip(box, A.data_shape, margins, strict=True):
            if A.has_margin and not any(self.corner):  # the user's image is the scene
                span = _moved(span, -before)
            is_clear = span.start >= before + after and span.stop <= length - before - after
            if not (is_clear or A.has_margin):
                return whole
            first, last = (before, length - after) if is_clear and not further else (0, length)
            width = (1 if A.margin_limit else 2) * (before + after) + further
            spans.append(slice(max(span.start - width, first), min(span.stop + width, last)))
        window = tuple(spans)
        place = tuple(
            slice(s.start - before * (not A.has_margin), s.stop + after + before * A.has_margin)
            for s, (before, after) in zip(window, margins, strict=True)
        )
        return A.windows([window])[0], window, place


def _check_complex_linear(A: Operator) -> None:
    """Otherwise, one set of weights cannot give both parts of a complex mean."""
    if A.image_space.complex:
        x = A.image_space.random(1, seeded(0), torch.float32)
        if (A.forward(1j * x) - 1j * A.forward(x)).norm() > 1e-3 * A.forward(x).norm():
            raise InputError("a complex image can be measured only if A(i·x) is i·A(x)")


def _all_of(shape: tuple[int, ...]) -> Window:
    return tuple(slice(0, length) for length in shape)


def _placed(values: Tensor, window: Window, shape: tuple[int, ...]) -> Tensor:
    whole = values.new_zeros(1, 1, *shape)
    cut(whole, window).copy_(values)
    return whole


def _moved(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)


def _inner(weights: Tensor, values: Tensor) -> Tensor:
    """For each channel."""
    return (weights.conj() * in_float64(values)).flatten(2).sum(2)[0].cpu()
